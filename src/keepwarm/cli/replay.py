"""`keepwarm replay`: what each mode would have cost on a recorded trace."""

import csv
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from keepwarm.cli.output import Duration, console, json_option, print_json, set_option, warn
from keepwarm.durations import format_duration
from keepwarm.engine.settings import Settings
from keepwarm.errors import UsageError
from keepwarm.money import format_usd, from_usd, to_usd
from keepwarm.providers.bills import Price
from keepwarm.providers.catalog import identify
from keepwarm.providers.pricing import price_for
from keepwarm.replay.baselines import no_probes, oracle
from keepwarm.replay.driver import LONGEST_ENDLESS_S, replay
from keepwarm.replay.provider import PROBE_TRAVEL_S, Cache, Result
from keepwarm.replay.trace import read_trace
from keepwarm.store.keys import KEYS, build_settings, parse_assignments
from keepwarm.store.settings import load_settings
from keepwarm.text import counted, printable

_MODES = ("fixed", "smart", "auto")
_LIMITS = ("cap", "dailycap", "maxidle")
_ROWS = (
    ("input bill", "bill_usd", "$"),
    ("probes", "probes", ","),
    ("spent", "spent_usd", "$"),
    ("saved", "saved_usd", "$"),
    ("net", "net_usd", "+$"),
    ("net, of the bill", "net_share", "z.1%"),
    ("net, of the oracle's", "oracle_share", "z.0%"),
    ("left worse off", "worse_off_share", ".0%"),
    ("net in its ledger", "ledger_net_usd", "+$"),
)


@click.command("replay")
@click.argument("trace", type=click.Path(path_type=Path))
@click.option("--model", required=True, help="Whose prices apply, such as kimi-k3.")
@click.option(
    "--true-lifetime",
    "lifetime_s",
    required=True,
    type=Duration(),
    help="How long the simulated provider keeps an entry. The engine is not told.",
)
@click.option("--exits", is_flag=True, help="Each agent reports its exit after its last response.")
@set_option
@click.option(
    "--probes",
    "probes_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the configured mode's probes to this CSV file.",
)
@json_option
def command(
    trace: Path,
    model: str,
    lifetime_s: float,
    exits: bool,
    assignments: tuple[str, ...],
    probes_file: Path | None,
    as_json: bool,
) -> None:
    """Run each mode over a recorded trace, against a simulated provider.

    TRACE is a CSV file, plain or gzipped, with the columns source, user, session, t_start_s,
    duration_s, prompt_tokens, reusable_tokens, output_tokens, ended_with and kind. Your stored
    settings apply, under --set. Nothing is sent, and nothing is stored.
    """
    if lifetime_s <= PROBE_TRAVEL_S:
        raise UsageError(f"--true-lifetime must be above {format_duration(PROBE_TRAVEL_S)}")
    if probes_file and probes_file.exists() and trace.exists() and probes_file.samefile(trace):
        raise UsageError("--probes would overwrite the trace")
    overrides = parse_assignments(assignments)
    settings = replace(load_settings(overrides), routes={})
    cache = Cache(model, _price(model, settings), lifetime_s, _stated_lifetime_s(overrides))
    history = [(recording, cache) for recording in read_trace(trace)]
    if probes_file:
        probes_file.touch()  # Fail before the work, not after it.

    results = {"none": no_probes(history)}
    for mode in _MODES:
        results[mode] = replay(history, replace(settings, mode=mode), exits=exits)
    results["oracle"] = oracle(history, settings.maxoutput)

    if probes_file:
        _write_probes(probes_file, results[settings.mode])
    data = _as_json(results, cache, settings, exits)
    if as_json:
        print_json(data)
    else:
        _print_table(data, settings)
    for mode, result in results.items():
        if result.cut_off:
            warn(
                f"{mode} never stops in {counted(result.cut_off, 'idle period')}, so it would"
                f" cost more than shown. Without maxidle or cap, probes are counted for"
                f" {format_duration(LONGEST_ENDLESS_S)} after a conversation's last request."
            )


def _price(model: str, settings: Settings) -> Price:
    if price := price_for(identify(model=model), model, settings.prices):
        return price
    rates = " ".join(f"--set price.{model}.{rate}=N" for rate in ("input", "read", "output"))
    raise UsageError(f"no price is known for {model!r}; give one with {rates} (USD per million)")


def _stated_lifetime_s(overrides: dict[str, str]) -> float | None:
    """A replay has one route, so its name does not matter."""
    stated = {route.lifetime_s for route in build_settings(overrides).routes.values()} - {None}
    if len(stated) > 1:
        raise UsageError("a replay has one route; give one route.NAME.lifetime")
    return next(iter(stated), None)


def _write_probes(path: Path, result: Result) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["session", "t_s"])
        for entry in result.entries:
            session = entry.recording.session
            if session.startswith(("=", "+", "-", "@")):
                session = f"'{session}"  # Or a spreadsheet would run it as a formula.
            writer.writerows((session, round(t_s, 3)) for t_s in entry.probe_times_s)


def _as_json(
    results: dict[str, Result], cache: Cache, settings: Settings, exits: bool
) -> dict[str, Any]:
    unprobed, best = results["none"], results["oracle"].net
    return {
        "simulated": True,
        "model": cache.model,
        "true_lifetime_s": cache.lifetime_s,
        "exits": exits,
        "mode": settings.mode,
        "conversations": len(unprobed.entries),
        "requests": sum(len(entry.recording.rows) for entry in unprobed.entries),
        "expiry_usd": to_usd(unprobed.expiry),
        "modes": {
            name: {
                "bill_usd": to_usd(result.bill),
                "probes": result.probes,
                "spent_usd": to_usd(result.spent),
                "saved_usd": to_usd(result.saved),
                "net_usd": to_usd(result.net),
                "net_share": round(result.net_share, 6),
                "oracle_share": round(result.net / best, 6) if best else None,
                "worse_off_share": round(result.worse_off_share, 6),
                "ledger_net_usd": to_usd(result.ledger_net) if name in _MODES else None,
                "unverified_usd": to_usd(result.ledger_unverified) if name in _MODES else None,
                "cut_off": result.cut_off,
            }
            for name, result in results.items()
        },
    }


def _print_table(data: dict[str, Any], settings: Settings) -> None:
    from rich.table import Table

    chosen = {name: getattr(settings, KEYS[name].field) for name in _LIMITS}
    limits = "".join(f", {n} {KEYS[n].show(v)}" for n, v in chosen.items() if v is not None)
    click.echo(
        f"Simulated: {counted(data['requests'], 'request')} in"
        f" {counted(data['conversations'], 'conversation')} at {printable(data['model'])} prices.\n"
        f"True lifetime {format_duration(data['true_lifetime_s'])}, exits"
        f" {'reported' if data['exits'] else 'not reported'}{limits}.\n"
        f"With no probes, expiry costs {_cell(data['expiry_usd'], '$')}.\n"
    )
    table = Table("", box=None, pad_edge=False)
    for name in data["modes"]:
        table.add_column("no probes" if name == "none" else name, justify="right", overflow="fold")
    for label, key, form in _ROWS:
        table.add_row(label, *(_cell(mode[key], form) for mode in data["modes"].values()))
    console().print(table)


def _cell(value: float | None, form: str) -> str:
    if value is None:
        return "-"
    return (
        format_usd(from_usd(repr(value)), signed="+" in form) if "$" in form else f"{value:{form}}"
    )
