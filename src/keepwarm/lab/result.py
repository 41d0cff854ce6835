"""All that a run shows, ready for the terminal, `--json` and the bundle alike."""

from collections.abc import Iterator
from dataclasses import dataclass

from keepwarm.lab.experiments import experiment_for
from keepwarm.lab.experiments.base import Analysis, Table
from keepwarm.lab.record import Run
from keepwarm.lab.score import Score, scores_of
from keepwarm.money import Money, format_usd, to_usd
from keepwarm.providers.bills import TokenCosts
from keepwarm.text import counted
from keepwarm.wire.document import Json

SIMULATED = "Simulated: these figures describe keepwarm's simulator, and no real provider."


@dataclass(frozen=True)
class LabResult:
    run: Run
    scores: list[Score]
    analysis: Analysis

    @classmethod
    def of(cls, run: Run) -> "LabResult":
        scores = scores_of(run)
        return cls(run, scores, experiment_for(run.protocol.design).analyse(run.protocol, scores))

    @property
    def total_cost(self) -> Money | None:
        return sum(call.cost or 0 for call in self.scores) if self.run.protocol.price else None

    @property
    def failed(self) -> list[Score]:
        return [call for call in self.scores if call.outcome == "failed"]

    @property
    def notices(self) -> list[str]:
        """What a reader must know before any figure."""
        notices = [SIMULATED] if self.run.simulated else []
        return [*notices, f"Incomplete: {self.run.stopped}."] if self.run.stopped else notices

    @property
    def findings(self) -> list[str]:
        return [*self.analysis.findings, *self._call_findings(), self._cost_finding()]

    def as_json(self) -> Json:
        protocol, total = self.run.protocol, self.total_cost
        return {
            "format": protocol.format,
            "experiment": protocol.experiment,
            "simulated": self.run.simulated,
            "complete": self.run.stopped is None,
            "stopped": self.run.stopped,
            "protocol_sha256": protocol.sha256,
            "url": protocol.url,
            "dialect": protocol.dialect,
            "model": protocol.model,
            "prompt_cache_key": protocol.prompt_cache_key,
            **self.analysis.figures,
            "failed_calls": len(self.failed),
            "total_cost_usd": None if total is None else to_usd(total),
            "findings": self.findings,
            "limits": self.analysis.limits,
            "calls": [call.as_json() for call in self.scores],
        }

    def calls_table(self) -> Table:
        columns = ("#", "Call", "Cache", "Prompt", "Cached", "Output", "Reasoning", "Cost", "Exact")
        rows: list[tuple[str, ...]] = [
            (
                str(call.number),
                self._name(call),
                call.outcome,
                _count(call.prompt_tokens),
                _count(call.cached_tokens),
                _count(call.completion_tokens),
                _count(call.reasoning_tokens),
                "?" if call.cost is None else format_usd(call.cost, exact=True),
                "-" if call.outcome == "failed" else "yes" if call.exact_answer else "no",
            )
            for call in self.scores
        ]
        if self.run.protocol.experiment != "control":  # Only the control leaves room to answer.
            return Table("Calls", columns[:-1], [row[:-1] for row in rows], words=(1, 2))
        note = "Exact says whether the reply was the very text that the prompt asks for."
        return Table("Calls", columns, rows, words=(1, 2, 8), note=note)

    def transport_table(self) -> Table:
        columns = ("#", "Status", "Events", "Whole", "Garbled", "Finish")
        rows: list[tuple[str, ...]] = [
            (
                str(call.number),
                str(call.status or "none"),
                str(call.events),
                "no" if call.outcome == "failed" else "yes",
                str(call.parse_errors),
                call.finish_reason or "none",
                *map(_time, (call.first_event_ms, call.first_answer_ms, call.wall_ms)),
            )
            for call in self.scores
        ]
        times = ("First event", "First answer", "Wall time")
        note = "Whole says whether a full reply came. Garbled counts events that were not JSON."
        return Table("Transport, with times in ms", columns + times, rows, (3, 5), note)

    def _name(self, call: Score) -> str:
        alone = self.scores[-1].sample == "round-1"
        return call.role if alone else f"{call.sample} {call.role}"

    def _call_findings(self) -> Iterator[str]:
        protocol = self.run.protocol
        errors: dict[str | None, list[str]] = {}
        for call in self.failed:
            errors.setdefault(call.error, []).append(str(call.number))
        for error, numbers in errors.items():
            calls = "Calls" if len(numbers) > 1 else "Call"
            yield f"{calls} {', '.join(numbers)} failed, unretried: {error}"
        others = {call.returned_model or protocol.model for call in self.scores} - {protocol.model}
        if others:
            yield f"{protocol.model} was requested, but {', '.join(sorted(others))} answered."
        if protocol.prompt_cache_key is not None:
            yield "A prompt_cache_key was sent, so this is no test of automatic matching alone."

    def _cost_finding(self) -> str:
        protocol, calls = self.run.protocol, counted(len(self.scores), "call")
        if protocol.price is None:
            return f"The cost of {calls} is unknown: {protocol.model} has no price."
        bills = [call.bill for call in self.scores if call.bill] or [TokenCosts(0, 0, 0, 0)]
        parts = TokenCosts(*map(sum, zip(*bills, strict=True)))
        finding = (
            f"{calls} cost {format_usd(parts.total)}: cached input {format_usd(parts.cached)}, "
            f"uncached input {format_usd(parts.uncached)}, cache writes "
            f"{format_usd(parts.written)}, output {format_usd(parts.output)}. That is computed "
            f"from usage and a price ({protocol.price.source}); it is not an invoice."
        )
        if unseen := sum(call.charged for call in self.scores) - parts.total:
            finding += f" Calls that broke off may have cost up to {format_usd(unseen)} more."
        if any(call.outcome == "unknown" for call in self.scores):
            finding += " Where the usage had no cache field, all input is priced as uncached."
        if protocol.subscription:
            finding += " On a subscription these dollars are notional."
        return finding


def _count(tokens: int | None) -> str:
    return "?" if tokens is None else f"{tokens:,}"


def _time(ms: float | None) -> str:
    return "not observed" if ms is None else f"{ms:,.1f}"
