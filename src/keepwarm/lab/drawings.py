"""The report's charts. Warm means a hit and cold a miss, in all of them."""

from functools import partial

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from keepwarm.durations import format_duration
from keepwarm.lab.experiments.base import by_sample, fresh_read, survived
from keepwarm.lab.experiments.control import CASES
from keepwarm.lab.result import Result
from keepwarm.lab.score import Score
from keepwarm.pages.charts import COLD, INK, MUTED, OTHER, RULE, WARM, chart

_ROUND_AGES = (0.01, 0.03, 0.1, 0.3, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1200, 1800, 3600)
_ROUND_HOURS = (2, 4, 8, 12, 24)


def drawn(result: Result, captions: tuple[str, ...]) -> list[Markup]:
    drawings = {"control": (_tokens, _times), "lifetime": (_survival,), "renewal": (_timeline,)}
    height = 2.6 if result.run.protocol.experiment == "control" else 3.8
    return [
        chart(caption, partial(draw, result), height=height)
        for draw, caption in zip(drawings[result.run.protocol.experiment], captions, strict=True)
    ]


def _tokens(result: Result, axes: Axes) -> None:
    places = _places(result.scores, axes)
    width = 0.7 / len(by_sample(result.scores))
    cached = [call.cached_tokens or 0 for call in result.scores]
    axes.bar(places, cached, width * 0.9, color=WARM, label="cached")
    for colour, label, known in ((COLD, "not cached", True), (MUTED, "unknown", False)):
        rest = [
            (call.prompt_tokens or 0) - read if (call.cached_tokens is not None) == known else 0
            for call, read in zip(result.scores, cached, strict=True)
        ]
        if any(rest):
            axes.bar(places, rest, width * 0.9, bottom=cached, color=colour, label=label)
    axes.set_ylabel("tokens")


def _times(result: Result, axes: Axes) -> None:
    placed = zip(_places(result.scores, axes), result.scores, strict=True)
    answered = [(place, call) for place, call in placed if call.outcome != "failed"]
    places = [place for place, _ in answered]
    first = [call.first_event_ms or 0 for _, call in answered]
    wall = [call.wall_ms for _, call in answered]
    axes.vlines(places, first, wall, color=MUTED, linewidth=1)
    axes.plot(places, first, "o", color=OTHER, label="first event", clip_on=False)
    axes.plot(places, wall, "_", color=INK, markersize=10, label="wall time")
    axes.set_ylim(0, max(wall) * 1.1)
    axes.set_ylabel("ms")


def _places(scores: list[Score], axes: Axes) -> list[float]:
    """The calls of each case stand together, in the order of their rounds."""
    rounds = len(by_sample(scores))
    axes.set_xticks(range(len(CASES)), list(CASES))
    axes.set_xlim(-0.5, len(CASES) - 0.5)
    spots = (divmod(index, len(CASES)) for index in range(len(scores)))
    return [case + 0.7 * ((turn + 0.5) / rounds - 0.5) for turn, case in spots]


def _survival(result: Result, axes: Axes) -> None:
    figures = result.analysis.figures
    ages, chance, low, high = (
        [point[name] for point in figures["curve"]]
        for name in ("age_s", "hit_chance", "low", "high")
    )
    band = f"{figures['confidence']:.0%} interval"
    axes.fill_between(ages, low, high, color=MUTED, alpha=0.25, linewidth=0, label=band)
    axes.plot(ages, chance, color=INK, label="chance to hit")
    for hit, level, colour, label in ((True, 1.06, WARM, "hit"), (False, -0.06, COLD, "miss")):
        read = [sample["age_s"] for sample in figures["samples"] if sample["hit"] == hit]
        axes.plot(read, [level] * len(read), "o", color=colour, alpha=0.7, label=label)
    axes.set_xscale("log")
    left, right = ages[0] / 1.1, ages[-1] * 1.1
    round_ages = (*_ROUND_AGES, *(3600 * hours for hours in _ROUND_HOURS))
    ticks = [age for age in round_ages if left <= age <= right] or [ages[0]]
    axes.set_xticks(ticks, [format_duration(age) for age in ticks])
    axes.minorticks_off()
    axes.set_xlim(left, right)
    axes.set_xlabel("age, on a logarithmic scale")
    axes.set_ylim(-0.12, 1.12)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _timeline(result: Result, axes: Axes) -> None:
    fresh = fresh_read(result.scores)
    samples = [item for item in by_sample(result.scores).items() if "probed" in item[0]]
    samples.sort(key=lambda item: item[0].startswith("unprobed"))
    points: dict[str, list[tuple[float, int]]] = {"write": [], "hit": [], "miss": [], "failed": []}
    for row, (_, calls) in enumerate(samples):
        axes.hlines(row, 0, calls[-1].started_s - calls[0].started_s, color=RULE, zorder=1)
        for call in calls:
            kind = {True: "hit", False: "miss", None: "failed"}[survived(call, fresh)]
            kind = "write" if call.role == "write" and kind != "failed" else kind
            points[kind].append((call.started_s - calls[0].started_s, row))
    looks = {"write": (MUTED, "s"), "hit": (WARM, "o"), "miss": (COLD, "X"), "failed": (INK, "d")}
    for kind, (colour, shape) in looks.items():
        if points[kind]:
            axes.plot(*zip(*points[kind], strict=True), shape, color=colour, label=kind)
    lifetime = result.analysis.figures["lifetime_s"]
    axes.axvline(lifetime, color=MUTED, linestyle="--", linewidth=1, label="the given lifetime")

    probed = sum(name.startswith("probed") for name, _ in samples)
    axes.set_yticks([(probed - 1) / 2, (probed + len(samples) - 1) / 2], ["probed", "unprobed"])
    axes.invert_yaxis()
    axes.grid(visible=False, axis="y")
    ticks = [half * lifetime / 2 for half in range(5)]
    axes.set_xticks(ticks, [format_duration(age) for age in ticks])
