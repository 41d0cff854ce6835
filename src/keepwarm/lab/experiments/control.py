"""Is an identical prefix read from the cache, and does an early change lose it?"""

from collections.abc import Iterator
from fractions import Fraction
from statistics import mean

from keepwarm.lab import intervals
from keepwarm.lab.experiments.base import NOT_TESTED, Analysis, Experiment, Table, by_sample
from keepwarm.lab.prefix import FIXED, MUTATED
from keepwarm.lab.protocol import ControlDesign, LabStep, Protocol
from keepwarm.lab.runner import Runner
from keepwarm.lab.score import Score
from keepwarm.money import format_usd
from keepwarm.text import counted
from keepwarm.wire.document import Json

CASES = {"fixed": FIXED, "identical": FIXED, "mutated": MUTATED, "restored": FIXED}
_EXPECTED = ["miss", "hit", "miss", "hit"]
_KNOWN = ("hit", "partial", "miss")
_CAP_REACHED = ("length", "max_tokens", "max_output_tokens")
_TIMES = {
    "first_event_ms": "first event",
    "first_answer_ms": "first answer",
    "wall_ms": "wall time",
}


class ControlExperiment(Experiment):
    question = "Does the cache reuse an identical prefix?"

    def __init__(self, design: ControlDesign) -> None:
        self.repeat = design.repeat
        self.most_calls = len(CASES) * design.repeat

    def describe(self) -> str:
        times = f"; {self.repeat} times, each with a new salt" if self.repeat > 1 else ""
        return f"fixed, identical, an early five-character mutation, restored{times}"

    async def conduct(self, runner: Runner) -> None:
        for step in self._steps():
            await runner.call(step)

    def allows(self, steps: list[LabStep], *, complete: bool) -> bool:
        return steps == self._steps()[: None if complete else len(steps)]

    def _steps(self) -> list[LabStep]:
        rounds = (f"round-{number + 1}" for number in range(self.repeat))
        return [LabStep(name, role, marker) for name in rounds for role, marker in CASES.items()]

    def analyse(self, protocol: Protocol, scores: list[Score]) -> Analysis:
        rounds = list(by_sample(scores).values())
        first = rounds[0] if rounds else []
        judged = [one for one in rounds if sum(c.outcome in _KNOWN for c in one) == len(CASES)]
        as_expected = [calls for calls in judged if _outcomes(calls) == _EXPECTED]
        saving = _saving_percent(first)
        figures: Json = {
            "pattern": _outcomes(first),
            "rounds": len(judged if protocol.format >= 4 else rounds),
            "rounds_as_expected": len(as_expected),
            "saving_percent": saving,
            "exact_answers": sum(call.exact_answer for call in scores),
        }
        answer, because = _answer(rounds)
        headlines = {"The prefix is reused": answer}
        if saving is not None:
            headlines["A hit cost less by"] = f"{saving:.3f}%"
        findings = [f"{answer.capitalize()}: {because}.", *_cache_findings(first)]
        findings += [*_cost_findings(first), *_reply_findings(scores)]
        limits = [
            "It does not show how long an entry lives, whether another account or region behaves "
            "alike, or what a later change in the prompt would keep."
        ]
        if self.repeat == 1:
            limits.append(
                "One call for each case cannot estimate a hit rate or compare speed: the times are "
                "observations only. --repeat adds intervals."
            )
            return Analysis(figures, headlines, findings, limits)

        rates, latency = _hit_rates(scores), _latency(as_expected)
        figures |= {"hit_rates": rates, "latency": latency}
        findings.append(
            f"Whole rounds: {len(judged)}, of which {len(as_expected)} went miss, hit, miss, hit. "
            "The token counts and costs above are those of the first round."
        )
        findings += _latency_findings(latency)
        limits.append("The rounds shared one network path and one stretch of the provider's load.")
        return Analysis(figures, headlines, findings, limits, [_table(rates)])


def _outcomes(calls: list[Score]) -> list[str]:
    return [call.outcome for call in calls]


def _answer(rounds: list[list[Score]]) -> tuple[str, str]:
    """A repeat tests the cache only where the round's first call was seen to miss."""
    repeats = [call for calls in rounds if calls[0].outcome == "miss" for call in calls[1::2]]
    known = [outcome for outcome in _outcomes(repeats) if outcome in _KNOWN]
    if not known:
        return NOT_TESTED, "no miss was followed by a repeat with a count of cached tokens"
    reused = len(known) - known.count("miss")
    answer = {0: "no", len(known): "yes"}.get(reused, "sometimes")
    return answer, f"the cache was read in {reused} of {counted(len(known), 'repeat')} of a prefix"


def _cache_findings(calls: list[Score]) -> Iterator[str]:
    if not any(call.prompt_tokens for call in calls):
        return
    counts = ("?" if call.cached_tokens is None else f"{call.cached_tokens:,}" for call in calls)
    yield f"Cached tokens were {' → '.join(counts)}: {', '.join(_outcomes(calls))}."
    outcome = {call.role: call.outcome for call in calls}
    if "unknown" in outcome.values():
        yield "Where the usage had no cache field, the outcome is unknown. It is not taken as zero."
    if outcome.get("fixed") in ("hit", "partial"):
        yield "The first call reported cached tokens for a new prefix, so the counts are suspect."
    elif outcome.get("mutated") == "miss" and outcome.get("identical") in ("hit", "partial"):
        yield "An early change of five characters prevented the hit in its one call."
    elif outcome.get("mutated") in ("hit", "partial"):
        yield "The mutated prefix reported cached tokens too, which prefix matching cannot explain."


def _saving_percent(calls: list[Score]) -> float | None:
    if _outcomes(calls[:2]) not in (["miss", "hit"], ["miss", "partial"]):
        return None
    miss, hit = calls[0].cost, calls[1].cost
    return float(round(Fraction(100 * (miss - hit), miss), 3)) if miss and hit is not None else None


def _cost_findings(calls: list[Score]) -> Iterator[str]:
    saving = _saving_percent(calls)
    if saving is not None and calls[0].bill and calls[1].bill:
        miss, hit = calls[0].bill, calls[1].bill
        yield (
            f"The identical call cost {abs(saving):.3f}% {'less' if saving >= 0 else 'more'} than "
            f"the first: {format_usd(hit.total)} against {format_usd(miss.total)}. That includes "
            f"their output, {format_usd(hit.output)} and {format_usd(miss.output)}."
        )


def _reply_findings(scores: list[Score]) -> Iterator[str]:
    if replies := [call for call in scores if call.outcome != "failed"]:
        exact = sum(call.exact_answer for call in replies)
        yield (
            f"The model gave the exact reply that the prompt asks for in {exact} of "
            f"{counted(len(replies), 'answered call')}. That is scored apart from the cache."
        )
    if mute := sum(c.finish_reason in _CAP_REACHED and not c.answer.strip() for c in scores):
        yield f"{counted(mute, 'call')} used up the output cap before any visible answer."


def _hit_rates(scores: list[Score]) -> Json:
    rates = {}
    for role in CASES:
        known = [c for c in scores if c.role == role and c.outcome in _KNOWN]
        if known:
            hits = _outcomes(known).count("hit")
            low, high = (round(end, 3) for end in intervals.share_interval(hits, len(known)))
            rates[role] = {"hits": hits, "calls": len(known), "low": low, "high": high}
    return rates


def _latency(rounds: list[list[Score]]) -> Json:
    """Hits less misses within each round, so that a drift in load cancels out."""
    latency = {}
    for name in _TIMES:
        timed = ([getattr(call, name) for call in calls] for calls in rounds)
        changes = [mean(ms[1::2]) - mean(ms[0::2]) for ms in timed if None not in ms]
        if len(changes) > 1:
            found = intervals.median_interval(changes)
            latency[name] = {
                "rounds": len(changes),
                "median_change": round(found.value, 3),
                "low": round(found.low, 3),
                "high": round(found.high, 3),
                "confidence": round(found.confidence, 4),
            }
    return latency


def _latency_findings(latency: Json) -> Iterator[str]:
    for name, change in latency.items():
        span = "{median_change:+,.1f} ms, from {low:+,.1f} to {high:+,.1f}".format_map(change)
        if change["confidence"] < intervals.CONFIDENCE:
            verdict = "too few rounds for a 95% interval, which takes six"
        elif change["low"] <= 0 <= change["high"]:
            verdict = "no difference shown"
        else:
            verdict = f"hits were {'faster' if change['high'] < 0 else 'slower'}"
        yield f"Latency, {_TIMES[name]}: {verdict} (hits less misses: {span})."


def _table(rates: Json) -> Table:
    rows: list[tuple[str, ...]] = [
        (role, f"{rate['hits']} of {rate['calls']}", f"{rate['low']:.0%} to {rate['high']:.0%}")
        for role, rate in rates.items()
    ]
    return Table("Hit rates", ("Case", "Hits", "95% interval"), rows)
