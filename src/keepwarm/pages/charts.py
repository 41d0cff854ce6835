"""Charts as inline SVG that takes its colours and its font from the page."""

import io
import re
import threading
from collections.abc import Callable

import matplotlib
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Stand-ins to draw with. In the SVG each becomes the stylesheet's variable of the same name.
INK, MUTED, RULE = "#000001", "#000002", "#000003"
WARM, COLD, GOOD, BAD, OTHER = "#000004", "#000005", "#000006", "#000007", "#000008"
_VARIABLES = {
    INK: "ink",
    MUTED: "muted",
    RULE: "rule",
    WARM: "warm",
    COLD: "cold",
    GOOD: "good",
    BAD: "bad",
    OTHER: "other",
}
_STAND_IN = re.compile(rf"(?<=fill: |roke: )({'|'.join(_VARIABLES)})")
_drawing = threading.Lock()  # matplotlib's settings are global.


def chart(label: str, draw: Callable[[Axes], object], *, height: float = 2.8) -> Markup:
    """What `draw` puts on the axes. `label` describes it to those who cannot see it.

    Whatever is drawn with a `label=` appears in a legend above the axes. `height` is in inches.
    """
    svg = io.StringIO()
    with _drawing, matplotlib.rc_context():
        _set_style(label)
        figure = Figure(figsize=(8.6, height), layout="constrained")
        axes = figure.subplots()
        draw(axes)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=5, frameon=False)
        unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(svg, format="svg", transparent=True, metadata=unsigned)
    drawing = svg.getvalue().partition("<svg")[2]
    drawing = _STAND_IN.sub(lambda colour: f"var(--{_VARIABLES[colour[0]]})", drawing)
    return Markup('<svg class="chart" role="img" aria-label="{}"').format(label) + Markup(drawing)


def _set_style(salt: str) -> None:
    matplotlib.rcdefaults()  # The user's own matplotlibrc has no say in a page.
    matplotlib.rc("svg", fonttype="none", hashsalt=salt)
    # A name with two dollar signs in it is not a formula.
    matplotlib.rc("text", color=INK, parse_math=False)
    matplotlib.rc("font", size=9.5)
    matplotlib.rc("axes", edgecolor=RULE, labelcolor=MUTED, axisbelow=True, grid=True)
    matplotlib.rc("axes.grid", axis="y")
    matplotlib.rc("axes.spines", top=False, right=False, left=False)
    matplotlib.rc("grid", color=RULE, linewidth=0.8)
    matplotlib.rc("xtick", color=RULE, labelcolor=MUTED)
    matplotlib.rc("ytick", color=RULE, labelcolor=MUTED)
