from xml.etree import ElementTree

from keepwarm.pages.charts import WARM, chart

NAME = '<script>"$a_b$"</script>'


def draw(axes):
    axes.bar([NAME], [1], color=WARM, label="cached")


def test_a_chart_takes_the_pages_colours_and_keeps_names_as_text():
    svg = chart(NAME, draw)
    root = ElementTree.fromstring(svg)

    assert root.get("aria-label") == NAME
    assert {NAME, "cached"} <= {text.strip() for text in root.itertext()}
    assert "<script" not in svg
    assert "fill: var(--warm)" in svg
    assert "#00000" not in svg


def test_the_same_data_gives_the_same_bytes():
    assert chart("a", draw) == chart("a", draw)
