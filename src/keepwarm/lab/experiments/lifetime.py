"""How long does an unused entry live?

A read renews or rewrites its entry, so each prefix is read back only once. Prefixes are written in
waves and wait side by side. Each read is timed so that a wave's reads split what is still uncertain
into equal parts: the first wave climbs through the whole range, and later ones close in.

A Bayesian model that allows for stray misses turns the reads into a lifetime with a 90% interval.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keepwarm.durations import format_duration
from keepwarm.lab.experiments.base import (
    Analysis,
    Experiment,
    Table,
    by_sample,
    check_caching,
    fresh_read,
    survived,
)
from keepwarm.lab.protocol import LabStep, LifetimeDesign, Protocol
from keepwarm.lab.runner import Runner
from keepwarm.lab.score import Score
from keepwarm.learning.lifetime_grid import CONFIDENCE, LifetimeGrid
from keepwarm.text import counted
from keepwarm.wire.document import Json

_WAVES = (16, 12, 12, 60)  # The most prefixes in each. A wave can take as long as the lifetime.
_PRECISE = 1.09  # The ratio of the interval's ends at which more calls are not worth their time.
_EXPIRED = 0.01
_SAFE_SHARE = 0.95
_FEWEST_READS = 4
_NEAR = 1.2
_USEFUL = 2.0  # The widest such ratio that is still worth giving to the keepalive.


class Sample(NamedTuple):
    name: str
    age_s: float
    hit: bool


class Lifetime(Experiment):
    question = "How long does an unused entry live?"

    def __init__(self, design: LifetimeDesign) -> None:
        self.shortest, self.longest = design.min_age_s, design.max_age_s
        self.most_calls = design.max_calls
        most = format_duration(len(_WAVES) * self.longest)
        self.waiting = f"usually two or three lifetimes, and at most {most}"

    def describe(self) -> str:
        return (
            f"a control, then up to {len(_WAVES)} waves of prefixes, each read back once at an age "
            f"from {format_duration(self.shortest)} to {format_duration(self.longest)}"
        )

    async def conduct(self, runner: Runner) -> None:
        await check_caching(runner, self.shortest)
        survival = LifetimeGrid(self.shortest, self.longest)
        for wave, most in enumerate(_WAVES, 1):
            # A small allowance is still split, since a second wave tells more than a longer first.
            size = min(most, (self.most_calls - len(runner.scores)) // (3 if wave == 1 else 2))
            if size == 0 or self._settled(survival):
                return
            await self._wave(runner, survival, [f"wave-{wave}-{n + 1}" for n in range(size)])

    async def _wave(self, runner: Runner, survival: LifetimeGrid, names: list[str]) -> None:
        unwritten, waiting = deque(names), deque[Score]()
        reached, confirming = 0.0, False
        while unwritten or waiting:
            ahead = survival.unexpired(reached)
            if ahead < _EXPIRED:
                return  # The other prefixes have surely expired, and reading them would only cost.
            left = len(unwritten) + len(waiting)
            # A miss may be a stray one, which a second read at the same age settles soonest.
            age = reached if confirming else survival.age_reached_by(ahead * left / (left + 1))
            age = min(max(age, self.shortest), self.longest)
            # Where calls are slow beside the ages, a read that is due goes before the next write.
            if unwritten and not (waiting and waiting[0].started_s + age <= runner.now()):
                written = await runner.call(LabStep(unwritten.popleft(), "write"))
                if written.outcome != "failed":
                    waiting.append(written)
                continue
            written = waiting.popleft()
            read = await runner.call(LabStep(written.sample, "read"), written.started_s + age)
            hit = survived(read, fresh_read(runner.scores))
            if hit is not None:
                survival.observe(read.started_s - written.started_s, hit)
                reached, confirming = age, not hit

    def _settled(self, survival: LifetimeGrid) -> bool:
        _, low, high = survival.lifetime()
        return high <= low * _PRECISE or low >= self.longest or high <= self.shortest

    def analyse(self, protocol: Protocol, scores: list[Score]) -> Analysis:
        samples = sorted(_samples(scores), key=lambda sample: sample.age_s)
        figures: Json = {
            **dict.fromkeys(("lifetime_s", "low_s", "high_s", "safe_s")),
            "confidence": CONFIDENCE,
            "samples": [{"sample": s.name, "age_s": s.age_s, "hit": s.hit} for s in samples],
            "curve": [],
        }
        limits = [
            "It holds for this account, model and prefix size, under the load of this one run.",
            "Ages count from the start of the write to the start of the read.",
        ]
        if len(samples) < _FEWEST_READS:
            finding = f"{counted(len(samples), 'prefix', 'prefixes')} read back: too few to tell."
            return Analysis(figures, {"Lifetime": "unknown"}, [finding], limits)

        survival = LifetimeGrid(self.shortest, self.longest)
        for sample in samples:
            survival.observe(sample.age_s, sample.hit)
        figures |= _bounds(survival, samples) | {"curve": _curve(survival, samples)}
        if figures["safe_s"] and protocol.format > 1:
            figures["safe_s"] = min(figures["safe_s"], figures["low_s"])
        headline, findings = _findings(figures, samples, survival.fades)
        headlines = {"Lifetime": headline}
        if figures["safe_s"]:
            headlines["Safe to wait"] = format_duration(figures["safe_s"])
        limits.append("The intervals assume a chance to hit that only falls with age.")
        return Analysis(figures, headlines, findings, limits, [_table(survival, samples)])


def _samples(scores: list[Score]) -> Iterator[Sample]:
    fresh = fresh_read(scores)
    for name, calls in by_sample(scores).items():
        if name.startswith("wave-") and len(calls) == 2:
            hit = survived(calls[1], fresh)
            if hit is not None:
                yield Sample(name, round(calls[1].started_s - calls[0].started_s, 3), hit)


def _bounds(survival: LifetimeGrid, samples: list[Sample]) -> Json:
    """An end of the interval is given only where a read lies beyond it, or near."""
    middle, low, high = survival.lifetime()
    hits = [sample.age_s for sample in samples if sample.hit]
    youngest, oldest = samples[0].age_s, samples[-1].age_s
    if not hits:
        return {"high_s": round(max(high, youngest), 3)}
    reached = round(min(survival.age_reached_by(_SAFE_SHARE), hits[-1]), 3)
    safe = reached if reached >= youngest else None
    if middle >= oldest or high > oldest * _NEAR:
        return {"low_s": round(min(low, hits[-1]), 3), "safe_s": safe}
    found = {"lifetime_s": round(middle, 3), "low_s": round(low, 3), "high_s": round(high, 3)}
    return {**found, "safe_s": safe if high <= low * _USEFUL else None}


def _curve(survival: LifetimeGrid, samples: list[Sample]) -> list[Json]:
    ages = [sample.age_s for sample in samples]
    spread = np.geomspace(max(ages[0], 0.001), max(ages[-1], 0.001), 24)
    around = {round(float(age), 3) for age in (*spread, *survival.lifetime())}
    points = []
    for age in sorted(age for age in {*ages, *around} if ages[0] <= age <= ages[-1]):
        chance, low, high = (round(value, 3) for value in survival.hit_chance(age))
        points.append({"age_s": age, "hit_chance": chance, "low": low, "high": high})
    return points


def _findings(figures: Json, samples: list[Sample], fades: bool) -> tuple[str, list[str]]:
    middle, low, high, safe = (
        figures[name] and format_duration(figures[name])
        for name in ("lifetime_s", "low_s", "high_s", "safe_s")
    )
    hits = [sample.age_s for sample in samples if sample.hit]
    read = f"{len(hits)} of {len(samples)} prefixes hit when they were read back"
    if not hits:
        advice = f"The lifetime is under {high}. A lower --min-age would find it."
        return f"under {high}", [advice, f"{read}."]
    findings = [f"{read}; the oldest hit was at {format_duration(hits[-1])}."]
    if strays := sum(not sample.hit and sample.age_s < hits[-1] for sample in samples):
        findings.append(f"{counted(strays, 'prefix', 'prefixes')} missed at a younger age.")
    if safe:
        findings.append(
            f"An entry reaches {safe} with a chance of at least 95%, "
            "not counting the random misses that a provider can have at any age."
        )
    if not middle:
        return f"over {low}", [
            f"The lifetime is over {low}; this run did not find its end.",
            *findings,
        ]
    subject = "Entries fade gradually, and half are gone by" if fades else "The lifetime is"
    interval = f"{CONFIDENCE:.0%} interval: {low} to {high}"
    return middle, [f"{subject} about {middle} ({interval}).", *findings]


def _table(survival: LifetimeGrid, samples: list[Sample]) -> Table:
    rows: list[tuple[str, ...]] = []
    for sample in samples:
        chance, low, high = survival.hit_chance(sample.age_s)
        outcome = "hit" if sample.hit else "miss"
        rows.append(
            (format_duration(sample.age_s), outcome, f"{chance:.1%}", f"{low:.1%} to {high:.1%}")
        )
    columns = ("Age", "Read", "Chance to hit", f"{CONFIDENCE:.0%} interval")
    return Table("Survival", columns, rows, words=(1,))
