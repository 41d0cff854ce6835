"""The report's charts. Warm means a hit and cold a miss, in all of them."""

from keepwarm.durations import format_duration
from keepwarm.lab.experiments.base import by_sample, fresh_read, survived
from keepwarm.lab.experiments.control import CASES
from keepwarm.lab.result import LabResult
from keepwarm.lab.score import Score
from keepwarm.pages.charts import Axis, Chart, Point, round_axis

_ROUND_AGES = (0.01, 0.03, 0.1, 0.3, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1200, 1800, 3600)
_ROUND_HOURS = (2, 4, 8, 12, 24)
_TONES = {"write": "muted", "hit": "warm", "miss": "cold", "failed": "bad"}


def _tokens(result: LabResult) -> Chart:
    cases, placed = _by_case(result.scores)
    most = max(call.prompt_tokens or 0 for call in result.scores)
    chart = Chart(cases, round_axis(0, most, "{:,}".format))
    width = 0.63 / len(by_sample(result.scores))
    chart.bars([(x, 0, call.cached_tokens or 0) for x, call in placed], width, "warm", "cached")
    for tone, name, known in (("cold", "not cached", True), ("muted", "unknown", False)):
        rest = [
            (x, call.cached_tokens or 0, call.prompt_tokens or 0)
            for x, call in placed
            if (call.cached_tokens is not None) == known
        ]
        chart.bars(rest, width, tone, name)
    # A chart of fewer than two layers would have no legend.
    chart.lines([[(cases.low, 0), (cases.high, 0)]], "muted", width=1)
    return chart


def _times(result: LabResult) -> Chart:
    cases, placed = _by_case(result.scores)
    answered = [(x, call) for x, call in placed if call.outcome != "failed"]
    first = [(x, call.first_event_ms or 0) for x, call in answered]
    wall = [(x, call.wall_ms) for x, call in answered]
    chart = Chart(cases, round_axis(0, max(ms for _, ms in wall), "{:,} ms".format))
    chart.lines(zip(first, wall, strict=True), "muted", width=1)
    chart.dots(first, "other", "first event", radius=5)
    chart.dots(wall, "ink", "wall time", radius=3)
    return chart


def _by_case(scores: list[Score]) -> tuple[Axis, list[tuple[float, Score]]]:
    """The calls of each case stand together, in the order of their rounds."""
    rounds = len(by_sample(scores))
    spots = (divmod(index, len(CASES)) for index in range(len(scores)))
    places = (case + 0.15 + 0.7 * (turn + 0.5) / rounds for turn, case in spots)
    axis = Axis(0, len(CASES), {number + 0.5: case for number, case in enumerate(CASES)})
    return axis, list(zip(places, scores, strict=True))


def _survival(result: LabResult) -> Chart:
    figures = result.analysis.figures
    chance, low, high = (
        [(point["age_s"], point[name]) for point in figures["curve"]]
        for name in ("hit_chance", "low", "high")
    )
    ages = [point["age_s"] for point in (*figures["curve"], *figures["samples"])]
    left, right = min(ages) / 1.1, max(ages) * 1.1
    round_ages = (*_ROUND_AGES, *(3600 * hours for hours in _ROUND_HOURS))
    ticks = [age for age in round_ages if left <= age <= right] or ages[:1]
    chart = Chart(
        Axis(left, right, {age: format_duration(age) for age in ticks}, logarithmic=True),
        Axis(-0.1, 1.1, {quarter / 4: f"{quarter / 4:.0%}" for quarter in range(5)}),
    )
    chart.areas([low + high[::-1]], "rule", f"{figures['confidence']:.0%} interval")
    chart.lines([chance], "ink", "chance to hit")
    for hit, level, tone, name in ((True, 1.06, "warm", "hit"), (False, -0.06, "cold", "miss")):
        reads = [(sample["age_s"], level) for sample in figures["samples"] if sample["hit"] == hit]
        chart.dots(reads, tone, name)
    return chart


def _timeline(result: LabResult) -> Chart:
    """One row for each prefix, the probed ones on top."""
    fresh, lifetime = fresh_read(result.scores), result.analysis.figures["lifetime_s"]
    samples = [item for item in by_sample(result.scores).items() if "probed" in item[0]]
    samples.sort(key=lambda item: item[0].startswith("unprobed"))
    points: dict[str, list[Point]] = {kind: [] for kind in _TONES}
    rows = []
    for row, (_, calls) in enumerate(samples, 1):
        rows.append([(0, -row), (calls[-1].started_s - calls[0].started_s, -row)])
        for call in calls:
            kind = {True: "hit", False: "miss", None: "failed"}[survived(call, fresh)]
            kind = "write" if call.role == "write" and kind != "failed" else kind
            points[kind].append((call.started_s - calls[0].started_s, -row))

    end = max(2 * lifetime, *(line[-1][0] for line in rows))
    ages = {half * lifetime / 2: format_duration(half * lifetime / 2) for half in range(5)}
    probed, last = sum(name.startswith("probed") for name, _ in samples), len(samples) + 1
    groups = {-(probed + 1) / 2: "probed", -(probed + last) / 2: "unprobed"}
    chart = Chart(Axis(-0.02 * end, 1.02 * end, ages), Axis(-last, 0, groups))
    chart.lines(rows, "rule")
    chart.lines([[(lifetime, 0), (lifetime, -last)]], "other", "the given lifetime", width=1)
    for kind, tone in _TONES.items():
        chart.dots(points[kind], tone, kind)
    return chart


CHARTS = {
    "control": {
        _tokens: "Prompt tokens of each call, by where they came from.",
        _times: "Time to the first event and to the end of each call, under uncontrolled load.",
    },
    "lifetime": {_survival: "The chance of a hit by age, on a logarithmic scale, and each read."},
    "renewal": {_timeline: "Each prefix's calls, from the moment that it was written."},
}
"""For each experiment, what draws its charts, and their captions."""
