"""The bundle's page."""

from keepwarm.lab import plan
from keepwarm.lab.drawings import drawn
from keepwarm.lab.experiments import experiment_for
from keepwarm.lab.result import LabResult
from keepwarm.money import format_usd
from keepwarm.pages import render

_CAPTIONS = {
    "control": (
        "Prompt tokens of each call, by where they came from.",
        "Time to the first event and to the end of each call, under uncontrolled load.",
    ),
    "lifetime": (
        "The chance that a prefix of each age hits, and each read. Age is on a logarithmic scale.",
    ),
    "smoke": (),
    "renewal": ("Each prefix's calls, from the moment that it was written.",),
}


def page(result: LabResult, *, charts: bool) -> str:
    """Without `charts`, the page differs only by its SVG elements."""
    protocol = result.run.protocol
    captions = _CAPTIONS[protocol.experiment] if _has_data(result) else ()
    drawings = [""] * len(captions)
    if charts and captions:
        drawings = [*drawn(result, captions)]
    total = result.total_cost
    return render(
        __package__,
        "report.html",
        result=result,
        protocol=protocol,
        question=experiment_for(protocol.design).question,
        headlines={
            **result.analysis.headlines,
            "Cost": "unknown" if total is None else format_usd(total),
        },
        figures=zip(drawings, captions, strict=True),
        tables=[*result.analysis.tables, result.calls_table(), result.transport_table()],
        facts=plan.describe(protocol),
    )


def _has_data(result: LabResult) -> bool:
    if result.run.protocol.experiment == "lifetime":
        return bool(result.analysis.figures["curve"])
    return any(c.outcome != "failed" and not c.sample.startswith("check-") for c in result.scores)
