"""Drives the whole engine through recorded history, event by event, as the proxy would have."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, field, replace

from keepwarm.engine import protocol
from keepwarm.engine.calls import Origin, Target
from keepwarm.engine.captures import Replayable
from keepwarm.engine.engine import Engine
from keepwarm.engine.policy import guardrails
from keepwarm.engine.protocol import RecordRequest, SendProbe
from keepwarm.engine.reasons import Reason, Why
from keepwarm.engine.settings import Settings
from keepwarm.replay.driver import LONGEST_ENDLESS_S, LONGEST_IDLE_S, target_of
from keepwarm.replay.history import DAY_S, clock_offsets_s
from keepwarm.replay.provider import Cache, Result, TrueEntry
from keepwarm.replay.trace import Recording, TraceRow
from keepwarm.wire.outline import Change, Outline, Section
from keepwarm.wire.prefixes import Prefixes
from keepwarm.wire.reply import Reply
from keepwarm.wire.usage import Usage

_CUT_OFF = Reason(Why.MAXIDLE, "the replay stops counting here")


def engine_replay(
    history: Iterable[tuple[Recording, Cache]], settings: Settings, *, exits: bool = False
) -> Result:
    """What `settings.mode` would have done, with each user's engine starting afresh.

    With `exits`, each agent reports its exit as its last response ends.
    """
    settings = replace(settings, enabled=True)
    entries = [TrueEntry(recording, cache, settings.maxoutput) for recording, cache in history]
    by_user = defaultdict(list)
    for entry in entries:
        if entry.recording.rows:
            by_user[entry.recording.source, entry.recording.user].append(entry)
    saved = unverified = cut_off = 0
    for own in by_user.values():
        user = _User(settings, exits)
        user.play(own)
        saved, unverified = saved + user.saved, unverified + user.unverified
        cut_off += user.cut_off
    return Result(entries, saved, unverified, cut_off)


@dataclass(frozen=True, slots=True)
class _Prompt(Outline):
    """A trace has no messages, only how much of each prompt the next one repeats."""

    kept: float = 1.0
    is_edited: bool = False

    def share_kept(self, earlier: Outline) -> float:
        return self.kept

    def change_from(self, earlier: Outline, *, skips_history: bool = False) -> Change | None:
        return Change(Section.HISTORY, None, "") if self.is_edited else None


@dataclass(slots=True)
class _Prefixes(Prefixes):
    estimated_tokens: int = 0


@dataclass(slots=True)
class _Agent(Replayable):
    """One conversation in play. It stands in for its own captures."""

    entry: TrueEntry
    origin: Origin
    target: Target
    offset_s: float
    """From the trace's clock to the engine's."""
    output_tokens: int = field()
    prefixes: Prefixes
    """One entry, of which the trace says how much each request reads."""
    size: int = 0
    has_fallback: bool = False
    started: int = 0
    finished: int = 0


class _User:
    def __init__(self, settings: Settings, exits: bool) -> None:
        self.saved = self.unverified = self.cut_off = 0
        self._settings, self._exits = settings, exits
        self._engine = Engine(settings)
        self._replies: dict[int, Reply] = {}
        self._spent_by_day: Counter[float] = Counter()
        self._now = -math.inf

    def play(self, entries: list[TrueEntry]) -> None:
        agents = list(self._agents(entries))
        requests = [(agent, row) for agent in agents for row in agent.entry.recording.rows]
        times: list[float] = []
        for agent, row in requests:
            start = row.t_start_s + agent.offset_s
            times += (start, start + row.duration_s)
        # The sort is stable, so at equal times the file's order holds.
        for moment in sorted(range(len(times)), key=times.__getitem__):
            self._wait_until(times[moment])
            id_, finishes = divmod(moment, 2)
            (self._finish if finishes else self._start)(id_, *requests[id_])
        self._wait_until(math.inf)

    def _agents(self, entries: list[TrueEntry]) -> Iterator[_Agent]:
        for number, (entry, offset_s) in enumerate(
            zip(entries, clock_offsets_s(entries), strict=True)
        ):
            recording, target = entry.recording, target_of(entry.cache)
            subagent = "subagent" if recording.subagent else ""
            origin = Origin(str(number), named=True, subagent=subagent)
            prefixes = Prefixes.of_messages([number], [1])
            yield _Agent(entry, origin, target, offset_s, self._settings.maxoutput, prefixes)

    def _wait_until(self, until: float) -> None:
        while (wakeup := self._engine.wakeup_at) < until:
            self._now = max(self._now, wakeup)
            self._tell(protocol.Wakeup())
        self._now = until

    def _start(self, id_: int, agent: _Agent, row: TraceRow) -> None:
        tokens, rows = row.prompt_tokens, agent.entry.recording.rows
        previous = rows[agent.started - 1].prompt_tokens if agent.started else 0
        is_edited = not agent.target.rules.is_hit(row.reusable_tokens, previous)
        agent.started += 1
        kept = min(1.0, row.reusable_tokens / max(previous, 1))
        prefixes = _Prefixes(*astuple(agent.prefixes), tokens)
        prompt = _Prompt(agent.entry.cache.model, prefixes, kept=kept, is_edited=is_edited)
        cached = agent.entry.request(row)
        usage = Usage(tokens, cached, row.output_tokens, written=tokens - cached)
        self._replies[id_] = Reply(200, usage, wants_tool=row.ended_with == "tool_use")
        origin, target = agent.origin, agent.target
        self._tell(protocol.RequestStarted(id_, self._now, origin, target, prompt, agent))

    def _finish(self, id_: int, agent: _Agent, row: TraceRow) -> None:
        ending_known = row.ended_with != "unknown"
        self._tell(protocol.RequestFinished(id_, self._replies.pop(id_), ending_known))
        agent.finished += 1
        if self._exits and agent.finished == len(agent.entry.recording.rows):
            self._tell(protocol.Signalled(agent.origin.session, protocol.Signal.EXITED))

    def _tell(self, event: protocol.Event) -> None:
        for command in self._engine.handle(event, self._now):
            if isinstance(command, RecordRequest):
                self.saved += command.call.saved
                self.unverified += command.call.unverified
            elif isinstance(command, SendProbe):
                self._tell(self._probe(command))

    def _probe(self, probe: SendProbe) -> protocol.Event:
        agent, settings, day = probe.capture, self._settings, self._now // DAY_S
        assert isinstance(agent, _Agent)
        entry, t_s = agent.entry, self._now - agent.offset_s
        row = entry.recording.rows[agent.started - 1]
        stops = settings.mode == "auto" or settings.idle_limit_s or settings.session_cap
        endless = not stops and agent.started == len(entry.recording.rows)
        if t_s - row.t_start_s > (LONGEST_ENDLESS_S if endless else LONGEST_IDLE_S):
            self.cut_off += 1
            return protocol.ProbeWithheld(probe.id, _CUT_OFF)
        # The engine counts the session's cap; the daily cap is the ledger's job.
        if reason := guardrails.over_cap(
            settings, probe.call.cost or 0, 0, self._spent_by_day[day]
        ):
            return protocol.ProbeWithheld(probe.id, reason)
        hit = entry.probe(t_s)
        self._spent_by_day[day] += entry.probe_price(hit)
        tokens = row.prompt_tokens
        usage = Usage(tokens, tokens * hit, agent.output_tokens, written=tokens * (not hit))
        return protocol.ProbeFinished(probe.id, Reply(200, usage))
