from xml.etree import ElementTree

import pytest

from keepwarm.pages.charts import Axis, Chart, round_axis

NAME = '<script>"$a_b$"</script>'


def test_a_chart_takes_the_pages_colours_and_keeps_names_as_text():
    chart = Chart(Axis(0, 1, {0.5: NAME}), Axis(0, 2, {2: "top"}))
    chart.bars([(0.5, 0, 1)], 0.5, "warm", "cached")
    chart.bars([(0.5, 1, 1)], 0.5, "cold", "nothing to draw")
    chart.lines([[(0, 0), (1, 1)]], "ink")
    svg = chart.svg(NAME, 400, 200)
    root = ElementTree.fromstring(svg)

    assert root.get("aria-label") == NAME
    assert set(root.itertext()) == {NAME, "cached", "top"}
    assert "<script" not in svg
    assert [path.get("fill") for path in root.iter("path")] == ["var(--warm)", "none"]
    assert "#" not in svg


@pytest.mark.parametrize(
    ("low", "high", "ticks"),
    [(0, 0, [0, 1]), (0, 937, [0, 200, 400, 600, 800, 1000]), (-30, 170, [0, 50, 100, 150, 200])],
)
def test_an_axis_has_round_ticks_and_covers_its_data(low, high, ticks):
    axis = round_axis(low, high, str)
    assert (axis.low, axis.high, list(axis.ticks)) == (low, ticks[-1], ticks)
