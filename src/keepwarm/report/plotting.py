"""Small charts as inline SVG, in the page's colours.

They are drawn with leather. matplotlib, which draws the lab's, takes over a second to import.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar
from xml.etree import ElementTree

import leather
from markupsafe import Markup

_T = TypeVar("_T")
_THEME = {
    "background_color": "none",
    "margin": 0.03,
    "legend_color": "var(--ink)",
    "legend_font_size": 12,
    "legend_font_char_height": 12,
    "legend_font_char_width": 6,
    "legend_gap": 6,
    "tick_color": "var(--rule)",
    "zero_color": "var(--muted)",
    "label_color": "var(--muted)",
    "tick_font_size": 12,
    "tick_font_char_height": 12,
    "tick_font_char_width": 7,
}
vars(leather.theme).update(_THEME)


class Span(leather.Scale):  # type: ignore[misc]
    """A scale over exactly this range. leather's own widen it to round numbers."""

    def __init__(self, low: float, high: float, warp: Callable[[float], float] = float) -> None:
        self._low, self._high, self._warp = low, high, warp

    def contains(self, value: float) -> bool:
        return self._low <= value <= self._high

    def project(self, value: float, start: float, end: float) -> float:
        low, high = self._warp(self._low), self._warp(self._high)
        return round(start + (end - start) * (self._warp(value) - low) / (high - low), 1)


def colour(name: str) -> str:
    return f"var(--{name})"


def round_steps(low: int, high: int, most: int = 5) -> list[int]:
    """Multiples of 1, 2 or 5 times a power of ten, from below `low` to above `high`."""
    power = 10 ** int(math.log10(max(1, (high - low) / most)))
    step = next(power * n for n in (1, 2, 5, 10) if power * n * most >= high - low)
    return [n * step for n in range(low // step, -(-high // step) + 1)]


def as_svg(
    chart: leather.Chart,
    label: str,
    x_ticks: Mapping[str, str] | Mapping[float, str],
    y_ticks: Mapping[int, str],
    size: tuple[int, int] = (460, 230),
) -> Markup:
    """`label` describes the chart to those who cannot see it.

    The y-axis spans its ticks, of which a blank one is not drawn.
    """
    chart.set_y_scale(Span(min(y_ticks), max(y_ticks)))
    chart.add_x_axis(list(x_ticks), lambda value, *_: x_ticks[value])
    chart.add_y_axis(
        [value for value, text in y_ticks.items() if text], lambda value, *_: y_ticks[value]
    )
    about = {"class": "plot", "role": "img", "aria-label": label}
    svg = ElementTree.Element("svg", about, viewBox="0 0 {} {}".format(*size))
    svg.append(chart.to_svg_group(*size))
    return Markup(ElementTree.tostring(svg, encoding="unicode"))


def evenly(items: Sequence[_T], most: int) -> Sequence[_T]:
    """A few of them, each from the middle of its share, so that none lies at an edge."""
    step = math.ceil(len(items) / most)
    return items[step // 2 :: step]
