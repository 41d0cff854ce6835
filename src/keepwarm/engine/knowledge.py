"""The lessons so far, folded into what is known of each cache."""

from collections import defaultdict, deque
from dataclasses import dataclass, field

from msgspec.structs import replace

from keepwarm.engine.belief import Belief
from keepwarm.engine.events import Target
from keepwarm.engine.lessons import (
    BackedOff,
    CacheId,
    Chose,
    Left,
    Lesson,
    MeasuredLifetime,
    MeasuredRenewal,
    SmartCadence,
    Survival,
    Waited,
)
from keepwarm.engine.pauses import Absence, PauseKind, fresh_absences
from keepwarm.engine.settings import Settings
from keepwarm.engine.state import Hold
from keepwarm.money import Money
from keepwarm.providers.price import Price, with_own_rates

LESSONS_KEPT = 2000
"""Of each kind, for each cache."""
LONGEST_MARGIN_S = 20.0
MOST_UNTAUGHT = 200
"""Caches with no lesson yet. A client can name any number of models."""


@dataclass(slots=True)
class CacheKnowledge:
    survivals: deque[Survival] = field(default_factory=lambda: deque(maxlen=LESSONS_KEPT))
    beliefs: dict[tuple[float | None, float | None], Belief] = field(default_factory=dict)
    """One for each starting point, since two routes to a cache may state different lifetimes."""
    waits: deque[Waited | Left] = field(default_factory=lambda: deque(maxlen=LESSONS_KEPT))
    absences: dict[float | None, dict[PauseKind, Absence]] = field(default_factory=dict)
    measured_s: float | None = None
    renews: bool = True
    back_offs: set[BackedOff] = field(default_factory=set)
    smart: dict[str, SmartCadence] = field(default_factory=dict)
    """By payer, since one client's miss must not stop another's probes."""
    round_trip_s: float = 0.0
    """About the slowest of this process's recent probes."""

    def belief(self, stated_s: float | None, estimate_s: float | None) -> Belief:
        if (stated_s, estimate_s) not in self.beliefs:
            belief = self.beliefs[stated_s, estimate_s] = Belief(stated_s, estimate_s)
            for survival in self.survivals:
                belief.observe(survival.age_s, survival.hit)
        return self.beliefs[stated_s, estimate_s]

    def absence(self, stated_s: float | None, kind: PauseKind) -> Absence:
        if stated_s not in self.absences:
            absences = self.absences[stated_s] = fresh_absences(stated_s)
            for wait in self.waits:
                _teach(absences, wait)
        return self.absences[stated_s][kind]


@dataclass(slots=True)
class Terms:
    """What one request's cache promises and charges, under the settings in force."""

    target: Target
    price: Price | None
    stated_s: float | None
    """The user's lifetime, else the lab's, else the documented one."""
    known: CacheKnowledge

    @property
    def belief(self) -> Belief:
        return self.known.belief(self.stated_s, self.target.estimate_s)

    def absence(self, kind: PauseKind) -> Absence:
        return self.known.absence(self.stated_s, kind)

    def margin_s(self, lifetime_s: float) -> float:
        """How early a probe leaves."""
        usual_s = min(lifetime_s / 10, LONGEST_MARGIN_S)
        return max(usual_s, min(1.5 * self.known.round_trip_s, lifetime_s / 4))

    def premium(self, prompt_tokens: int) -> Money:
        """What one token costs to write again, above reading it."""
        if self.price is None:
            return 0
        price = self.price.at(prompt_tokens)
        is_long = self.target.rules.is_long(self.target.cache.tier)
        return max(0, (price.write_long if is_long else price.write) - price.read)

    def probe_price(self, hold: Hold) -> Money:
        """What a probe costs if it hits. The tokens past the last whole block are never cached."""
        if self.price is None or hold.capture is None:
            return 0
        price, block = self.price.at(hold.tokens), self.target.rules.block
        read = hold.cacheable - (hold.cacheable % block if block else 0)
        output = hold.capture.output_tokens * price.output
        return read * price.read + (hold.tokens - read) * price.input + output


class Knowledge:
    def __init__(self) -> None:
        self.caches: defaultdict[CacheId, CacheKnowledge] = defaultdict(CacheKnowledge)
        self._untaught: dict[CacheId, None] = {}
        self._latest: tuple[Settings, Terms] | None = None

    def terms(self, target: Target, settings: Settings) -> Terms:
        # One event asks several times over.
        if self._latest and self._latest[0] is settings and self._latest[1].target is target:
            return self._latest[1]
        if target.cache not in self.caches:
            self._make_room_for(target.cache)
        known = self.caches[target.cache]
        stated_s = (
            settings.route(target.route).lifetime_s
            or known.measured_s
            or target.rules.lifetimes.get(target.cache.tier)
        )
        price = with_own_rates(target.list_price, settings.prices.get(target.cache.model, {}))
        self._latest = settings, Terms(target, price, stated_s, known)
        return self._latest[1]

    def learn(self, lesson: Lesson) -> None:
        if not isinstance(lesson, Chose):
            self._untaught.pop(lesson.cache, None)
        match lesson:
            case Survival(cache, age_s, hit):
                self.caches[cache].survivals.append(lesson)
                for belief in self.caches[cache].beliefs.values():
                    belief.observe(age_s, hit)
            case Waited(cache) | Left(cache):
                self.caches[cache].waits.append(lesson)
                for absences in self.caches[cache].absences.values():
                    _teach(absences, lesson)
            case MeasuredLifetime(cache, lifetime_s):
                self.caches[cache].measured_s, self._latest = lifetime_s, None
            case MeasuredRenewal(cache, renews):
                self.caches[cache].renews = renews
            case BackedOff(cache):
                self.caches[cache].back_offs.add(lesson)
            case SmartCadence(cache):
                self.caches[cache].smart[lesson.payer] = lesson
            case Chose(what):
                for known in self.caches.values():
                    _start_again(known, what)

    def _make_room_for(self, cache: CacheId) -> None:
        self._untaught[cache] = None
        if len(self._untaught) > MOST_UNTAUGHT:
            oldest = next(iter(self._untaught))
            del self._untaught[oldest], self.caches[oldest]


def _teach(absences: dict[PauseKind, Absence], lesson: Waited | Left) -> None:
    if isinstance(lesson, Waited):
        absences[lesson.kind].observe(lesson.start_s, lesson.end_s, lesson.tokens, lesson.reused)
    else:
        for absence in absences.values():
            absence.observe_leaving(lesson.promptly)


def _start_again(known: CacheKnowledge, chosen: str) -> None:
    if chosen == "interval":
        known.back_offs.clear()
    elif chosen == "smart":
        known.smart = {payer: replace(old, parked=False) for payer, old in known.smart.items()}
