"""Probes that an agent builds and sends itself, on our order. We never see its credential.

The agent's poll collects an order, and the agent asks once more just before it acts. Where it can,
it also shows each attempt before that leaves.
"""

import asyncio
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from urllib.parse import urlsplit

from keepwarm.bridges.claude.reports import Answered, Probed, Sent, as_message, prompt_tokens
from keepwarm.engine.protocol import ProbeFinished
from keepwarm.engine.reasons import Reason, Why
from keepwarm.providers.catalog import HIT_SHARE
from keepwarm.server.capture import Delegated
from keepwarm.wire.document import Unreadable
from keepwarm.wire.endpoints import DIALECTS, endpoint_at
from keepwarm.wire.outline import Outline
from keepwarm.wire.prefixes import shared_length
from keepwarm.wire.reply import Reply, read_reply
from keepwarm.wire.request import read_request

PROBE_PREFIX = "probe-"
PATIENCE_S = 10.0
"""How long an order waits to be collected."""
_LONGEST_PROBE_S = 75.0
_UNSEEN_ATTEMPTS = 3
"""As many as Claude Code makes after an error that may pass."""
_BUSY = Reason(Why.WAITING, "a request is in flight")
_ABSENT = Reason(Why.WAITING, "the agent has not collected the order")
_WOULD_REWRITE = Reason(Why.RELEASED, "a probe would not repeat the last request, so none is sent")
_NOT_BUILT = Reason(Why.RELEASED, "the agent would not build a probe of this conversation")


@dataclass(eq=False)
class AgentCapture(Delegated):
    probes: "AgentProbes"
    session: str
    subagent: str
    only_held: bool = field()
    outline: Outline

    def objection(self) -> Reason | None:
        """During a call, the agent would build the probe from the request before."""
        return _BUSY if (self.session, self.subagent) in self.probes.calling else None

    async def send(self, id_: int, is_wanted: Callable[[], bool]) -> ProbeFinished | Reason | None:
        order = _Order(id_, self, is_wanted)
        self.probes.orders[name := f"{PROBE_PREFIX}{secrets.token_hex(4)}"] = order
        self.probes.news.set()
        try:
            await asyncio.wait([order.outcome], timeout=PATIENCE_S)
            if not (order.outcome.done() or order.has_begun):
                return _ABSENT
            await asyncio.wait([order.outcome], timeout=_LONGEST_PROBE_S)
            order.end(ProbeFinished(id_, Reply.unanswered("the agent did not report back")))
            return order.outcome.result()
        finally:
            order.end(None)  # Once we have stopped waiting, no attempt may leave.
            del self.probes.orders[name]


@dataclass(eq=False)
class _Order:
    id: int
    capture: AgentCapture
    is_wanted: Callable[[], bool]
    outcome: asyncio.Future[ProbeFinished | Reason | None] = field(default_factory=asyncio.Future)
    is_collected: bool = False
    has_begun: bool = False
    has_left: bool = False
    """An attempt was shown to us and let go."""
    pieces: list[Sent] = field(default_factory=list)
    answer: Answered | None = None

    def end(self, outcome: ProbeFinished | Reason | None) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)

    def may_begin(self) -> bool:
        if self.has_begun:
            return False
        objection = self.capture.objection()
        self.has_begun = not objection and self.is_wanted()
        if not self.has_begun:
            self.end(objection)
        return self.has_begun

    async def may_leave(self) -> bool:
        """Only a first attempt does. After a failure, the engine decides whether to try again."""
        pieces, self.pieces = self.pieces, []
        if self.has_left:
            return False
        if not await asyncio.to_thread(_renews, pieces, self.capture.outline):
            self.end(_WOULD_REWRITE)
        self.has_left = not self.outcome.done()
        return self.has_left

    def finish(self, report: Probed) -> None:
        """Claude Code takes a probe that works for an empty reply, so only its usage tells."""
        answer = self.answer or report
        status = 200 if prompt_tokens(report.usage) else answer.status or report.status
        body, reply = as_message(report.usage, "max_tokens"), Reply.unanswered("no answer")
        if status:
            reply = read_reply(DIALECTS["messages"], status, answer.headers, body, time.time())
        was_retried = not self.has_left and (status or 500) in (408, 409, 429, *range(500, 600))
        finished = ProbeFinished(self.id, reply, attempts=_UNSEEN_ATTEMPTS if was_retried else 1)
        self.end(_NOT_BUILT if report.reason == "refused" and not self.has_left else finished)


class AgentProbes:
    def __init__(self, news: asyncio.Event) -> None:
        self.orders: dict[str, _Order] = {}
        self.news = news
        self.calling: set[tuple[str, str]] = set()
        """The session and subagent of each real call in flight."""

    def waiting(self, session: str) -> dict[str, _Order]:
        own = ((id_, one) for id_, one in self.orders.items() if one.capture.session == session)
        return {id_: order for id_, order in own if not order.is_collected}

    def collect(self, session: str) -> list[dict[str, str]]:
        orders = self.waiting(session)
        for order in orders.values():
            order.is_collected = True
        return [{"id": id_, "agent_id": order.capture.subagent} for id_, order in orders.items()]

    def take(self, report: Sent | Answered | Probed) -> None:
        if not (order := self.orders.get(report.send)):
            return
        match report:
            case Sent():
                order.pieces.append(report)
            case Answered():
                order.answer = report
            case Probed():
                order.finish(report)


def _renews(pieces: list[Sent], request: Outline) -> bool:
    """Whether this attempt would read nearly all that the request has cached."""
    try:
        body = "".join(one.piece for one in pieces).encode()
        probe = read_request(DIALECTS["messages"], body).outline
    except Unreadable:
        return False
    if (endpoint := endpoint_at(urlsplit(pieces[0].url).path)) and endpoint.model:
        probe = replace(probe, model=endpoint.model)
    new, old = probe.prefixes, request.prefixes
    shared = min(shared_length(new.keys, old.keys), max(new.markers, default=len(new.keys)))
    cached = old.size_at(max(old.markers, default=len(old.keys)))
    is_same = probe.same_head(request) and probe.settings == request.settings
    return is_same and old.size_at(shared) >= HIT_SHARE * cached
