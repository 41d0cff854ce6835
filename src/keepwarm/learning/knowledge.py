"""The lessons so far, folded into what is known of each cache."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cachetools import FIFOCache
from msgspec.structs import replace

from keepwarm.learning.idle_times import IdleKind, IdleTimes, fresh_idle_times
from keepwarm.learning.lessons import (
    BackedOff,
    CacheId,
    ConversationEnded,
    EntryUse,
    FallbackWorks,
    IdleSpan,
    Lesson,
    MeasuredLifetime,
    MeasuredRenewal,
    NetChanged,
    ProbeBilled,
    RoutePaused,
    SettingChosen,
    SmartCadence,
    WarmOpening,
)
from keepwarm.learning.lifetime import LifetimeBelief

LESSONS_KEPT = 2000
"""Of each kind, for each cache."""
MOST_UNTAUGHT = 200
"""Caches with no lesson yet. A client can name any number of models."""
_MOST_OPENINGS, _READS_OF_AN_OPENING = 64, 8
_MISSES_KEPT = 100
_BALANCE_MEMORY = 0.999
"""So that the gains of long ago do not excuse a mode that now loses."""


class KnownLifetime(NamedTuple):
    seconds: float
    origin: Literal["stated", "measured", "documented"]


@dataclass(slots=True)
class Balance:
    """What probes have netted since the user last resumed them."""

    net: float = 0.0
    variance: float = 0.0
    paused: RoutePaused | None = None


@dataclass(slots=True)
class CacheKnowledge:
    uses: deque[EntryUse] = field(default_factory=lambda: deque(maxlen=LESSONS_KEPT))
    missed_at_s: deque[float] = field(default_factory=lambda: deque(maxlen=_MISSES_KEPT))
    """The ages of the latest uses that missed."""
    beliefs: dict[tuple[float | None, float | None], LifetimeBelief] = field(default_factory=dict)
    """One for each starting point, since two routes to a cache may state different lifetimes."""
    idle_lessons: deque[IdleSpan | ConversationEnded] = field(
        default_factory=lambda: deque(maxlen=LESSONS_KEPT)
    )
    idle_models: dict[float | None, dict[IdleKind, IdleTimes]] = field(default_factory=dict)
    measured_s: float | None = None
    renews: bool = True
    needs_fallback: bool = False
    back_offs: set[BackedOff] = field(default_factory=set)
    smart: dict[str, SmartCadence] = field(default_factory=dict)
    """By payer, since one client's miss must not stop another's probes."""
    round_trip_s: float = 0.0
    """About the slowest of this process's recent probes."""
    openings: FIFOCache[int, list[int]] = field(default_factory=lambda: FIFOCache(_MOST_OPENINGS))
    probe_billed: ProbeBilled | None = None
    balances: defaultdict[str, Balance] = field(default_factory=lambda: defaultdict(Balance))
    """By payer."""

    def lifetime(self, user_s: float | None, documented_s: float | None) -> KnownLifetime | None:
        """Returns which lifetime wins: the user's, else the lab's, else the provider's.

        With none of them, there is only what `belief` has learned.
        """
        if user_s:
            return KnownLifetime(user_s, "stated")
        if self.measured_s:
            return KnownLifetime(self.measured_s, "measured")
        return KnownLifetime(documented_s, "documented") if documented_s else None

    def belief(self, stated_s: float | None, estimate_s: float | None) -> LifetimeBelief:
        if (stated_s, estimate_s) not in self.beliefs:
            belief = self.beliefs[stated_s, estimate_s] = LifetimeBelief(stated_s, estimate_s)
            for use in self.uses:
                belief.observe(use.age_s, use.hit)
        return self.beliefs[stated_s, estimate_s]

    def idle_times(self, stated_s: float | None, kind: IdleKind) -> IdleTimes:
        if stated_s not in self.idle_models:
            by_kind = self.idle_models[stated_s] = fresh_idle_times(stated_s)
            for lesson in self.idle_lessons:
                _teach(by_kind, lesson)
        return self.idle_models[stated_s][kind]


class Knowledge:
    def __init__(self, lessons: Iterable[Lesson] = ()) -> None:
        self.caches: dict[CacheId, CacheKnowledge] = {}
        self._untaught: FIFOCache[CacheId, CacheKnowledge] = FIFOCache(MOST_UNTAUGHT)
        for lesson in lessons:
            self.learn(lesson)

    def of(self, cache: CacheId) -> CacheKnowledge:
        known = self.caches.get(cache) or self._untaught.get(cache)
        return known or self._untaught.setdefault(cache, CacheKnowledge())

    def learn(self, lesson: Lesson) -> None:  # noqa: C901
        if isinstance(lesson, SettingChosen):
            for each in self.caches.values():
                _start_again(each, lesson.what)
            return
        known = self.caches[lesson.cache] = self.of(lesson.cache)
        # The commonest come first, and unpack nothing, since a replay spends time here.
        match lesson:
            case EntryUse():
                known.uses.append(lesson)
                if not lesson.hit:
                    known.missed_at_s.append(lesson.age_s)
                for belief in known.beliefs.values():
                    belief.observe(lesson.age_s, lesson.hit)
            case IdleSpan() | ConversationEnded():
                known.idle_lessons.append(lesson)
                for by_kind in known.idle_models.values():
                    _teach(by_kind, lesson)
            case NetChanged():
                balance, net = known.balances[lesson.payer], lesson.net
                balance.net = balance.net * _BALANCE_MEMORY + net
                balance.variance = balance.variance * _BALANCE_MEMORY**2 - net * lesson.miss_cost
            case MeasuredLifetime(_, lifetime_s):
                known.measured_s = lifetime_s
            case MeasuredRenewal(_, renews):
                known.renews = renews
            case FallbackWorks():
                known.needs_fallback = True
            case BackedOff():
                known.back_offs.add(lesson)
            case SmartCadence():
                known.smart[lesson.payer] = lesson
            case WarmOpening(_, opening, tokens, at_most=True):
                if reads := known.openings.get(opening):
                    known.openings[opening] = [min(read, tokens) for read in reads]
            case WarmOpening(_, opening, tokens):
                reads = [*known.openings.get(opening, ()), tokens]
                known.openings[opening] = reads[-_READS_OF_AN_OPENING:]
            case ProbeBilled():
                known.probe_billed = lesson
            case RoutePaused(_, why, _, payer):
                known.balances[payer] = Balance(paused=lesson if why else None)


def _teach(by_kind: dict[IdleKind, IdleTimes], lesson: IdleSpan | ConversationEnded) -> None:
    if isinstance(lesson, IdleSpan):
        by_kind[lesson.kind].observe(lesson.start_s, lesson.end_s, lesson.tokens, lesson.reused)
    else:
        for idle_times in by_kind.values():
            idle_times.observe_leaving(lesson.promptly)


def _start_again(known: CacheKnowledge, chosen: str) -> None:
    if chosen == "interval":
        known.back_offs.clear()
    elif chosen == "smart":
        known.smart = {payer: replace(old, parked=False) for payer, old in known.smart.items()}
