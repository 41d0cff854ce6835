"""Asking every running proxy at once, and finding the sessions that the user means."""

import math
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from keepwarm.control.hook import own_proxy
from keepwarm.control.registry import Address, Unreachable, running_proxies
from keepwarm.control.status import ProxyStatus, SessionStatus
from keepwarm.control.words import session_title
from keepwarm.errors import KeepwarmError, UsageError

_MOST_LISTED = 10
_NONE = "no session has sent a request yet; if one has, see `keepwarm doctor`"

Statuses = list[tuple[Address, ProxyStatus]]


class NotRunning(KeepwarmError):
    """Every proxy has answered, and none has the session."""


class RunningSession(NamedTuple):
    proxy: Address
    status: SessionStatus

    @property
    def name(self) -> str:
        return self.status["session"]


def survey() -> Statuses:
    """Returns the status of each proxy that answers."""
    answers = ask_each(running_proxies(), "status", timeout_s=10)
    return [(address, status) for address, status in answers.items() if status]


def unanswered(statuses: Statuses) -> str:
    """Names the proxies that a survey has left out, such as suspended ones. Empty if none."""
    heard = {address for address, _ in statuses}
    pids = ", ".join(str(address.pid) for address in running_proxies() if address not in heard)
    return pids and f"a proxy is not answering (process {pids})"


def ask_each(
    proxies: Collection[Address], what: str, body: object = None, *, timeout_s: float = 5
) -> dict[Address, Any]:
    """Returns each proxy's answer, or None for one that gives none. None delays another."""
    from concurrent.futures import ThreadPoolExecutor  # A status line has no use for it.

    def ask(proxy: Address) -> Any:
        with suppress(Unreachable):
            return proxy.ask(what, body, timeout_s=timeout_s)

    with ThreadPoolExecutor(len(proxies) or 1) as threads:
        return dict(zip(proxies, threads.map(ask, proxies), strict=True))


def one_session(name: str | None, *, or_all: bool = False) -> list[RunningSession]:
    """Returns the named session in each proxy that has it or, with no name, the only one.

    Inside an agent, as in `!keepwarm hold 1h`, that is the one which the agent last used.
    """
    if name:
        return sessions_named(survey(), name)
    if own := own_proxy():
        return sessions_named([(own, own.ask("status?newest"))], None)
    sessions = in_use(sessions_named(survey(), None))
    if len({session.name for session in sessions}) > 1:
        how = "pick one with --session" + (", or give --all" if or_all else "")
        raise UsageError(f"several sessions run; {how}:{_listed(sessions)}")
    return sessions


def in_use(sessions: list[RunningSession]) -> list[RunningSession]:
    """Returns those with a conversation. Codex opens one without, just to write a title."""
    return [session for session in sessions if session.status["conversations"]] or sessions


def last_used_copies(sessions: list[RunningSession]) -> list[RunningSession]:
    """Keeps one of each session that is open in several proxies, since a user returns only once."""

    def idle_s(session: RunningSession) -> float:
        return min((one["idle_s"] for one in session.status["conversations"]), default=math.inf)

    chosen = {one.name: one for one in sorted(sessions, key=idle_s, reverse=True)}
    return [session for session in sessions if chosen[session.name] is session]


def sessions_named(statuses: Statuses, name: str | None) -> list[RunningSession]:
    """Returns all running sessions, or the one with this folder or this start of an id."""
    every = [RunningSession(proxy, one) for proxy, status in statuses for one in status["sessions"]]
    matches = every
    if name is not None:
        matches = (
            [session for session in every if session.name == name]
            or [session for session in every if session.name.startswith(name)]
            or [session for session in every if session.status["project"] == name]
        )
    if not matches:
        found = f"no session is called {name!r}; running:{_listed(every)}" if every else _NONE
        silent = unanswered(statuses)
        raise KeepwarmError(f"{found}\n{silent}") if silent else NotRunning(found)
    if name is not None and len({session.name for session in matches}) > 1:
        raise UsageError(f"several sessions fit {name!r}:{_listed(matches)}")
    return matches


def _listed(sessions: list[RunningSession]) -> str:
    lines = [f"\n  {session_title(session.status)}" for session in sessions[:_MOST_LISTED]]
    return "".join(lines) + ("\n  ..." if len(sessions) > _MOST_LISTED else "")
