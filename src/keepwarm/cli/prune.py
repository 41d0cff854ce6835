"""`keepwarm prune`: a smaller ledger with the same totals."""

import time
from contextlib import closing

import click

from keepwarm.cli.output import json_option, print_json
from keepwarm.cli.report import when
from keepwarm.control.registry import running_proxies
from keepwarm.store import files
from keepwarm.store.database import Database
from keepwarm.store.ledger import count_calls, delete_calls
from keepwarm.store.reading import midnight_before
from keepwarm.store.rows import day_of
from keepwarm.text import counted

_LONGEST_CALL_S = 3600


@click.command()
@click.option(
    "--before",
    type=when,
    default="90d",
    show_default=True,
    help="A duration or a date. That day and all later ones are kept whole.",
)
@click.option("--dry-run", is_flag=True, help="Only count what would be deleted.")
@json_option
def prune(before: float, dry_run: bool, as_json: bool) -> None:
    """Delete the ledger's old requests and probes. Every total, cap and lesson stays."""
    # A probe that is still in flight has a row to settle, even just after midnight.
    cutoff = midnight_before(min(before, time.time() - _LONGEST_CALL_S))
    path, calls, shared = files.ledger_file(), 0, bool(running_proxies())
    if path.exists():
        with closing(Database(path)) as database:
            if dry_run:
                calls = count_calls(database, cutoff)
            else:
                calls = delete_calls(database, cutoff, shared=shared)
    size = path.stat().st_size if path.exists() else 0
    if as_json:
        print_json({"before": day_of(cutoff), "calls": calls, "dry_run": dry_run, "bytes": size})
        return
    verb = "Would delete" if dry_run else "Deleted"
    click.echo(f"{verb} {counted(calls, 'call')} from before {day_of(cutoff)}. Every total stays.")
    if calls and not dry_run:
        later = "; it shrinks if you prune while no proxy runs" if shared else ""
        click.echo(f"The ledger takes {size / 1e6:,.1f} MB{later}.")
