"""Model calls that go straight to the provider, as Claude Code's mod reports them.

A *step* is one call of an agent's loop, and ends with its token counts. A *send* is one HTTP
request, and has a body but no counts. Here the two are joined into the exchanges that the proxy
would have seen. A send in no step is a side request, which gets its counts from Claude Code's
*record* of the call. A step with no send was hidden from the mod.
"""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from cachetools import FIFOCache
from msgspec.structs import replace
from multidict import CIMultiDict, CIMultiDictProxy

from keepwarm.bridges.claude import reports
from keepwarm.bridges.claude.hidden_calls import StandIns
from keepwarm.bridges.claude.probes import AgentCapture, AgentProbes
from keepwarm.bridges.claude.reports import Answered, Began, Counted, Ended, Left, Report, Sent
from keepwarm.server.control import Control
from keepwarm.server.exchange import Exchange, Reported
from keepwarm.server.inspector import Ticket
from keepwarm.wire.compression import LARGEST_BODY
from keepwarm.wire.endpoints import DIALECTS, endpoint_at, upstream_of
from keepwarm.wire.prefixes import BYTES_PER_TOKEN
from keepwarm.wire.request import Request
from keepwarm.wire.sender import LOGIN_HEADER, SESSION_HEADER, Purpose

_MESSAGES = DIALECTS["messages"]
_REDACTED = "[redacted]"
_SUBAGENT_HEADER = "x-claude-code-agent-id"
_MOST_OPEN = 256
_RECORD_WITHIN_S = 60
"""A side request that was cut off has no record."""
_SAME_START_S = 2
_PLAN_LIMIT, _API_LIMIT = "anthropic-ratelimit-unified-", "anthropic-ratelimit-requests-"
_COMPACTED_FROM_TOKENS = 200_000
_WILL_BE_COMPACTED = (
    "Claude Code compacts so long a history when idle, and your organisation lets no mod stop "
    "that; to hold it, set idleCompaction to false in Claude Code's settings"
)
_NO_TURN = "Claude Code builds a probe only from a turn"
_NO_CAPPED_CALL = "this Claude Code gives mods no call with an output cap"


@dataclass(eq=False)
class _Send:
    sent: Sent
    body: list[bytes]
    size: int
    started: float
    step: "_Step | None"
    answer: tuple[Exchange, Ticket] | None = None


@dataclass(eq=False)
class _Step:
    began: Began
    started: float
    send: str = ""
    """The one whose reply the counts will be of."""
    was_seen: bool = False


class DirectCalls:
    def __init__(self, control: Control, probes: AgentProbes) -> None:
        self._control, self._probes = control, probes
        self.on_a_plan: bool | None = None
        """By the limits that replies show. Until one has shown any, a login counts as a plan."""
        self._steps: FIFOCache[int, _Step] = FIFOCache(_MOST_OPEN)
        self._sends: dict[str, _Send] = {}
        self._arriving: tuple[str, list[bytes]] = "", []
        self._stand_ins = StandIns()
        self._reported_at = 0.0

    def take(self, report: Report) -> None:
        self._reported_at = self._control.now() - report.late_s
        match report:
            case Began():
                self._steps[report.step] = _Step(report, self._reported_at)
            case Sent():
                self._add_piece(report)
            case Answered(send=id_) if id_ in self._sends:
                self._note_answer(report)
            case Counted():
                self._note_record(report)
            case Left():
                for id_ in list(self._sends):
                    self._finish(id_)
            case Ended():
                for number, step in list(self._steps.items()):
                    if report.step in (None, number) and step.began.agent_id == report.agent_id:
                        self._end(self._steps.pop(number), report)
        begun = (step.began for step in self._steps.values())
        self._probes.calling = {(one.session, one.agent_id) for one in begun}

    def note_compaction(self, began: Began) -> None:
        """Where calls are hidden, only the user's command shows it, so its saving is estimated."""
        _, history = self._stand_ins.latest.get((began.session, ""), (0, None))
        if history:
            self._reported_at = self._control.now() - began.late_s
            step = _Step(began, self._reported_at)
            self._count_hidden(step, history, reports.as_message(None, "end_turn"))

    def _add_piece(self, report: Sent) -> None:
        if self._arriving[0] != report.send:
            self._arriving = report.send, []
        body = self._arriving[1]
        if sum(map(len, body)) <= LARGEST_BODY:
            body.append(report.piece.encode())
        if report.more:
            return
        self._arriving = "", []
        if endpoint_at(urlsplit(report.url).path) is None:
            return
        if step := self._step_of(report.headers.get(_SUBAGENT_HEADER, ""), body):
            self._finish(step.send)
            step.send, step.was_seen = report.send, True
        if len(self._sends) >= _MOST_OPEN:
            self._finish(next(iter(self._sends)))
        started, size = self._reported_at, sum(map(len, body))
        self._sends[report.send] = _Send(replace(report, piece=""), body, size, started, step)

    def _step_of(self, subagent: str, body: list[bytes]) -> _Step | None:
        """A title may leave between a step's start and its request, but it has no tools."""
        if not any(b'"input_schema"' in piece for piece in body):
            return None
        own = (step for step in self._steps.values() if step.began.agent_id == subagent)
        step = max(own, key=lambda one: one.began.step, default=None)
        # A compaction asks again if the answer has no summary in it.
        return step if step and (step.began.is_compaction or not step.send) else None

    def _note_answer(self, report: Answered) -> None:
        """The engine hears of a request only now, since the reply's headers say who pays."""
        names, send = " ".join(report.headers), self._sends[report.send]
        if _PLAN_LIMIT in names or _API_LIMIT in names:
            self.on_a_plan = _PLAN_LIMIT in names
        exchange, _ = self._admitted(send)
        exchange.status, exchange.reply_headers = report.status, report.headers
        if report.status != 200:
            if send.step:
                send.step.send = ""
            self._finish(report.send)
        elif not send.step:
            asyncio.get_running_loop().call_later(_RECORD_WITHIN_S, self._finish, report.send)

    def _admitted(self, send: _Send) -> tuple[Exchange, Ticket]:
        if send.answer is None:
            sent = send.sent
            known = {name: value for name, value in sent.headers.items() if value != _REDACTED}
            exchange = self._exchange(sent, sent.url, known, send.step, send.started)
            exchange.body, send.body = send.body, []
            send.answer = exchange, self._control.admit(exchange)
        return send.answer

    def _note_record(self, report: Counted) -> None:
        """Unless the host gives request ids, a record fits the send of its time and size."""
        record, usage = report.record, report.record.usage()
        began = report.at - record.duration_ms / 1000
        size = reports.prompt_tokens(usage) * BYTES_PER_TOKEN
        misfits = {}
        for id_, send in self._sends.items():
            named = send.answer and send.answer[0].reply_headers.get("request-id")
            if named and named == record.request_id:
                misfits[id_] = -1.0
            elif size and (apart_s := abs(send.sent.at - began)) < _SAME_START_S:
                misfits[id_] = apart_s + abs(math.log(size / send.size))
        if misfits:
            id_ = min(misfits, key=misfits.__getitem__)
            if not (step := self._sends[id_].step) or step.began.is_compaction:
                self._finish(id_, reports.as_message(usage, "end_turn"))

    def _end(self, step: _Step, report: Ended) -> None:
        began, tokens = step.began, reports.prompt_tokens(report.usage)
        reply = reports.as_message(report.usage, report.stop_reason)
        if step.was_seen:
            self._finish(step.send, reply)
        elif report.usage and tokens:
            is_login = began.direct.login or self.on_a_plan
            usual = "1h" if is_login and not began.agent_id else "5m"
            stand_in = self._stand_ins.next(began, tokens, _tier_written(report.usage, usual))
            self._count_hidden(step, stand_in, reply)

    def _finish(self, id_: str, reply: bytes = b"") -> None:
        if send := self._sends.pop(id_, None):
            exchange, ticket = self._admitted(send)
            exchange.reply, exchange.ended = [reply], self._reported_at
            ticket.finish()

    def _count_hidden(self, step: _Step, stand_in: Request, reply: bytes) -> None:
        url = f"{step.began.direct.routes[0].url}/v1{_MESSAGES.endpoint}"
        headers = {"user-agent": "claude-cli/", _SUBAGENT_HEADER: step.began.agent_id}
        exchange = self._exchange(step.began, url, headers, step, step.started, stand_in)
        exchange.status, exchange.reply, exchange.ended = 200, [reply], self._reported_at
        self._control.admit(exchange).finish()

    def _exchange(
        self,
        report: Sent | Began,
        url: str,
        headers: Mapping[str, str],
        step: _Step | None,
        started: float,
        stand_in: Request | None = None,
    ) -> Exchange:
        subagent, purpose = headers.get(_SUBAGENT_HEADER, ""), Purpose.SIDE
        if step:
            purpose = Purpose.COMPACTION if step.began.is_compaction else Purpose.TURN
        labelled = CIMultiDict(headers)
        labelled.update({SESSION_HEADER: report.session, "x-keepwarm-agent": subagent})
        labelled["x-keepwarm-purpose"] = purpose.value
        direct, betas = report.direct, labelled.pop("anthropic-beta", "")
        is_login = "oauth-" in betas if betas else direct.login
        if is_login if self.on_a_plan is None else self.on_a_plan:
            labelled[LOGIN_HEADER] = "true"
        route = next((one for one in direct.routes if url.startswith(one.url)), None)
        route = route or replace(direct.routes[0], url=upstream_of(url))  # What was seen counts.
        capture = partial(AgentCapture, self._probes, report.session, subagent)
        reported = Reported(capture, _why_no_probe(direct, purpose, stand_in), stand_in)
        return Exchange(
            route, url, _MESSAGES, CIMultiDictProxy(labelled), [], started, reported=reported
        )


def _why_no_probe(direct: reports.Direct, purpose: Purpose, stand_in: Request | None) -> str:
    if purpose is not Purpose.TURN:
        return _NO_TURN
    is_long = stand_in and stand_in.outline.prefixes.estimated_tokens >= _COMPACTED_FROM_TOKENS
    if stand_in and is_long and stand_in.marker_ttl == "1h" and direct.compacts_when_idle:
        return _WILL_BE_COMPACTED
    return "" if direct.can_probe else _NO_CAPPED_CALL


def _tier_written(usage: Mapping[str, Any], usual: str) -> str:
    """An older Claude Code names no tier."""
    if not any(name.startswith("ephemeral_") for name in usage):
        return usual
    return next((one for one in ("5m", "1h") if usage.get(f"ephemeral_{one}_input_tokens")), "")
