"""`keepwarm report`: where the money went."""

import sys
import time
from pathlib import Path
from typing import get_args

import click

from keepwarm.cli.output import console, json_option, print_json, warn
from keepwarm.control.registry import is_running, lasting_warnings
from keepwarm.errors import UsageError
from keepwarm.report import data
from keepwarm.report.figures import By, Report, breakdown, parse_moment
from keepwarm.report.running import Lookout
from keepwarm.store import files
from keepwarm.store.reading import read_ledger


def when(text: str) -> float:
    """The type of an option that is typed as `7d` or `2026-12-01`, and passed on as a Unix time."""
    return parse_moment(text, time.time())


@click.command()
@click.option(
    "--by",
    type=click.Choice(get_args(By)),
    help="One row each.  [default: day; a page has every table]",
)
@click.option(
    "--since", type=when, help="A duration (7d), a date (2026-12-01), today or yesterday."
)
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print the rows as CSV.")
@click.option(
    "--html",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Write one self-contained page to FILE.",
)
def report(
    by: By | None, since: float | None, as_json: bool, as_csv: bool, html: Path | None
) -> None:
    """Total the ledger: hit rate, bill, what probes spent and saved, and why requests missed.

    Dollars are estimates from dated prices, not an invoice.
    """
    if as_json + as_csv + (html is not None and str(html) == "-") > 1:
        raise UsageError("only one of --json, --csv and --html - can be printed")
    warm = frozenset() if as_csv and not html else Lookout().look().warm
    if html:
        _write_page(html, since, by, warm)
        if not (as_json or as_csv):
            return
    by = by or "day"
    with read_ledger(files.ledger_file(), since, is_running) as ledger:
        for warning in lasting_warnings():
            warn(warning)
        if as_csv:
            data.write_csv(sys.stdout, by, breakdown(ledger, by))
        elif as_json:
            print_json(data.as_json(Report(ledger, warm), by, breakdown(ledger, by)))
        else:
            from keepwarm.report.terminal import MOST_LINES, WIDTH, tables

            screen = console()
            for part in tables(Report(ledger, warm), by, breakdown(ledger, by, MOST_LINES + 1)):
                screen.print(part, width=WIDTH)


def _write_page(path: Path, since: float | None, by: By | None, warm: frozenset[str]) -> None:
    from keepwarm.report.page import report_page  # Only a page needs templates and charts.

    ledger = files.ledger_file()
    if path.exists() and ledger.exists() and path.samefile(ledger):
        raise UsageError(f"--html: {path} is the ledger itself")
    page = report_page(since, by, warm)
    with click.open_file(path, "w", encoding="utf-8") as file:
        file.write(page)
    if str(path) != "-":
        click.echo(f"Wrote {click.format_filename(path)}", err=True)
