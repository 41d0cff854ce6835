"""Whatever happens, in whatever order, the engine keeps its promises.

The machine keeps its own account of each request from outside, and judges every probe by it.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import inf

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from keepwarm.engine import protocol
from keepwarm.engine.calls import Basis, Outcome
from keepwarm.engine.protocol import RecordRequest, SendProbe, SettleProbe, Signal
from keepwarm.wire.reply import Reply
from tests.support.timeline import DOCUMENTED_5M, PRICE, UNDOCUMENTED, failure, timeline

SESSIONS = st.sampled_from(["s", "s", "s", "t"])
REPLIES = st.sampled_from(
    [
        failure(401),
        failure(429, retry_after=10),
        failure(429, retry_after=400),
        failure(529),
        Reply.unanswered("it timed out"),
        Reply(200),
    ]
)
CHANGES = st.sampled_from(
    [{}] * 8
    + [{"model": "n"}, {"system": "new"}, {"tools": ()}, {"tokens": 100}, {"no_probe": "unsafe"}]
    + [{"subagent": "x"}, {"account": "you"}, {"route": "other"}, {"named": False}, {"session": ""}]
)
CHOICES = st.sampled_from(
    [{"enabled": value} for value in ("true", "true", "false")]
    + [{"cap": usd} for usd in (0, 0.05, 0.1)]
    + [{"maxidle": "10m"}, {"maxidle": "1h"}, {"miss": 2}, {"errors": 1}]
)


@dataclass
class Entry:
    """One real request, as someone outside the engine would see it."""

    request: protocol.RequestStarted
    last_use: float
    finished: float | None = None
    failed: bool = False
    is_over: bool = False
    is_paused: bool = False
    is_done: bool = False
    errors: int = 0
    conversation: str = ""


@dataclass
class Witness:
    """Stands between the timeline and the engine."""

    engine: object
    rules: object
    entries: dict = field(default_factory=dict)
    probes: dict = field(default_factory=dict)
    spent: Counter = field(default_factory=Counter)
    renewed: Counter = field(default_factory=Counter)
    retry_at: dict = field(default_factory=lambda: defaultdict(float))
    limited_at: dict = field(default_factory=lambda: defaultdict(float))
    held_until: dict = field(default_factory=lambda: defaultdict(float))
    switches: dict = field(default_factory=dict)
    ledger_fault: str = ""
    wakeups: Counter = field(default_factory=Counter)

    def __getattr__(self, name):
        return getattr(self.engine, name)

    def handle(self, event, now):
        self._note(event, now)
        commands = self.engine.handle(event, now)
        for command in commands:
            match command:
                case SendProbe(id_, capture, call):
                    entry = next(e for e in self.entries.values() if e.request.capture is capture)
                    self._judge_probe(entry, call, now, asked=isinstance(event, protocol.ProbeNow))
                    self.probes[id_] = entry, call
                case SettleProbe(id_, call):
                    self._settle(*self.probes.pop(id_), call, event.reply, now)
                case RecordRequest(call):
                    self._judge_request(self.entries[event.id], call)
        return commands

    def _note(self, event, now):
        match event:
            case protocol.RequestStarted(id_):
                self.entries[id_] = Entry(event, now)
            case protocol.RequestFinished(id_, reply):
                entry = self.entries[id_]
                entry.finished, entry.failed = now, bool(reply.failure)
                self._obey(entry, reply, now, is_real=True)
            case protocol.Signalled(session, Signal.EXITED, ""):
                for entry in self._entries_of(session):
                    entry.is_over = True
            case protocol.Hold(session) | protocol.Done(session):
                self.held_until[session] = getattr(event, "until", 0)
                for entry in self._entries_of(session):
                    entry.is_done = isinstance(event, protocol.Done)
            case protocol.Resume(session):
                for entry in self._entries_of(session):
                    entry.is_paused, entry.errors = False, 0
            case protocol.Spent(session):
                self.spent[session] = 0
            case protocol.LedgerChanged(fault):
                self.ledger_fault = fault
            case protocol.Wakeup():
                self.wakeups[now] += 1
                assert self.wakeups[now] < 100, "the engine spins"

    def _judge_probe(self, entry, call, now, asked):
        chosen, request = self.engine.settings, entry.request
        own = self.switches.get(call.session)
        assert (chosen.enabled if own is None else own) and not self.ledger_fault
        assert (
            request.outline.prefixes.estimated_tokens >= chosen.token
            and request.origin == call.origin
        )
        assert not entry.failed and not entry.is_over and not entry.is_done
        assert call.conversation not in [other.conversation for _, other in self.probes.values()]
        assert call.cost > 0 and self.spent[call.session] + call.cost <= (chosen.cap or inf)
        assert now >= self.retry_at[request.target.route, request.origin.account]
        if asked:
            return
        assert not entry.is_paused
        assert now - entry.last_use >= 30, "a remote route is probed too often"
        if now < self.held_until[call.session]:
            return
        assert now - (entry.finished or now) <= (chosen.idle_limit_s or inf)
        if chosen.mode != "auto":
            assert entry.finished is not None, "a probe left during a turn"
            assert self.rules is UNDOCUMENTED or call.age_s < 300, "it left too late"

    def _settle(self, entry, reserved, call, reply, now):
        self.spent[call.session] += call.cost
        assert call.outcome is Outcome.MISS or call.estimated or call.cost <= reserved.cost
        entry.errors += 1
        if call.outcome in (Outcome.HIT, Outcome.MISS):
            entry.last_use, entry.errors = call.started, 0
            self.renewed[call.session] += 1
        elif reply.status in (None, 200):
            assert call.estimated and call.cost > reserved.cost, "what is in doubt is a miss"
        entry.is_paused |= reply.status == 401 or entry.errors >= self.engine.settings.errors
        self._obey(entry, reply, now)

    def _judge_request(self, entry, call):
        entry.conversation = call.conversation
        for earlier in self.entries.values():
            if earlier.request.id < entry.request.id and earlier.conversation == call.conversation:
                earlier.is_over |= bool(call.conversation) and not entry.failed
        if call.basis is Basis.ESTIMATED:  # It carries the credit of requests that showed no usage.
            assert (
                0 < call.saved + call.unverified <= call.rescued_tokens * (PRICE.write - PRICE.read)
            )
            assert self.renewed[call.probed_by] > 0, "a rescue without a renewal"
        elif credit := call.saved + call.unverified:
            assert 0 < credit <= call.usage.cached * (PRICE.write - PRICE.read)
            assert not (call.saved and call.unverified)
            self.renewed[call.probed_by] -= 1
            assert self.renewed[call.probed_by] >= 0, "more rescues than renewals"

    def _obey(self, entry, reply, now, is_real=False):
        key = entry.request.target.route, entry.request.origin.account
        if reply.failure and reply.failure.retry_after_s:
            self.retry_at[key] = max(self.retry_at[key], now + reply.failure.retry_after_s)
            self.limited_at[key] = now
        elif is_real and not reply.failure and entry.request.started > self.limited_at[key]:
            self.retry_at[key] = now

    def _entries_of(self, session):
        return [e for e in self.entries.values() if e.request.origin.session == session]


class Keepalive(RuleBasedStateMachine):
    def __init__(self, mode, seen):
        super().__init__()
        self.mode, self.seen, self.histories = mode, seen, defaultdict(str)

    @initialize(
        rules=st.sampled_from([DOCUMENTED_5M, DOCUMENTED_5M, UNDOCUMENTED]),
        lifetime=st.sampled_from([300, 600, 200]),
        probe_takes=st.sampled_from([0, 5, 50]),
        first_probes=st.just([]) | st.lists(REPLIES, max_size=1),
    )
    def start(self, rules, lifetime, probe_takes, first_probes):
        self.line = timeline(lifetime, rules, mode=self.mode)
        self.line.probe_takes = probe_takes
        self.line.probe_replies += first_probes
        self.line.engine = self.witness = Witness(self.line.engine, rules)
        self.request("s", "a", {}, takes=0, wants_tool=False, reply=None, then=1)

    @rule(
        session=SESSIONS,
        step=st.sampled_from(["a", "a", "b", "", "rewind"]),
        change=CHANGES,
        takes=st.sampled_from([0, 0, 10, 290, 700]),
        wants_tool=st.booleans(),
        reply=st.none() | st.none() | REPLIES,
        then=st.sampled_from([0, 1, 281, 500]),
    )
    def request(self, session, step, change, takes, wants_tool, reply, then):
        history = self.histories[session]
        history = self.histories[session] = (
            history[:-2] + "c" if step == "rewind" else history + step
        )
        options = {"session": session, "takes": takes, "wants_tool": wants_tool, "reply": reply}
        self.line.request(history or "a", **options | change)
        self.wait(then)

    @rule(away=st.sampled_from([310, 610, 1000]), wants_tool=st.booleans())
    def leave_and_return(self, away, wants_tool):
        for then in (away, 0):
            self.request("s", "a", {}, 0, wants_tool, None, then)

    @rule(seconds=st.sampled_from([1, 15, 279, 281, 490, 1000, 4 * 3600]))
    def wait(self, seconds):
        self.line.until(self.line.now + seconds)

    @rule(seconds=st.sampled_from([10, 290, 7200]))
    def sleep(self, seconds):
        self.line.sleep_until(self.line.now + seconds)

    @rule(reply=REPLIES, then=st.sampled_from([0, 281, 500]))
    def fail_the_next_probe(self, reply, then):
        self.line.probe_replies.append(reply)
        self.wait(then)

    @rule(session=SESSIONS, signal=st.sampled_from(Signal), subagent=st.sampled_from(["", "", "x"]))
    def signal(self, session, signal, subagent):
        self.line.signal(signal, session, subagent)

    @rule(
        session=SESSIONS,
        order=st.sampled_from([protocol.ProbeNow, protocol.Resume, protocol.Done]),
    )
    def order(self, session, order):
        self.line.tell(order(session))

    @rule(session=SESSIONS)
    def reset(self, session):
        if session in self.line.engine.sessions:
            self.line.reset(session)

    @rule(
        session=SESSIONS, for_s=st.sampled_from([100, 1000, 4000]), then=st.sampled_from([0, 900])
    )
    def hold(self, session, for_s, then):
        self.line.tell(protocol.Hold(session, self.line.now + for_s))
        self.wait(then)

    @rule(session=SESSIONS, enabled=st.sampled_from([None, True, False]))
    def switch(self, session, enabled):
        self.witness.switches[session] = enabled
        self.line.switch(session, enabled)

    @rule(choice=CHOICES)
    def choose(self, choice):
        self.witness.switches.clear()
        self.line.set(**choice)

    @rule(
        event=st.sampled_from(
            [protocol.LedgerChanged(fault) for fault in ("", "", "full")]
            + [protocol.MemoryShort(1)]
        )
    )
    def trouble(self, event):
        self.line.tell(event)

    @invariant()
    def the_status_is_true_and_changes_nothing(self):
        line = self.line
        wakeup_at = line.engine.wakeup_at
        for name in list(line.engine.sessions):
            session = line.session(name)
            assert session["spent_usd"] == pytest.approx(self.witness.spent[name] / 10**12)
            for shown in session["conversations"]:
                assert shown["explanation"]
                assert (shown["next_probe_s"] is None) != (shown["reason"] is None)
                if shown["reason"] is None:
                    assert wakeup_at <= line.now + shown["next_probe_s"] + 1
        assert line.engine.wakeup_at == wakeup_at

    def teardown(self):
        if not hasattr(self, "line"):
            return
        self.wait(24 * 3600)
        line = self.line
        assert self.witness.probes == {} and len(line.requests) == len(self.witness.entries)
        held = [c.id for c in line.engine._tracker.conversations.values() if c.request.capture]
        assert held == [], "a prompt and its key stay in memory for ever"
        self.seen.update(call.outcome for call in line.probes)
        self.seen.update("rescue" for call in line.requests if call.saved)


@pytest.mark.parametrize("mode", ["fixed", "smart", "auto"])
def test_no_order_of_events_breaks_a_promise(mode):
    seen = Counter()
    # Shrinking a failed run takes minutes, and thirty steps can be read as they are.
    quick = settings(max_examples=100, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(lambda: Keepalive(mode, seen), settings=quick)
    assert seen.keys() >= {"hit", "error", "rescue"}, "the runs were too tame to show anything"
