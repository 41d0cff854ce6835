"""What only Claude Code's mod needs: its reports of calls, its probes, and its plan's limits."""

import asyncio
import math
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct

from keepwarm.agents.claude import plugin, settings
from keepwarm.bridges.claude.direct import DirectCalls
from keepwarm.bridges.claude.probes import PROBE_PREFIX, AgentProbes
from keepwarm.bridges.claude.reports import Answered, Began, Probed, Report, Sent
from keepwarm.control.registry import running_proxies
from keepwarm.control.words import main_conversation
from keepwarm.engine.protocol import Background, Outdated, PlanUsed
from keepwarm.errors import KeepwarmError
from keepwarm.server.control import Control
from keepwarm.server.endpoints import read_as
from keepwarm.urls import is_local
from keepwarm.wire.document import Json, as_object, as_text

_CHANGE_A_REQUEST = ("effort", "fast", "compact", "rewind", "output-style", "config", "login")
"""Commands after which a probe may be another request. A new model shows in the next poll."""
_PLAN_LIMITS = {"five_hour": "5h", "seven_day": "7d"}
"""Claude Code's name for each, and that in a reply's headers."""
_ROUTED = "this session takes keepwarm's proxy, so use `keepwarm status` in a terminal"


class _Limit(Struct, rename="camel"):
    kind: str
    percent_used: float
    resets_at: datetime | None = None


class _State(Struct):
    limits: list[_Limit] = []


class _Task(Struct):
    id: str
    type: str = ""
    status: str = "running"


class _Background(Struct):
    tasks: list[_Task] = []
    wakes_in_s: list[float] = []


class ModBridge:
    def __init__(self, control: Control, news: asyncio.Event) -> None:
        self._control, self.probes = control, AgentProbes(news)
        self._calls = DirectCalls(control, self.probes)
        plugin.renew()  # Not at the mod's word, since one of another release may be misunderstood.
        self._limits: dict[str, _Limit] = {}
        """By the last reply. Claude Code's own reading does not move with a probe's."""

    async def introduce(self, _: str, body: Json) -> dict[str, Any]:
        """Answers with what each report is to carry, or with why the mod has nothing to do."""
        try:
            routes = settings.upstreams({**os.environ, **as_object(body.get("variables"))})
        except KeepwarmError as error:
            return {"why_idle": str(error)}
        if any(_is_a_proxy_of_ours(route.url) for route in routes if is_local(route.url)):
            return {"why_idle": _ROUTED}  # That proxy counts and probes, and two would pay twice.
        facts = "login", "can_probe", "compacts_when_idle"
        return {"direct": {"routes": routes, **{name: body.get(name) is True for name in facts}}}

    async def call(self, _: str, body: Json) -> dict[str, Any]:
        report: Report = read_as(Report, body)  # type: ignore[arg-type]  # A union is no class.
        if isinstance(report, Answered):
            self._limits |= {limit.kind: limit for limit in _limits_in(report.headers)}
        if isinstance(report, Sent | Answered | Probed) and report.send.startswith(PROBE_PREFIX):
            self.probes.take(report)
        else:
            self._calls.take(report)
        return {}

    async def change(self, session: str, body: Json) -> dict[str, Any]:
        """With no command, the mod knows that the history has changed."""
        if body.get("command") == "compact":
            self._calls.note_compaction(read_as(Began, {**body, "step": 0, "is_compaction": True}))
        if as_text(body.get("command")) in ("", *_CHANGE_A_REQUEST):
            self._control.tell(Outdated(session))
        return {}

    async def background(self, session: str, body: Json) -> dict[str, Any]:
        """A teammate is listed as running even when idle, so only its requests count."""
        said = read_as(_Background, body)
        tasks = [one.id for one in said.tasks if one.status == "running" and one.type != "teammate"]
        wakes_at = self._control.now() + min(said.wakes_in_s, default=math.inf)
        self._control.tell(Background(session, tasks, wakes_at))
        return {}

    async def may_probe(self, body: Json) -> bool:
        await self._control.catch_up()
        if not (order := self.probes.orders.get(as_text(body.get("id")))):
            return False
        return await order.may_leave() if body.get("vet") else order.may_begin()

    def note_state(self, session: str, body: Json) -> None:
        shown = read_as(_State, body).limits
        # Claude Code shows a window's last reading even after the window has begun anew.
        limits = [one for one in shown if one.kind.startswith(tuple(_PLAN_LIMITS))]
        limits += self._limits.values()
        current = (
            one for one in limits if not one.resets_at or one.resets_at.timestamp() > time.time()
        )
        percent = max((one.percent_used for one in current), default=None)
        if limits:
            self._calls.on_a_plan = True
            self._control.tell(PlanUsed(session, percent))

    async def idle_compaction(self, session: str, _: Json) -> dict[str, Any]:
        """It comes 54 minutes after the last real call, probes or not, and would waste them."""
        status = self._control.glance(session)
        main = main_conversation(status)
        if not (status and main):
            return {}
        is_held = main["held_for_s"] and not status["hold_stopped"]
        is_kept = main["reason"] in (None, "probing") or (is_held and main["reason"] != "released")
        return {"skip": "keepwarm is keeping this conversation's cache warm"} if is_kept else {}


def _is_a_proxy_of_ours(url: str) -> bool:
    """A run's is known by its secret, since it may have ended before the last reports are read."""
    parts = urlsplit(url)
    has_secret = re.match(r"/[0-9a-f]{32}/", parts.path) is not None
    return has_secret or any(proxy.port == parts.port for proxy in running_proxies())


def _limits_in(headers: Mapping[str, str]) -> Iterator[_Limit]:
    for kind, window in _PLAN_LIMITS.items():
        name = f"anthropic-ratelimit-unified-{window}"
        with suppress(KeyError, ValueError, OverflowError, OSError):
            percent = round(100 * float(headers[f"{name}-utilization"]), 1)
            yield _Limit(kind, percent, datetime.fromtimestamp(int(headers[f"{name}-reset"]), UTC))
