"""Charts as inline SVG that takes its colours and its font from the page.

leather draws them, because it imports in a tenth of the time that matplotlib takes.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias
from xml.etree import ElementTree

import leather
from markupsafe import Markup

Point: TypeAlias = tuple[float, float]

_PHONE_WIDTH = 335
_CHARACTER_WIDTH, _LINE_HEIGHT = 7, 14

vars(leather.theme).update(
    background_color="none",
    margin=0.02,
    legend_font_char_height=0,  # The legend is the page's own text, which wraps.
    legend_gap=0,
    tick_color="var(--rule)",
    zero_color="var(--muted)",
    label_color="var(--muted)",
    tick_font_size=12,
    tick_font_char_height=12,
    tick_font_char_width=_CHARACTER_WIDTH,
)


class Axis(NamedTuple):
    low: float
    high: float
    ticks: Mapping[float, str]
    logarithmic: bool = False


def round_axis(low: float, high: float, spell: Callable[[int], str]) -> Axis:
    """With a few whole ticks, 1, 2 or 5 times a power of ten apart. It ends on one."""
    rough = max(1, (high - low) / 5)
    power = 10 ** int(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first = math.ceil(low / step)
    ticks = [n * step for n in range(first, max(math.ceil(high / step), first + 1) + 1)]
    return Axis(low, ticks[-1], {tick: spell(tick) for tick in ticks})


class Chart:
    """A `tone` is one of the stylesheet's colours. What has a `name` appears in the legend."""

    def __init__(self, x: Axis, y: Axis) -> None:
        self._legend: dict[str, str] = {}
        self._chart = leather.Chart()
        self._chart.set_x_scale(_Scale(x))
        self._chart.set_y_scale(_Scale(y))
        self._chart.add_x_axis(list(x.ticks), lambda value, *_: x.ticks[value])
        self._chart.add_y_axis(list(y.ticks), lambda value, *_: y.ticks[value])

    def dots(self, points: Sequence[Point], tone: str, name: str, radius: float = 4) -> None:
        self._add(points, _Dots(f"var(--{tone})", radius), tone, name)

    def lines(
        self, lines: Iterable[Sequence[Point]], tone: str, name: str = "", width: float = 1.75
    ) -> None:
        self._add(_joined(lines), _Paths(tone, {"stroke-width": str(width)}), tone, name)

    def areas(self, outlines: Iterable[Sequence[Point]], tone: str, name: str) -> None:
        filled = _Paths(tone, {"stroke": "none", "fill": f"var(--{tone})"})
        self._add(_joined(outlines), filled, tone, name)

    def bars(
        self, bars: Iterable[tuple[float, float, float]], width: float, tone: str, name: str
    ) -> None:
        """Each is given by its middle, its foot and its top."""
        sides = ((x - width / 2, x + width / 2, foot, top) for x, foot, top in bars if foot != top)
        outlines = ([(a, foot), (a, top), (b, top), (b, foot)] for a, b, foot, top in sides)
        self.areas(outlines, tone, name)

    def svg(self, label: str, width: int, height: int) -> Markup:
        """`label` describes the chart to those who cannot see it.

        A wide chart is also drawn at a phone's width, since its text would shrink with it.
        """
        chart = ElementTree.Element("div", {"class": "chart", "role": "img", "aria-label": label})
        for name, tone in self._legend.items():
            key = {"class": "key", "style": f"--tone: var(--{tone})"}
            ElementTree.SubElement(chart, "span", key).text = name
        chart.append(self._drawn(width, height))
        if width > _PHONE_WIDTH:
            chart.append(self._drawn(_PHONE_WIDTH, height))
        return Markup(ElementTree.tostring(chart, encoding="unicode"))

    def _add(self, points: Sequence[object], shape: object, tone: str, name: str) -> None:
        if points:
            self._chart.add_series(leather.Series(points), shape)
            if name:
                self._legend[name] = tone

    def _drawn(self, width: int, height: int) -> ElementTree.Element:
        drawing = self._chart.to_svg_group(width, height)
        lines = _part_labels(drawing.findall(".//g[@class='axis bottom']/g/text"))
        svg = ElementTree.Element("svg", viewBox=f"0 0 {width} {height + lines * _LINE_HEIGHT}")
        svg.append(drawing)
        return svg


def _joined(paths: Iterable[Sequence[Point]]) -> list[object]:
    """leather lifts its pen at a point that has no value."""
    return [point for path in paths for point in (*path, (None, None))]


def _part_labels(labels: list[ElementTree.Element]) -> int:
    """Lower each label until it is clear of its neighbours. Returns how many lines that adds."""
    ends = [-math.inf] * len(labels)
    lowest = 0
    for label in sorted(labels, key=lambda label: float(label.attrib["x"])):
        middle, half = float(label.attrib["x"]), len(label.text or "") * _CHARACTER_WIDTH / 2 + 2
        line = next(line for line, end in enumerate(ends) if end <= middle - half)
        label.set("y", str(float(label.attrib["y"]) + line * _LINE_HEIGHT))
        ends[line], lowest = middle + half, max(lowest, line)
    return lowest


class _Scale(leather.Scale):  # type: ignore[misc]
    """It spans exactly its axis. leather's own scales widen it, and none is logarithmic."""

    def __init__(self, axis: Axis) -> None:
        self._axis = axis

    def contains(self, value: float) -> bool:
        return self._axis.low <= value <= self._axis.high

    def project(self, value: float, start: float, end: float) -> float:
        low, high, _, logarithmic = self._axis
        if logarithmic:
            low, high, value = map(math.log, (low, high, value))
        return round(start + (end - start) * (value - low) / (high - low), 1)


class _NoLegend:
    def legend_to_svg(self, *_: object) -> list[object]:
        return []


class _Dots(_NoLegend, leather.Dots):  # type: ignore[misc]
    pass


class _Paths(_NoLegend, leather.Line):  # type: ignore[misc]
    """Lines that may be filled."""

    def __init__(self, tone: str, attributes: dict[str, str]) -> None:
        super().__init__(f"var(--{tone})")
        self._attributes = attributes

    def to_svg(self, *arguments: Any) -> Any:
        group = super().to_svg(*arguments)
        for path in group:
            path.attrib.update(self._attributes)
        return group
