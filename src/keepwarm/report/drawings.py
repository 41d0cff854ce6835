"""The page's charts. Warm means a hit and cold a miss, as in the lab's."""

import math
import time
from collections.abc import Sequence
from datetime import date, timedelta
from itertools import accumulate

import leather
from markupsafe import Markup

from keepwarm.durations import format_duration
from keepwarm.engine.calls import Outcome, Role
from keepwarm.money import DOLLAR, Money, format_usd
from keepwarm.report.curves import Curve
from keepwarm.report.plotting import Span, as_svg, colour, evenly, round_steps
from keepwarm.store.period import Group
from keepwarm.store.rows import Row

TONES = {"hit": "warm", "rescue": "good", "miss": "cold", "probe": "other", "other": "muted"}
_FEWEST_BARS, _MOST_BARS = 7, 62
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_CLOCK_STEPS_S = (*(n * _MINUTE for n in (1, 2, 5, 10, 15, 30)), *(n * _HOUR for n in (1, 2, 3, 6)))
_AGES_S = (1, 5, 15, _MINUTE, 5 * _MINUTE, 15 * _MINUTE, _HOUR, 4 * _HOUR, _DAY)
_CURVE_POINTS = 120


def net_over_time(days: Sequence[Group]) -> Markup:
    """`days` are in order, and at least one."""
    first, last = (date.fromisoformat(day.name) for day in (days[0], days[-1]))
    count = max((last - first).days + 1, _FEWEST_BARS)
    width = math.ceil(count / _MOST_BARS)
    first = last - timedelta(days=count - 1)
    nets = {str(first + timedelta(days=n)): 0 for n in range(0, count, width)}
    starts = list(nets)
    for day in days:
        nets[starts[(date.fromisoformat(day.name) - first).days // width]] += day.sums.net
    so_far = list(accumulate(nets.values()))

    chart, each = leather.Chart(), "a day" if width == 1 else f"{width} days"
    chart.set_x_scale(_Days(starts))
    for name, tone, side in ((f"gained in {each}", "good", max), ("lost", "bad", min)):
        bars = [(start, side(net, 0)) for start, net in nets.items()]
        chart.add_columns(bars, name=name, fill_color=colour(tone))
    running = leather.Series(list(zip(starts, so_far, strict=True)), name="net so far")
    chart.add_series(running, _DayLine(colour("ink"), width=1.75))
    form = "%b %d" if count < 365 else "%b %Y"
    x_ticks = {start: date.fromisoformat(start).strftime(form) for start in evenly(starts, 5)}
    label = f"Net over time, ending at {format_usd(so_far[-1], signed=True)}"
    return as_svg(chart, label, x_ticks, _dollar_ticks([*nets.values(), *so_far]))


def timeline(calls: Sequence[Row]) -> Markup:
    """Each call at its time, as high as it cost."""
    start, end = calls[0].at, calls[-1].at
    border = max((end - start) * 0.04, _MINUTE)
    chart = leather.Chart()
    chart.set_x_scale(Span(start - border, end + border))
    for kind, tone in TONES.items():
        if points := [(call.at, call.cost or 0) for call in calls if kind_of(call) == kind]:
            pins = _Pins(colour(tone), radius=2.5 if kind == "probe" or len(calls) > 60 else 4)
            chart.add_series(leather.Series(points, name=kind), pins)
    x_ticks = _clock_ticks(start - border, end + border)
    y_ticks = _dollar_ticks([call.cost or 0 for call in calls])
    return as_svg(chart, "The cost of each request and probe, over time", x_ticks, y_ticks)


def survival(curve: Curve, among: Sequence[Curve]) -> Markup:
    """On the same logarithmic scale as the others."""
    medians_s = [other.belief.median_s for other in among]
    low_s, high_s = min(medians_s) / 6, max(medians_s) * 6
    ages_s = [low_s * (high_s / low_s) ** (n / _CURVE_POINTS) for n in range(1, _CURVE_POINTS)]
    chart = leather.Chart()
    chart.set_x_scale(Span(low_s, high_s, math.log))
    chances = [(age_s, 100 * curve.belief.alive(age_s)) for age_s in ages_s]
    chart.add_line(chances, stroke_color=colour("warm"))
    marks_s: list[float] = [age_s for age_s in _AGES_S if low_s < age_s < high_s]
    x_ticks = {age_s: format_duration(age_s) for age_s in evenly(marks_s or medians_s, 5)}
    y_ticks = {share: f"{share}%" for share in (0, 50, 100)}
    label = f"The chance of a hit, by idle time: {curve.belief.describe()}"
    return as_svg(chart, label, x_ticks, y_ticks, size=(240, 90))


def kind_of(call: Row) -> str:
    if call.role == Role.PROBE:
        return "probe"
    if call.saved or call.unverified:
        return "rescue"
    return call.outcome if call.outcome in (Outcome.HIT, Outcome.MISS) else "other"


class _Days(leather.Ordinal):  # type: ignore[misc]
    def project(self, value: str, start: float, end: float) -> float:
        return round(float(super().project(value, start, end)), 1)

    def project_interval(self, value: str, start: float, end: float) -> tuple[float, float]:
        middle, half = self.project(value, start, end), 0.35 * (end - start) / len(self.ticks())
        return middle - half, middle + half


class _DayLine(leather.Line):  # type: ignore[misc]
    def validate_series(self, series: leather.Series) -> None:
        """leather refuses a line over names, although it draws one well."""


class _Pins(leather.Dots):  # type: ignore[misc]
    """Dots on stalks."""

    def to_svg(
        self, width: float, height: float, x: Span, y: Span, series: leather.Series, palette: object
    ) -> object:
        group = super().to_svg(width, height, x, y, series, palette)
        ends = [end for at in series.data() for end in ((at.x, 0), (at.x, at.y), (None, None))]
        stalks = leather.Line(self._fill_color, width=1)
        group.append(stalks.to_svg(width, height, x, y, leather.Series(ends), palette))
        return group


def _dollar_ticks(amounts: Sequence[Money]) -> dict[int, str]:
    low, high = min(0, *amounts), max(0, *amounts)
    steps = round_steps(low, max(high, low + DOLLAR // 1000))
    is_whole = all(step % DOLLAR == 0 for step in steps)
    ticks = {step: format_usd(step).removesuffix(".00" * is_whole) for step in steps if step >= low}
    return {low: ""} | ticks  # A small loss gets the room that it needs, and not a whole step.


def _clock_ticks(start: float, end: float) -> dict[float, str]:
    days_s = math.ceil((end - start) / 5 / _DAY) * _DAY
    step_s = next((s for s in (*_CLOCK_STEPS_S, _DAY / 2) if s * 6 >= end - start), days_s)
    first = start - (start + time.localtime(start).tm_gmtoff) % step_s + step_s
    form = "%b %d" if step_s >= _DAY else "%a %H:%M" if end - start > _DAY else "%H:%M"
    moments = (first + n * step_s for n in range(int((end - first) // step_s) + 1))
    return {at: time.strftime(form, time.localtime(at)) for at in moments}
