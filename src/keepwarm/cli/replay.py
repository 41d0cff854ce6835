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
from keepwarm.money import Money, format_usd, to_usd
from keepwarm.providers.catalog import identify
from keepwarm.providers.pricing import Price, price_for
from keepwarm.replay import Cache, IdleHistory, Result, oracle, read_trace, replay
from keepwarm.replay.driver import LONGEST_ENDLESS_S
from keepwarm.replay.provider import PROBE_TRAVEL_S
from keepwarm.store.keys import KEYS, build_settings, parse_assignments
from keepwarm.store.settings import load_settings
from keepwarm.text import counted, printable

_MODES = ("fixed", "smart", "auto")
_LIMITS = ("cap", "dailycap", "maxidle")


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

    idle = IdleHistory(history, settings)
    results = {"none": idle.unprobed}
    for mode in _MODES:
        results[mode] = replay(idle, replace(settings, mode=mode), exits=exits)
    results["oracle"] = oracle(history, settings.maxoutput)

    if probes_file:
        _write_probes(probes_file, results[settings.mode])
    if as_json:
        print_json(_as_json(results, cache, settings, exits))
    else:
        _print_table(results, cache, settings, exits)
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


def _share(part: Money, whole: Money) -> float | None:
    return round(part / whole, 6) if whole else None


def _as_json(
    results: dict[str, Result], cache: Cache, settings: Settings, exits: bool
) -> dict[str, Any]:
    unprobed = results["none"]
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
                "oracle_share": _share(result.net, results["oracle"].net),
                "worse_off_share": round(result.worse_off_share, 6),
                "ledger_net_usd": to_usd(result.ledger_net) if name in _MODES else None,
                "unverified_usd": to_usd(result.ledger_unverified) if name in _MODES else None,
                "cut_off": result.cut_off,
            }
            for name, result in results.items()
        },
    }


def _print_table(results: dict[str, Result], cache: Cache, settings: Settings, exits: bool) -> None:
    from rich.table import Table

    out, unprobed = console(), results["none"]
    requests = sum(len(entry.recording.rows) for entry in unprobed.entries)
    chosen = {name: getattr(settings, KEYS[name].field) for name in _LIMITS}
    limits = ", ".join(f"{n}: {KEYS[n].show(v)}" for n, v in chosen.items() if v is not None)
    click.echo(
        f"Simulated: {counted(requests, 'request')} in"
        f" {counted(len(unprobed.entries), 'conversation')} at {printable(cache.model)} prices.\n"
        f"True lifetime {format_duration(cache.lifetime_s)}, exits"
        f" {'reported' if exits else 'not reported'}; {limits}.\n"
        f"With no probes, expiry costs {format_usd(unprobed.expiry)}.\n"
    )
    table = Table("", box=None, pad_edge=False)
    columns = [_figures(result, results["oracle"].net, name) for name, result in results.items()]
    for name in results:
        table.add_column("no probes" if name == "none" else name, justify="right", overflow="fold")
    for label in columns[0]:
        table.add_row(label, *(column[label] for column in columns))
    out.print(table)


def _figures(result: Result, oracle_net: Money, name: str) -> dict[str, str]:
    of_oracle = _share(result.net, oracle_net)
    return {
        "input bill": format_usd(result.bill),
        "probes": f"{result.probes:,}",
        "spent": format_usd(result.spent),
        "saved": format_usd(result.saved),
        "net": format_usd(result.net, signed=True),
        "net, of the bill": f"{result.net_share:z.1%}",
        "net, of the oracle's": "-" if of_oracle is None else f"{of_oracle:z.0%}",
        "left worse off": f"{result.worse_off_share:.0%}",
        "net in its ledger": format_usd(result.ledger_net, signed=True) if name in _MODES else "-",
    }
