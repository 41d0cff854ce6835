"""Probes that an agent builds and sends itself, on our order. We never see its credential.

The agent's poll collects an order, and the agent asks once more just before it acts. Where it can,
it also shows each attempt before that leaves.
"""

import asyncio
import secrets
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from keepwarm.engine.protocol import ProbeFinished
from keepwarm.engine.reasons import Reason, Why
from keepwarm.providers.catalog import HIT_SHARE
from keepwarm.server.capture import Delegated
from keepwarm.wire.outline import Outline
from keepwarm.wire.prefixes import shared_length
from keepwarm.wire.reply import Reply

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
        return _BUSY if self.probes.calling[self.session, self.subagent] else None

    async def send(self, id_: int, is_wanted: Callable[[], bool]) -> ProbeFinished | Reason | None:
        return await self.probes.send(id_, self, is_wanted)


@dataclass(eq=False)
class ProbeOrder:
    id: int
    capture: AgentCapture
    is_wanted: Callable[[], bool]
    outcome: "asyncio.Future[ProbeFinished | Reason | None]"
    is_collected: bool = False
    has_begun: bool = False
    attempts: int = 0
    """Those that were shown to us and let go."""
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    url: str = ""
    body: list[bytes] = field(default_factory=list)

    def end(self, outcome: ProbeFinished | Reason | None) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)


class AgentProbes:
    def __init__(self, news: asyncio.Event) -> None:
        self.orders: dict[str, ProbeOrder] = {}
        self._news = news
        self.calling: Counter[tuple[str, str]] = Counter()
        """The real calls in flight, by session and subagent."""

    async def send(
        self, probe_id: int, capture: AgentCapture, is_wanted: Callable[[], bool]
    ) -> ProbeFinished | Reason | None:
        """The probe as it ended, or else why none left."""
        id_, outcome = (
            f"{PROBE_PREFIX}{secrets.token_hex(4)}",
            asyncio.get_running_loop().create_future(),
        )
        order = self.orders[id_] = ProbeOrder(probe_id, capture, is_wanted, outcome)
        self._news.set()
        try:
            await asyncio.wait([outcome], timeout=PATIENCE_S)
            if not (outcome.done() or order.has_begun):
                return _ABSENT
            await asyncio.wait([outcome], timeout=_LONGEST_PROBE_S)
            order.end(ProbeFinished(probe_id, Reply.unanswered("the agent did not report back")))
            return order.outcome.result()
        finally:
            del self.orders[id_]

    def waiting(self, session: str) -> dict[str, ProbeOrder]:
        own = ((id_, one) for id_, one in self.orders.items() if one.capture.session == session)
        return {id_: order for id_, order in own if not order.is_collected}

    def collect(self, session: str) -> list[dict[str, str]]:
        orders = self.waiting(session)
        for order in orders.values():
            order.is_collected = True
        return [{"id": id_, "agent_id": order.capture.subagent} for id_, order in orders.items()]

    def may_begin(self, id_: str) -> bool:
        order = self.orders.get(id_)
        if order is None or order.has_begun:
            return False
        objection = order.capture.objection()
        order.has_begun = not objection and order.is_wanted()
        if not order.has_begun:
            order.end(objection)
        return order.has_begun

    def may_leave(self, order: ProbeOrder, probe: Outline | None) -> bool:
        """Only a first attempt does. After a failure, the engine decides whether to try again."""
        if order.attempts:
            return False
        if not (probe and _renews(probe, order.capture.outline)):
            order.end(_WOULD_REWRITE)
            return False
        order.attempts += 1
        return True

    def finish(self, order: ProbeOrder, reply: Reply | None) -> None:
        """With no reply, the agent has refused to make the call."""
        if reply is None:
            order.end(_NOT_BUILT)
            return
        was_retried = reply.failure and (reply.status or 500) in (408, 409, 429, *range(500, 600))
        attempts = order.attempts or (_UNSEEN_ATTEMPTS if was_retried else 1)
        order.end(ProbeFinished(order.id, reply, attempts=attempts))


def _renews(probe: Outline, request: Outline) -> bool:
    """Whether it would read nearly all that the request has cached."""
    new, old = probe.prefixes, request.prefixes
    shared = min(shared_length(new.keys, old.keys), max(new.markers, default=len(new.keys)))
    cached = old.size_at(max(old.markers, default=len(old.keys)))
    is_same = probe.same_head(request) and probe.settings == request.settings
    return is_same and old.size_at(shared) >= HIT_SHARE * cached
