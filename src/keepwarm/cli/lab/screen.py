"""What the lab prints."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import click
from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table as RichTable
from rich.text import Text

from keepwarm.cli.output import console, print_json
from keepwarm.durations import format_duration
from keepwarm.lab import plan
from keepwarm.lab.experiments import experiment_for
from keepwarm.lab.experiments.base import Table
from keepwarm.lab.protocol import Protocol
from keepwarm.lab.result import LabResult
from keepwarm.lab.runner import Progress
from keepwarm.lab.score import Score
from keepwarm.lab.verify import Verification
from keepwarm.money import format_usd
from keepwarm.text import counted, printable

_LONG_WAIT_S = 10
_MOST_PROBLEMS = 20


class LiveProgress(Progress):
    """A line on stderr for each call, and on a terminal a countdown to the next."""

    def __init__(self, protocol: Protocol) -> None:
        self._protocol = protocol
        self._most = experiment_for(protocol.design).most_calls
        self._written_at: dict[str, float] = {}
        self._spent = 0
        self._next_at = 0.0
        self._console = console(stderr=True)
        self._live = Live(self, console=self._console, transient=True, refresh_per_second=2)

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._live.stop()

    def __rich__(self) -> Text:
        left = round(self._next_at - time.monotonic())
        doing = f"Next call in {format_duration(left)}" if left > 0 else "Calling"
        spent = f"; {format_usd(self._spent)} so far" if self._protocol.price else ""
        return Text(f"{doing}{spent}. Ctrl-C stops, and keeps what there is.", style="dim")

    def waiting(self, seconds: float) -> None:
        self._next_at = time.monotonic() + seconds
        if seconds >= _LONG_WAIT_S and not self._console.is_terminal:
            self._say(f"         next call in {format_duration(seconds)}")

    def called(self, score: Score) -> None:
        self._spent += score.charged
        age = score.started_s - self._written_at.setdefault(score.sample, score.started_s)
        at = f" at {format_duration(age)}" if score.role in ("read", "probe") else ""
        outcome = f"failed: {score.error}" if score.error else score.outcome
        self._say(f"{score.number:>3}/{self._most:<4} {score.sample} {score.role}{at}: {outcome}")

    def _say(self, line: str) -> None:
        if not self._protocol.simulated:  # That takes no time.
            with suppress(OSError):  # A closed terminal must not cost the evidence.
                self._console.print(line, soft_wrap=True)


def show_plan(protocol: Protocol, out: Path | None, *, stderr: bool) -> None:
    facts = plan.describe(protocol)
    facts["Bundle"] = str(out) if out else "none; --out BUNDLE.zip keeps the evidence"
    click.secho(experiment_for(protocol.design).question, bold=True, err=stderr)
    for label, value in facts.items():
        click.echo(f"  {label:<17}{printable(value, 1000)}", err=stderr)
    click.echo(err=stderr)


def show_result(result: LabResult, notes: list[str]) -> None:
    screen = console()
    tables = result.analysis.tables
    if result.run.protocol.experiment == "control" and not tables:
        tables = [result.calls_table(), result.transport_table()]
    for table in tables:
        _show_table(table, screen)
    _show_findings(result)
    for note in notes:
        click.echo(printable(note, 1000))


def show_verification(verification: Verification, as_json: bool) -> None:
    result, problems = verification.result, verification.problems
    if as_json:
        found = {"ok": not problems, "problems": problems, "files": verification.files}
        print_json({**found, "result": result and result.as_json()})
    elif result is None:
        click.echo("The bundle does not verify:", err=True)
        for problem in problems[:_MOST_PROBLEMS]:
            click.echo(f"  {problem}", err=True)
        if len(problems) > _MOST_PROBLEMS:
            click.echo(f"  and {len(problems) - _MOST_PROBLEMS} more; --json lists all", err=True)
    else:
        protocol = result.run.protocol
        click.echo(
            f"Verified: {counted(verification.files - 1, 'file')} match the manifest, and every "
            f"figure follows from the records of {counted(len(result.scores), 'call')}."
        )
        if not verification.wording_checked:
            click.echo(
                f"keepwarm {printable(protocol.keepwarm, 40)} wrote it, so report.html and "
                "check.py were checked only by their hashes."
            )
        click.echo(printable(f"{protocol.experiment}: {protocol.model} at {protocol.place}", 500))
        _show_findings(result)


def _show_findings(result: LabResult) -> None:
    click.echo()
    for notice in result.notices:
        click.secho(printable(notice, 1000), bold=True)
    for finding in result.findings:
        click.echo(f"- {printable(finding, 1000)}")
    for limit in result.analysis.limits:
        click.secho(f"- {limit}", dim=True)


def _show_table(table: Table, screen: Console) -> None:
    if not table.rows:
        return
    shown = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    for index, column in enumerate(table.columns):
        shown.add_column(
            column, justify="left" if index in table.words else "right", overflow="fold"
        )
    for row in table.rows:
        shown.add_row(*row)
    screen.print()
    screen.print(table.title, style="bold")
    screen.print(shown)
    if table.note:
        screen.print(table.note, style="dim")
