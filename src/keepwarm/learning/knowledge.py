"""The lessons so far, folded into what is known of each cache."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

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
    SettingChosen,
    SmartCadence,
)
from keepwarm.learning.lifetime import LifetimeBelief

LESSONS_KEPT = 2000
"""Of each kind, for each cache."""
MOST_UNTAUGHT = 200
"""Caches with no lesson yet. A client can name any number of models."""


class KnownLifetime(NamedTuple):
    seconds: float
    origin: Literal["stated", "measured", "documented"]


@dataclass(slots=True)
class CacheKnowledge:
    uses: deque[EntryUse] = field(default_factory=lambda: deque(maxlen=LESSONS_KEPT))
    beliefs: dict[tuple[float | None, float | None], LifetimeBelief] = field(default_factory=dict)
    """One for each starting point, since two routes to a cache may state different lifetimes."""
    waits: deque[IdleSpan | ConversationEnded] = field(
        default_factory=lambda: deque(maxlen=LESSONS_KEPT)
    )
    habits: dict[float | None, dict[IdleKind, IdleTimes]] = field(default_factory=dict)
    measured_s: float | None = None
    renews: bool = True
    needs_fallback: bool = False
    back_offs: set[BackedOff] = field(default_factory=set)
    smart: dict[str, SmartCadence] = field(default_factory=dict)
    """By payer, since one client's miss must not stop another's probes."""
    round_trip_s: float = 0.0
    """About the slowest of this process's recent probes."""

    def lifetime(self, stated_s: float | None, documented_s: float | None) -> KnownLifetime | None:
        """Which lifetime wins: the user's, else the lab's, else the provider's.

        With none of them, there is only what `belief` has learned.
        """
        if stated_s:
            return KnownLifetime(stated_s, "stated")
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
        if stated_s not in self.habits:
            by_kind = self.habits[stated_s] = fresh_idle_times(stated_s)
            for wait in self.waits:
                _teach(by_kind, wait)
        return self.habits[stated_s][kind]


class Knowledge:
    def __init__(self, lessons: Iterable[Lesson] = ()) -> None:
        self.caches: defaultdict[CacheId, CacheKnowledge] = defaultdict(CacheKnowledge)
        self._untaught: dict[CacheId, None] = {}
        for lesson in lessons:
            self.learn(lesson)

    def of(self, cache: CacheId) -> CacheKnowledge:
        if cache not in self.caches:
            self._make_room_for(cache)
        return self.caches[cache]

    def learn(self, lesson: Lesson) -> None:  # noqa: C901
        if not isinstance(lesson, SettingChosen):
            self._untaught.pop(lesson.cache, None)
        match lesson:
            case EntryUse(cache, age_s, hit):
                self.caches[cache].uses.append(lesson)
                for belief in self.caches[cache].beliefs.values():
                    belief.observe(age_s, hit)
            case IdleSpan(cache) | ConversationEnded(cache):
                self.caches[cache].waits.append(lesson)
                for by_kind in self.caches[cache].habits.values():
                    _teach(by_kind, lesson)
            case MeasuredLifetime(cache, lifetime_s):
                self.caches[cache].measured_s = lifetime_s
            case MeasuredRenewal(cache, renews):
                self.caches[cache].renews = renews
            case FallbackWorks(cache):
                self.caches[cache].needs_fallback = True
            case BackedOff(cache):
                self.caches[cache].back_offs.add(lesson)
            case SmartCadence(cache):
                self.caches[cache].smart[lesson.payer] = lesson
            case SettingChosen(what):
                for known in self.caches.values():
                    _start_again(known, what)

    def _make_room_for(self, cache: CacheId) -> None:
        self._untaught[cache] = None
        if len(self._untaught) > MOST_UNTAUGHT:
            oldest = next(iter(self._untaught))
            del self._untaught[oldest], self.caches[oldest]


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
