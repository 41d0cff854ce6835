"""Keeps each conversation's last text, and explains a miss once its reply has ended."""

from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from keepwarm.engine.calls import Cause
from keepwarm.engine.protocol import RecordRequest
from keepwarm.money import to_usd
from keepwarm.server.capture import Body, Capture
from keepwarm.store.rows import Row
from keepwarm.why.explanation import explain, recalled
from keepwarm.why.misses import MOST_MISSES, Miss
from keepwarm.wire.lines import decoded
from keepwarm.wire.outline import difference

_MOST_BODIES = 64
_MOST_WAITING = 16
"""Each case holds two bodies, so in a flood of misses the later ones go without their text."""
_SHARE_OF_MEMORY = 0.25
_LONG_PROMPT_TOKENS, _HEAD_START_S = 50_000, 0.1


@dataclass(frozen=True)
class Case:
    """All that it takes to explain one miss, on any thread."""

    record: RecordRequest
    old: Body | Capture | None
    mcp_servers: Sequence[str]

    @property
    def delay_s(self) -> float:
        """How long a long comparison waits, so that an agent's next request goes first."""
        loss = self.record.loss
        return _HEAD_START_S if loss and loss.prompt_tokens > _LONG_PROMPT_TOKENS else 0

    def unsolved(self, row: Row) -> Miss:
        """Returns the miss as the engine saw it, which is without the text."""
        loss = self.record.loss
        assert loss
        return recalled(row) | {
            "cause": loss.cause.value,
            "tokens": loss.tokens,
            "extra_usd": None if loss.extra is None else to_usd(loss.extra),
            "estimated": self.record.call.cause is not loss.cause,
            "own_fault": loss.precedent.is_fault,
        }

    def solve(self, row: Row) -> tuple[Miss, int | None]:
        """Returns the miss, and how far into a changed part the two requests agree."""
        call, loss, body = self.record.call, self.record.loss, self.record.body
        assert loss
        change = loss.precedent.change
        new = body.read() if change and isinstance(body, Body) else None
        old = self.old.read() if new and self.old else None
        findings = explain(
            loss, old, new,
            agent=call.origin.agent, version=call.origin.version, unkeyed=call.target.rules.unkeyed,
            mcp_servers=self.mcp_servers, shows_text=not call.origin.payer,
        )  # fmt: skip
        miss = self.unsolved(row)
        if findings[0]["culprit"] == miss["culprit"] == "expiry":
            findings[0] = miss["findings"][0]
        miss |= {"culprit": findings[0]["culprit"], "findings": findings}
        is_in_text = call.cause in (Cause.SYSTEM_CHANGED, Cause.HISTORY_CHANGED)
        if not (old and new and change and is_in_text):
            return miss, None
        was, now = old.raw_at(change), new.raw_at(change)
        if was is None or now is None:
            return miss, None
        return miss, difference(decoded(was), decoded(now)).offset


class Explainer:
    """A capture is let go once no probe could use it, and a miss is explained later than that."""

    def __init__(self, mcp_servers: Sequence[str]) -> None:
        self._mcp_servers = mcp_servers
        self.size = 0
        """Of the bodies."""
        self.judged = 0
        self._bodies: OrderedDict[int, Body] = OrderedDict()
        self._misses: deque[Miss] = deque(maxlen=MOST_MISSES)
        self._first_fault: Miss | None = None

    def note(self, record: RecordRequest, memory: int, waiting: int) -> Case | None:
        """Keeps a turn's text, and returns a case to solve if the turn lost something."""
        old, is_gateway = self._bodies.get(record.follows), bool(record.call.origin.payer)
        if record.prompt:
            self.judged += 1
        if record.replaces:
            self._drop(record.follows)
        if record.prompt and isinstance(record.body, Body) and not is_gateway:
            self._drop(record.prompt)
            self._bodies[record.prompt] = record.body
            self.size += len(record.body.data)
            while len(self._bodies) > _MOST_BODIES or self.size > memory * _SHARE_OF_MEMORY:
                self._drop(next(iter(self._bodies)))
        if not record.loss:
            return None
        if waiting >= _MOST_WAITING:
            record.body = record.predecessor = old = None
        capture = record.predecessor if isinstance(record.predecessor, Capture) else None
        return Case(record, old or capture, self._mcp_servers)

    def add(self, miss: Miss) -> None:
        self._misses.append(miss)
        if miss["own_fault"] and not self._first_fault:
            self._first_fault = miss

    def misses(self, session: str = "") -> list[Miss]:
        """Returns those of one session or of all, oldest first. The first fault is never lost."""
        misses = list(self._misses)
        if self._first_fault and not any(one is self._first_fault for one in misses):
            misses.insert(0, self._first_fault)
        return [one for one in misses if session in ("", one["session"])]

    def size_besides(self, shared: Iterable[bytes]) -> int:
        """Returns the size of the bodies that are not the very bytes which a capture has."""
        ids = set(map(id, shared))
        return sum(len(body.data) for body in self._bodies.values() if id(body.data) not in ids)

    def _drop(self, prompt: int) -> None:
        if body := self._bodies.pop(prompt, None):
            self.size -= len(body.data)
