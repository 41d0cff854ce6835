"""The engine on a virtual clock, against a provider that really has a cache.

Unless a test says otherwise, entries live 300 s, a prompt has 100,000 tokens, and output is free:
one probe then costs $0.03, and one rescue is worth $0.27.
"""

from collections import deque
from dataclasses import dataclass, field, replace
from heapq import heappop, heappush
from itertools import count

from keepwarm.engine import protocol
from keepwarm.engine.calls import Origin, Role, Target
from keepwarm.engine.captures import Replayable
from keepwarm.engine.engine import Engine
from keepwarm.engine.protocol import (
    Decline,
    RecordRequest,
    Remember,
    SendProbe,
    SettleProbe,
    Signal,
)
from keepwarm.engine.settings import subject_of
from keepwarm.learning.lessons import CacheId
from keepwarm.money import per_token
from keepwarm.providers.bills import Price
from keepwarm.providers.catalog import Rules
from keepwarm.server.status import session_status
from keepwarm.server.totals import Totals
from keepwarm.store.keys import build_settings
from keepwarm.store.rows import row_of
from keepwarm.wire.failure import read_failure
from keepwarm.wire.outline import Outline
from keepwarm.wire.prefixes import Prefixes
from keepwarm.wire.reply import Reply
from keepwarm.wire.sender import Purpose
from keepwarm.wire.usage import Usage

PRICE = Price(per_token(3), per_token("0.3"), per_token(3), per_token(6), output=0)
DOCUMENTED_5M = Rules(lifetimes={"5m": 300}, default_tier="5m")
UNDOCUMENTED = Rules()


def failure(status, message="", retry_after=None):
    headers = {} if retry_after is None else {"retry-after": str(retry_after)}
    return Reply(status, failure=read_failure(status, headers, {"message": message}, now=0))


@dataclass
class Captured(Replayable):
    key: tuple
    tokens: int
    size: int = 1000
    output_tokens: int = 16
    has_fallback: bool = False


@dataclass
class Timeline:
    engine: Engine
    lifetime: float
    rules: Rules
    price: Price | None
    local: bool
    now: float = 0.0
    probe_takes: float = 0.0
    probe_times: list = field(default_factory=list)
    probed: list = field(default_factory=list)
    calls: list = field(default_factory=list)
    lessons: list = field(default_factory=list)
    declined: list = field(default_factory=list)
    probe_replies: deque = field(default_factory=deque)
    """Queued replies stand in for the provider's, one probe each."""
    cache: dict = field(default_factory=dict)
    totals: Totals = field(default_factory=Totals)
    _pending: list = field(default_factory=list)
    _ids: count = field(default_factory=count)
    _typed: dict = field(default_factory=dict)

    def request(
        self, history="a", *, tokens=100_000, cached=None, takes=0, wants_tool=False, reply=None,
        session="s", named=True, subagent="", account="me", route="up", model="m", system="sys",
        tools=("bash",), settings=(), no_probe="", payer="", compacts=False, purpose="",
        notional=False, token_expires=None, has_reply=False,
    ):  # fmt: skip
        """Each letter of `history` is one message."""
        chain = [hash(history[: n + 1]) for n in range(len(history))]
        sizes = [tokens * 4 * (n + 1) // len(history) for n in range(len(history))]
        digests = tuple(map(hash, tools))
        prefixes = Prefixes.of_messages(chain, sizes, head=hash((system, tools)))
        head = digests, tools, (hash(system),), tuple(settings)
        outline = Outline(model, prefixes, *head, asked_at=len(history) - 1 if has_reply else 0)
        captured = Captured(((account, model, system, tools, tuple(settings)), history), tokens)
        cache = CacheId(f"https://{route}", model, self.rules.default_tier)
        target = Target(route, cache, self.rules, self.price, notional, self.local, owner=account)
        origin = Origin(session, named and bool(session), subagent, account=account, payer=payer)
        id_ = next(self._ids)
        capture = None if no_probe else captured
        purpose = Purpose.COMPACTION if compacts else Purpose(purpose)
        about = origin, target, outline, capture, no_probe, purpose, token_expires
        self.tell(protocol.RequestStarted(id_, self.now, *about))
        if reply is None:
            read = self._use(captured)
            reply = Reply(200, Usage(tokens, read if cached is None else cached), wants_tool)
        heappush(
            self._pending, (self.now + takes, next(self._ids), protocol.RequestFinished(id_, reply))
        )
        self.until(self.now)
        return None if takes else next(c for c in reversed(self.calls) if c.role is not Role.PROBE)

    def until(self, end):
        while True:
            reply_at = self._pending[0][0] if self._pending else float("inf")
            at = min(reply_at, self.engine.wakeup_at)
            if at > end:
                break
            self.now = max(self.now, at)
            self.tell(heappop(self._pending)[2] if at == reply_at else protocol.Wakeup())
        self.now = end

    def sleep_until(self, end):
        self.now = end
        self.tell(protocol.Wakeup())

    def signal(self, name, session="s", subagent=""):
        self.tell(protocol.Signalled(session, Signal(name), subagent))

    def reset(self, session="s"):
        self.totals.reset(session, self.engine.sessions[session].conversations)
        self.tell(protocol.Spent(session, 0))

    def set(self, **settings):
        self._typed |= {key.replace("__", "."): str(value) for key, value in settings.items()}
        self.tell(protocol.SettingsChanged(build_settings(self._typed)))

    def switch(self, session, enabled):
        """With None, the session follows the settings again."""
        settings, subject = self.engine.settings, subject_of(session)
        switches = {**settings.switches, subject: enabled}
        self.tell(protocol.SettingsChanged(replace(settings, switches=switches)))

    def tell(self, event):
        for command in self.engine.handle(event, self.now):
            match command:
                case SendProbe(id_, captured):
                    self.probe_times.append(round(self.now, 3))
                    self.probed.append(captured.key[1])
                    queued = self.probe_replies.popleft() if self.probe_replies else None
                    reply = queued or Reply(200, Usage(captured.tokens, self._use(captured)))
                    finished = protocol.ProbeFinished(id_, reply)
                    heappush(
                        self._pending, (self.now + self.probe_takes, next(self._ids), finished)
                    )
                case SettleProbe(_, call) | RecordRequest(call):
                    self.calls.append(replace(call))
                    self.totals.add(row_of(call, call.started, "test"))
                case Remember(lesson):
                    self.lessons.append(lesson)
                case Decline(reason):
                    self.declined.append(reason.why)

    @property
    def requests(self):
        return [call for call in self.calls if call.role is not Role.PROBE]

    @property
    def probes(self):
        return [call for call in self.calls if call.role is Role.PROBE]

    @property
    def net(self):
        return sum(call.saved for call in self.requests) - sum(call.cost for call in self.probes)

    def session(self, name="s"):
        return session_status(self.engine, self.totals, self.engine.sessions[name], self.now)

    def shown(self, name="s"):
        return self.session(name)["conversations"][0]

    def _use(self, captured):
        head, history = captured.key
        read, found = 0, None
        for length in range(1, len(history) + 1):
            used, tokens = self.cache.get((head, history[:length]), (None, 0))
            if used is not None and self.now - used <= self.lifetime:
                read, found = min(tokens, captured.tokens), (history[:length], tokens)
        if found:
            self.cache[head, found[0]] = self.now, found[1]
        self.cache[captured.key] = self.now, captured.tokens
        return read


def timeline(lifetime=300, rules=DOCUMENTED_5M, price=PRICE, local=False, lessons=(), **settings):
    line = Timeline(Engine(build_settings({})), lifetime, rules, price, local)
    line.set(**{"enabled": "true", "mode": "fixed", **settings})
    line.tell(protocol.Recalled(list(lessons)))
    return line
