"""The bundle's page."""

from keepwarm.lab import plan
from keepwarm.lab.drawings import CHARTS
from keepwarm.lab.experiments import experiment_for
from keepwarm.lab.result import LabResult
from keepwarm.money import format_usd
from keepwarm.pages import render


def page(result: LabResult, *, charts: bool) -> str:
    """Without `charts`, the page differs only by its SVG elements."""
    protocol = result.run.protocol
    wanted = CHARTS.get(protocol.experiment, {}) if _has_data(result) else {}
    height = 220 if len(wanted) > 1 else 330
    figures = [
        (draw(result).svg(caption, 800, height) if charts else "", caption)
        for draw, caption in wanted.items()
    ]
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
        figures=figures,
        tables=[*result.analysis.tables, result.calls_table(), result.transport_table()],
        facts=plan.describe(protocol),
    )


def _has_data(result: LabResult) -> bool:
    if result.run.protocol.experiment == "lifetime":
        return bool(result.analysis.figures["curve"])
    return any(c.outcome != "failed" and not c.sample.startswith("check-") for c in result.scores)
