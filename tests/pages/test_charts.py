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
    assert [path.get("fill") for path in root.find("svg").iter("path")] == ["var(--warm)", "none"]
    assert "#" not in svg


def test_a_wide_chart_is_drawn_again_for_a_phone_with_its_labels_clear_of_each_other():
    chart = Chart(Axis(0, 6, {n + 0.5: f"long name {n}" for n in range(6)}), Axis(0, 1, {1: "1"}))
    chart.dots([(1, 1)], "warm", "hit")
    wide, narrow = ElementTree.fromstring(chart.svg("", 800, 200)).iter("svg")

    def heights(svg):
        return [float(label.get("y")) for label in svg.iter("text") if "name" in label.text]

    assert len(set(heights(wide))) == 1
    first, second, *_ = heights(narrow)
    assert heights(narrow) == [first, second] * 3
    assert (second - first, narrow.get("viewBox")) == (14, "0 0 335 214")


@pytest.mark.parametrize(
    ("low", "high", "ticks"),
    [(0, 0, [0, 1]), (0, 937, [0, 200, 400, 600, 800, 1000]), (-30, 170, [0, 50, 100, 150, 200])],
)
def test_an_axis_has_round_ticks_and_covers_its_data(low, high, ticks):
    axis = round_axis(low, high, str)
    assert (axis.low, axis.high, list(axis.ticks)) == (low, ticks[-1], ticks)
