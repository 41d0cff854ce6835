"""The page's charts. Warm means a hit and cold a miss, as in the lab's."""

import math
import time
from collections.abc import Mapping, Sequence
from datetime import date, timedelta
from itertools import accumulate

from markupsafe import Markup

from keepwarm.durations import format_duration
from keepwarm.engine.calls import Outcome, Role
from keepwarm.learning.lifetime import LifetimeBelief
from keepwarm.money import DOLLAR, Money, format_usd
from keepwarm.pages.charts import Axis, Chart, round_axis
from keepwarm.report.session import is_rescue
from keepwarm.store.reading import Group
from keepwarm.store.rows import Row

TONES = {"hit": "warm", "rescue": "good", "miss": "cold", "probe": "other", "other": "muted"}
_SIZE = (460, 230)
_MOST_BARS = 62
_WIDEST_BAR = 0.1
"""As a share of the chart."""
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_CLOCK_STEPS_S = (*(n * _MINUTE for n in (1, 2, 5, 10, 15, 30)), *(n * _HOUR for n in (1, 2, 3, 6)))
_AGES_S: tuple[float, ...] = (1, 5, 15, _MINUTE, 5 * _MINUTE, 15 * _MINUTE, _HOUR, 4 * _HOUR, _DAY)
_CURVE_POINTS = 120


def net_over_time(days: Sequence[Group]) -> Markup:
    """`days` are in order, and at least one."""
    first, last = (date.fromisoformat(day.name) for day in (days[0], days[-1]))
    count = (last - first).days + 1
    width = math.ceil(count / _MOST_BARS)
    nets = [0] * math.ceil(count / width)
    for day in days:
        nets[(date.fromisoformat(day.name) - first).days // width] += day.sums.net
    form = "%b %d" if count < 365 else "%b %Y"
    names = [(first + timedelta(days=bar * width)).strftime(form) for bar in range(len(nets))]
    return _nets(nets, names, "a day" if width == 1 else f"{width} days")


def net_by_hour(nets: Mapping[int, Money]) -> Markup:
    hours = range(min(nets), max(nets) + 1)
    return _nets([nets.get(h, 0) for h in hours], [f"{h:02}:00" for h in hours], "an hour")


def _nets(nets: Sequence[Money], names: Sequence[str], each: str) -> Markup:
    so_far, step = list(accumulate(nets)), math.ceil(len(nets) / 5)
    ticks = {bar + 0.5: names[bar] for bar in range(step // 2, len(nets), step)}
    chart = Chart(Axis(0, len(nets), ticks), _dollar_axis([*nets, *so_far]))
    width = min(0.7, len(nets) * _WIDEST_BAR)
    for name, tone, side in ((f"gained in {each}", "good", max), (f"lost in {each}", "bad", min)):
        chart.bars(
            [(bar + 0.5, 0, side(net, 0)) for bar, net in enumerate(nets)], width, tone, name
        )
    points = [(bar + 0.5, net) for bar, net in enumerate(so_far)]
    chart.lines([points], "ink", "net so far")
    chart.dots(points[-1:], "ink", "", radius=3)
    return chart.svg(f"Net over time, ending at {format_usd(so_far[-1], signed=True)}", *_SIZE)


def timeline(calls: Sequence[Row]) -> Markup:
    """Each call at its time, as high as it cost."""
    border = max((calls[-1].at - calls[0].at) * 0.04, _MINUTE)
    clock = _clock_axis(calls[0].at - border, calls[-1].at + border)
    chart = Chart(clock, _dollar_axis([call.cost or 0 for call in calls]))
    for kind, tone in TONES.items():
        points = [(call.at, call.cost or 0) for call in calls if kind_of(call) == kind]
        chart.lines([[(at, 0), (at, cost)] for at, cost in points], tone, width=1)
        chart.dots(points, tone, kind, radius=2.5 if kind == "probe" or len(calls) > 60 else 4)
    return chart.svg("The cost of each request and probe, over time", *_SIZE)


def survival(belief: LifetimeBelief, among: Sequence[LifetimeBelief]) -> Markup:
    """On the same logarithmic scale as the others."""
    medians_s = [other.median_s for other in among]
    low_s, high_s = min(medians_s) / 6, max(medians_s) * 6
    marks_s = [age_s for age_s in _AGES_S if low_s < age_s < high_s] or medians_s[:1]
    ticks = {age_s: format_duration(age_s) for age_s in marks_s[:: math.ceil(len(marks_s) / 5)]}
    percents = Axis(0, 100, {share: f"{share}%" for share in (0, 50, 100)})
    chart = Chart(Axis(low_s, high_s, ticks, logarithmic=True), percents)
    ages_s = (low_s * (high_s / low_s) ** (n / _CURVE_POINTS) for n in range(1, _CURVE_POINTS))
    chart.lines([[(age_s, 100 * belief.alive(age_s)) for age_s in ages_s]], "warm")
    return chart.svg(f"The chance of a hit, by idle time: {belief.describe()}", 240, 90)


def kind_of(call: Row) -> str:
    if call.role == Role.PROBE:
        return "probe"
    if is_rescue(call):
        return "rescue"
    return call.outcome if call.outcome in (Outcome.HIT, Outcome.MISS) else "other"


def _dollar_axis(amounts: Sequence[Money]) -> Axis:
    low, high = min(0, *amounts), max(0, *amounts)
    no_cents = ".00" if high - low > 2.5 * DOLLAR else ""
    high = max(high, low + DOLLAR // 1000)
    return round_axis(low, high, lambda tick: format_usd(tick, exact=True).removesuffix(no_cents))


def _clock_axis(start: float, end: float) -> Axis:
    days_s = math.ceil((end - start) / 5 / _DAY) * _DAY
    step_s = next((s for s in (*_CLOCK_STEPS_S, _DAY / 2) if s * 6 >= end - start), days_s)
    first = start - (start + time.localtime(start).tm_gmtoff) % step_s + step_s
    form = "%b %d" if step_s >= _DAY else "%a %H:%M" if end - start > _DAY else "%H:%M"
    moments = (first + n * step_s for n in range(int((end - first) // step_s) + 1))
    return Axis(start, end, {at: time.strftime(form, time.localtime(at)) for at in moments})
