"""Model calls that go straight to the provider, as Claude Code's mod reports them.

A *step* is one call of an agent's loop, and ends with its token counts. A *send* is one HTTP
request, and has a body but no counts. Here the two are joined into the exchanges that the proxy
would have seen. A send in no step is a side request. A step with no send was hidden from the mod.
"""

import asyncio
import json
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from cachetools import FIFOCache
from msgspec import Struct
from multidict import CIMultiDict, CIMultiDictProxy

from keepwarm.bridges.claude.hidden_calls import StandIns
from keepwarm.bridges.claude.probes import PROBE_PREFIX, AgentCapture, AgentProbes, ProbeOrder
from keepwarm.control.spec import Route
from keepwarm.server.control import Control
from keepwarm.server.exchange import Exchange, Reported
from keepwarm.server.inspector import Ticket
from keepwarm.wire.compression import LARGEST_BODY
from keepwarm.wire.document import Unreadable
from keepwarm.wire.endpoints import DIALECTS, dialect_at
from keepwarm.wire.reply import Reply, read_reply
from keepwarm.wire.request import Request, read_request
from keepwarm.wire.sender import LOGIN_HEADER, SESSION_HEADER, Purpose

_MESSAGES = DIALECTS["messages"]
_REDACTED = "[redacted]"
_SUBAGENT_HEADER = "x-claude-code-agent-id"
_MOST_OPEN = 256
_COMPACTED_FROM_TOKENS = 200_000
_WILL_BE_COMPACTED = (
    "Claude Code compacts so long a history when idle, and your organisation lets no mod stop "
    "that; to hold it, set idleCompaction to false in Claude Code's settings"
)
_NO_TURN = "Claude Code builds a probe only from a turn"
_NO_CAPPED_CALL = "this Claude Code gives mods no call with an output cap"


class Direct(Struct):
    """What `run` knows of the agent. It comes with each report, so a restart loses nothing."""

    route: Route
    login: bool
    can_probe: bool = True
    compacts_when_idle: bool = False


class _Report(Struct, kw_only=True, tag=str.lower):
    session: str
    direct: Direct


class Began(_Report):
    step: int
    agent_id: str = ""
    model: str = ""
    effort: str = ""
    messages: int = 0
    is_compaction: bool = False


class Sent(_Report):
    send: str
    url: str
    headers: dict[str, str]
    piece: str
    more: bool = False


class Answered(_Report):
    send: str
    status: int | None = None
    headers: dict[str, str] = {}


class Ended(_Report):
    step: int | None = None
    """With none, its agent's turn is over. An interrupted step has no end of its own."""
    agent_id: str = ""
    usage: dict[str, Any] | None = None
    stop_reason: str | None = None


class Probed(_Report):
    send: str
    usage: dict[str, Any] | None = None
    reason: str = ""
    status: int | None = None


Report = Began | Sent | Answered | Ended | Probed


class _Send(NamedTuple):
    exchange: Exchange
    ticket: Ticket
    step: "_Step | None"


@dataclass(eq=False)
class _Step:
    began: Began
    started: float
    send: str = ""
    """The one whose reply the counts will be of."""
    was_seen: bool = False


class DirectCalls:
    def __init__(self, control: Control, probes: AgentProbes) -> None:
        self._control, self.probes = control, probes
        self.on_a_plan = False
        """Claude Code has shown a plan's limits, whatever `run` took its credential for."""
        self._steps: FIFOCache[int, _Step] = FIFOCache(_MOST_OPEN)
        self._sends: dict[str, _Send] = {}
        self._arriving: tuple[str, list[bytes]] = "", []
        self._stand_ins = StandIns()

    def take(self, report: Report) -> None:
        match report:
            case Began():
                self._steps[report.step] = _Step(report, self._control.now())
            case Sent(send=id_) if id_ in self.probes.orders:
                self.probes.orders[id_].body.append(report.piece.encode())
            case Sent():
                self._add_piece(report)
            case Answered(send=id_) if order := self.probes.orders.get(id_):
                order.status, order.headers = report.status, report.headers
            case Answered(send=id_) if id_ in self._sends:
                self._note_answer(report)
            case Ended():
                for number, step in list(self._steps.items()):
                    if report.step in (None, number) and step.began.agent_id == report.agent_id:
                        self._end(self._steps.pop(number), report)
            case Probed(send=id_) if order := self.probes.orders.get(id_):
                self.probes.finish(order, _probe_reply(report, order))
        begun = (step.began for step in self._steps.values())
        self.probes.calling = Counter((one.session, one.agent_id) for one in begun)

    async def may_leave(self, id_: str) -> bool:
        """Judges the attempt of a probe that has just been reported."""
        order, outline = self.probes.orders.get(id_), None
        if order is None:
            return False
        body, order.body = b"".join(order.body), []
        with suppress(Unreadable):
            outline = (await asyncio.to_thread(read_request, _MESSAGES, body)).outline
        return id_ in self.probes.orders and self.probes.may_leave(order, outline)

    def _add_piece(self, report: Sent) -> None:
        if self._arriving[0] != report.send:
            self._arriving = report.send, []
        body = self._arriving[1]
        if sum(map(len, body)) <= LARGEST_BODY:
            body.append(report.piece.encode())
        if report.more or report.send.startswith(PROBE_PREFIX):
            return
        self._arriving = "", []
        if dialect_at(urlsplit(report.url).path) is None:
            return
        subagent = report.headers.get(_SUBAGENT_HEADER, "")
        step, purpose = self._step_of(subagent, body), Purpose.SIDE
        if step:
            self._finish(step.send)
            step.send, step.was_seen = report.send, True
            purpose = Purpose.COMPACTION if step.began.is_compaction else Purpose.TURN
        known = {name: value for name, value in report.headers.items() if value != _REDACTED}
        exchange = self._exchange(report, report.url, known, subagent, purpose, self._control.now())
        exchange.body = body
        if len(self._sends) >= _MOST_OPEN:
            self._finish(next(iter(self._sends)))
        self._sends[report.send] = _Send(exchange, self._control.admit(exchange), step)

    def _step_of(self, subagent: str, body: list[bytes]) -> _Step | None:
        """A title may leave between a step's start and its request, but it has no tools."""
        if not any(b'"input_schema"' in piece for piece in body):
            return None
        own = (step for step in self._steps.values() if step.began.agent_id == subagent)
        step = max(own, key=lambda one: one.began.step, default=None)
        # A compaction asks again if the answer has no summary in it.
        return step if step and (step.began.is_compaction or not step.send) else None

    def _note_answer(self, report: Answered) -> None:
        exchange, _, step = self._sends[report.send]
        exchange.status = report.status
        exchange.reply_headers = _without_framing(report.headers)
        if step and report.status == 200:
            return
        if step:
            step.send = ""
        self._finish(report.send)

    def _end(self, step: _Step, report: Ended) -> None:
        usage = report.usage if report.usage and _prompt_tokens(report.usage) else None
        reply = _as_message(usage, report.stop_reason)
        if step.was_seen:
            self._finish(step.send, reply)
        elif usage and not step.began.is_compaction:
            self._count_hidden(step, usage, reply)

    def _finish(self, id_: str, reply: bytes = b"") -> None:
        if send := self._sends.pop(id_, None):
            send.exchange.reply, send.exchange.ended = [reply], self._control.now()
            send.ticket.finish()

    def _count_hidden(self, step: _Step, usage: Mapping[str, Any], reply: bytes) -> None:
        began, is_login = step.began, step.began.direct.login or self.on_a_plan
        tier = _tier_written(usage, usual="1h" if is_login and not began.agent_id else "5m")
        request = self._stand_ins.next(
            (began.session, began.agent_id), began.model, began.effort, began.messages,
            _prompt_tokens(usage), tier,
        )  # fmt: skip
        headers = {"user-agent": "claude-cli/"}
        if is_login:
            headers[LOGIN_HEADER] = "true"
        url = f"{began.direct.route.url}/v1{_MESSAGES.endpoint}"
        exchange = self._exchange(
            began, url, headers, began.agent_id, Purpose.TURN, step.started, request
        )
        exchange.status, exchange.reply, exchange.ended = 200, [reply], self._control.now()
        self._control.admit(exchange).finish()

    def _exchange(
        self,
        report: _Report,
        url: str,
        headers: Mapping[str, str],
        subagent: str,
        purpose: Purpose,
        started: float,
        stand_in: Request | None = None,
    ) -> Exchange:
        labelled = CIMultiDict(_without_framing(headers))
        labelled.update({SESSION_HEADER: report.session, "x-keepwarm-agent": subagent})
        labelled["x-keepwarm-purpose"] = purpose.value
        direct = report.direct
        capture = partial(AgentCapture, self.probes, report.session, subagent)
        reported = Reported(capture, _why_no_probe(direct, purpose, stand_in), stand_in)
        return Exchange(
            direct.route, url, _MESSAGES, CIMultiDictProxy(labelled), [], started, reported=reported
        )


def _why_no_probe(direct: Direct, purpose: Purpose, stand_in: Request | None) -> str:
    if purpose is not Purpose.TURN:
        return _NO_TURN
    is_long = stand_in and stand_in.outline.prefixes.estimated_tokens >= _COMPACTED_FROM_TOKENS
    if stand_in and is_long and stand_in.marker_ttl == "1h" and direct.compacts_when_idle:
        return _WILL_BE_COMPACTED
    return "" if direct.can_probe else _NO_CAPPED_CALL


def _without_framing(headers: Mapping[str, str]) -> dict[str, str]:
    """The mod reports a body as plain text, however it travelled."""
    return {name: value for name, value in headers.items() if not name.startswith("content-")}


def _count(usage: Mapping[str, Any], name: str) -> int:
    value = usage.get(name)
    return value if isinstance(value, int) and 0 < value < 2**28 else 0


def _prompt_tokens(usage: Mapping[str, Any]) -> int:
    kinds = ("", "cache_read_", "cache_creation_")
    return sum(_count(usage, f"{kind}input_tokens") for kind in kinds)


def _tier_written(usage: Mapping[str, Any], *, usual: str) -> str:
    """An older Claude Code names no tier."""
    if not any(name.startswith("ephemeral_") for name in usage):
        return usual
    return next((one for one in ("5m", "1h") if _count(usage, f"ephemeral_{one}_input_tokens")), "")


def _as_message(usage: Mapping[str, Any] | None, stop_reason: str | None) -> bytes:
    """The reply as the provider gave it, as far as the mod is told."""
    message: dict[str, Any] = {"stop_reason": stop_reason}
    if usage:
        tiers = {name: usage[name] for name in usage if name.startswith("ephemeral_")}
        counts = {name: usage[name] for name in usage if name != "model" and name not in tiers}
        message |= {"model": usage.get("model"), "usage": counts | {"cache_creation": tiers}}
    return json.dumps(message).encode()


def _probe_reply(report: Probed, order: ProbeOrder) -> Reply | None:
    """It counts as an empty reply when it works, so only its usage tells."""
    usage = report.usage if report.usage and _prompt_tokens(report.usage) else None
    status = 200 if usage else order.status or report.status
    if report.reason == "refused" and not order.attempts:
        return None
    if status is None:
        return Reply.unanswered("no answer")
    headers, body = _without_framing(order.headers), _as_message(usage, "max_tokens")
    return read_reply(_MESSAGES, status, headers, body, time.time())
