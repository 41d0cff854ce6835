"""The sessions that are running: one for each name, however many proxies know it."""

import time
from collections import defaultdict
from typing import NamedTuple

from keepwarm.control.registry import Address, running_proxies
from keepwarm.control.status import ConversationStatus, ProxyStatus
from keepwarm.control.survey import RunningSession, ask_each
from keepwarm.money import from_usd
from keepwarm.store.reading import SessionTotal
from keepwarm.store.rows import Sums

_TIMEOUT_S = 2.0
_BUSY = ("warm", "probing", "active")


class LiveSession(NamedTuple):
    name: str
    places: list[RunningSession]
    is_silent: bool
    """None of its proxies answers, so this is what they last said."""

    @property
    def conversations(self) -> list[ConversationStatus]:
        """First the one that the user is waiting on."""
        every = (one for place in self.places for one in place.status["conversations"])
        return sorted(
            every, key=lambda c: (c["role"] != "main", c["state"] not in _BUSY, c["idle_s"])
        )

    @property
    def held_for_s(self) -> float:
        return max(one.get("held_for_s") or 0 for one in self.conversations)

    @property
    def hold_stopped(self) -> str:
        return next(filter(None, (one.status.get("hold_stopped") for one in self.places)), "")

    @property
    def holdable(self) -> list[RunningSession]:
        return [place for place in self.places if place.status.get("can_hold", True)]

    @property
    def may_probe(self) -> bool:
        """Whether `done` would stop anything."""
        return bool(self.held_for_s) or any(one["state"] in _BUSY for one in self.conversations)

    @property
    def is_warm(self) -> bool:
        """Whether its latest probes can still pay."""
        main = self.conversations[0]
        lives = main["state"] != "released" and (main.get("expires_in_s") or 0) > 0
        return not self.is_silent and (main["state"] in _BUSY or lives)

    def as_total(self) -> SessionTotal:
        """The proxy's own account, for when the ledger has none."""
        status, now = self.places[0].status, time.time()
        saved, spent = (from_usd(repr(usd)) for usd in (status["saved_usd"], status["spent_usd"]))
        return SessionTotal(
            self.name, status["agent"], "", status.get("project", ""), status["notional"], "",
            now - (status.get("started_ago_s") or 0), now,
            Sums(probes=status["probes"], saved=saved, spent=spent),
        )  # fmt: skip


class Running(NamedTuple):
    sessions: dict[str, LiveSession]
    proxies: int
    silent: list[Address]
    warnings: list[str]
    may_probe: bool
    """False if every proxy has said that probes are off."""

    @property
    def warm(self) -> frozenset[str]:
        return frozenset(name for name, session in self.sessions.items() if session.is_warm)


class Lookout:
    """It remembers each proxy's last answer, so that a suspended one's sessions do not vanish."""

    def __init__(self) -> None:
        self._heard: dict[Address, ProxyStatus] = {}

    def look(self) -> Running:
        answers = ask_each(running_proxies(), "status", timeout_s=_TIMEOUT_S)
        latest = {proxy: status or self._heard.get(proxy) for proxy, status in answers.items()}
        heard = self._heard = {proxy: status for proxy, status in latest.items() if status}
        silent = [proxy for proxy, status in answers.items() if not status]
        places = defaultdict(list)
        for proxy, status in heard.items():
            for session in (one for one in status["sessions"] if one["conversations"]):
                places[session["session"]].append(RunningSession(proxy, session))
        sessions = {
            name: LiveSession(name, its, all(place.proxy in silent for place in its))
            for name, its in places.items()
        }
        warnings = {warning for status in heard.values() for warning in status["warnings"]}
        may_probe = any(not status or status["enabled"] for status in latest.values())
        return Running(sessions, len(answers), silent, sorted(warnings), may_probe)
