"""Does keepwarm's own probe renew an entry?

Each pair is two prefixes, both read at 2.1 lifetimes; one is probed at 0.7 and at 1.4. A probe that
misses writes the entry anew, and the read after it then hits even on a cache that never renews. So
a prefix counts as kept only if both probes and the read hit. A pair whose first probe missed counts
as lost: leaving it out would keep only the long-lived prefixes on the probed side.

Fisher's exact test at 5% gives `yes` or `no`, and anything less clear is `unknown`.
"""

import heapq
from itertools import count, pairwise
from typing import NamedTuple

from keepwarm.durations import format_duration
from keepwarm.lab.experiments.base import (
    CHECKS,
    Analysis,
    Experiment,
    Table,
    by_sample,
    check_caching,
    fresh_read,
    survived,
)
from keepwarm.lab.intervals import CONFIDENCE, at_most_heads, fisher
from keepwarm.lab.protocol import LabStep, Protocol, RenewalDesign
from keepwarm.lab.runner import Runner
from keepwarm.lab.score import Score
from keepwarm.text import counted

_GAP = 0.7
# Each arm's calls, with the number of gaps that come before each.
_ARMS = {
    "probed": (("write", 0), ("probe", 1), ("probe", 1), ("read", 1)),
    "unprobed": (("write", 0), ("read", 3)),
}
CALLS_IN_PAIR = sum(map(len, _ARMS.values()))


class Pair(NamedTuple):
    probed: list[bool | None]
    """Whether each call after the write hit."""
    unprobed: list[bool | None]
    left_out: str | None

    @property
    def kept(self) -> bool:
        return all(self.probed)


class Renewal(Experiment):
    question = "Does keepwarm's probe renew an entry?"

    def __init__(self, design: RenewalDesign) -> None:
        self.lifetime_s, self.pairs = design.lifetime_s, design.pairs
        self.gap_s = _GAP * design.lifetime_s
        self.most_calls = 2 * CHECKS + CALLS_IN_PAIR * design.pairs
        self.waiting = f"about {format_duration(3 * self.gap_s)}"

    def describe(self) -> str:
        return (
            f"a control, then {self.pairs} pairs of prefixes, read after "
            f"{format_duration(3 * self.gap_s)}; one of each is probed every "
            f"{format_duration(self.gap_s)}, for a lifetime of {format_duration(self.lifetime_s)}"
        )

    async def conduct(self, runner: Runner) -> None:
        await check_caching(runner, self.gap_s)
        order = count()
        unwritten = [(f"{arm}-{n}", arm) for n in range(1, self.pairs + 1) for arm in _ARMS][::-1]
        due: list[tuple[float, int, str, str, int]] = []
        while unwritten or due:
            # A probe that is due goes before a write, which can wait.
            if unwritten and not (due and due[0][0] <= runner.now()):
                (sample, arm), at, index = unwritten.pop(), 0.0, 0
            else:
                at, _, sample, arm, index = heapq.heappop(due)
            call = await runner.call(LabStep(sample, _ARMS[arm][index][0]), at)
            if call.outcome != "failed" and index + 1 < len(_ARMS[arm]):
                at = call.started_s + _ARMS[arm][index + 1][1] * self.gap_s
                heapq.heappush(due, (at, next(order), sample, arm, index + 1))

    def analyse(self, protocol: Protocol, scores: list[Score]) -> Analysis:
        samples, fresh = by_sample(scores), fresh_read(scores)
        pairs = [
            self._pair(samples.get(f"probed-{n}", []), samples.get(f"unprobed-{n}", []), fresh)
            for n in range(1, self.pairs + 1)
        ]
        if protocol.format == 1:  # Its bundles are checked as they were worked out.
            pairs = [_as_in_format_1(pair) for pair in pairs]
        valid = [pair for pair in pairs if not pair.left_out]
        kept, lived = sum(pair.kept for pair in valid), sum(all(pair.unprobed) for pair in valid)
        verdict, finding = self._verdict(kept, lived, pairs, protocol.format)
        findings, headlines = [finding], {"Probes renew": verdict}
        if valid:
            headlines["Kept with probes"] = f"{kept} of {len(valid)}"
            headlines["Alive without"] = f"{lived} of {len(valid)}"
            findings.append(
                f"At {format_duration(3 * self.gap_s)}, {kept} of {len(valid)} probed prefixes had "
                f"been kept without a miss, and {lived} of {len(valid)} unprobed ones still hit."
            )
        if len(valid) < len(pairs):
            left_out = counted(len(pairs) - len(valid), "pair")
            findings.append(f"{left_out} could not be counted; the table says why.")
        figures = {
            "verdict": verdict,
            "renews": {"yes": True, "no": False}.get(verdict),
            "lifetime_s": self.lifetime_s,
            "pairs": len(valid),
            "probed_kept": kept,
            "unprobed_alive": lived,
            "p_value": round(fisher(kept, lived, len(valid)), 6),
        }
        limits = [
            "It holds for this route, model and dialect, and for two probes in a row. A provider "
            "may still cap an entry's whole age."
        ]
        return Analysis(figures, headlines, findings, limits, [_table(pairs)])

    def _pair(self, probed: list[Score], unprobed: list[Score], fresh: int | None) -> Pair:
        hits, bare = ([survived(call, fresh) for call in arm[1:]] for arm in (probed, unprobed))
        gaps = [later.started_s - earlier.started_s for earlier, later in pairwise(probed)]
        left_out = None
        if any(call.outcome in ("failed", "unknown") for call in probed + unprobed):
            left_out = "a call failed or had no cache field"
        elif len(probed + unprobed) < CALLS_IN_PAIR:
            left_out = "unfinished"
        elif max(gaps) > self.lifetime_s:
            left_out = "a call left late"
        return Pair(hits, bare, left_out)

    def _verdict(self, kept: int, lived: int, pairs: list[Pair], format_: int) -> tuple[str, str]:
        valid = sum(not pair.left_out for pair in pairs)
        chance = fisher(kept, lived, valid)
        if chance < 1 - CONFIDENCE:
            return "yes", f"Yes: probes renew this cache (Fisher's exact test, p = {chance:.2g})."
        if 2 * lived > valid:
            why = "entries lived without probes too. Give a longer --lifetime"
        elif kept <= lived and _second_probes_miss([p for p in pairs if not p.left_out], format_):
            return "no", "No: probes hit inside the lifetime, but do not renew the entry."
        elif 2 * sum(pair.probed[:1] == [False] for pair in pairs) > len(pairs):
            why = (
                "most first probes missed. Either the lifetime is shorter than "
                f"{format_duration(self.gap_s)}, or a probe does not reach the request's entry"
            )
        else:
            why = "too few pairs gave a clear result" if valid else "no pair could be tested"
        return "unknown", f"Unknown: {why}."


def _second_probes_miss(pairs: list[Pair], format_: int) -> bool:
    """Where probes renew, both find an entry of the same age, however flaky the cache is."""
    if format_ == 1:
        return at_most_heads(sum(pair.kept for pair in pairs), len(pairs)) < 1 - CONFIDENCE
    first, second = (sum(bool(pair.probed[n]) for pair in pairs) for n in (0, 1))
    return fisher(first, second, len(pairs)) < 1 - CONFIDENCE


def _as_in_format_1(pair: Pair) -> Pair:
    is_counted = pair.left_out or pair.probed[0]
    return pair if is_counted else pair._replace(left_out="the first probe missed")


def _table(pairs: list[Pair]) -> Table:
    words = {True: "hit", False: "miss", None: "?"}
    rows: list[tuple[str, ...]] = [
        (
            str(number),
            ", ".join(words[hit] for hit in pair.probed),
            ", ".join(words[hit] for hit in pair.unprobed),
            f"left out: {pair.left_out}" if pair.left_out else "kept" if pair.kept else "lost",
        )
        for number, pair in enumerate(pairs, 1)
    ]
    columns = ("Pair", "Probe, probe, read", "Unprobed read", "Probed prefix")
    return Table("Pairs", columns, rows, words=(0, 1, 2, 3))
