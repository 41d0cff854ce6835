"""`keepwarm simulate`: a provider to try keepwarm against."""

import asyncio
import json
import time
from collections.abc import Callable
from dataclasses import Field, fields
from typing import Any, get_args

import click

from keepwarm.cli.output import Duration, json_option
from keepwarm.durations import format_duration
from keepwarm.errors import KeepwarmError
from keepwarm.simulator import STYLES, ReceivedCall, SimulatedRules, Simulator
from keepwarm.simulator.codings import CODINGS
from keepwarm.simulator.faults import NAMED
from keepwarm.system.loop import stop_on_signals
from keepwarm.text import printable

_COUNTS = ("prompt_tokens", "cached_tokens", "written_tokens", "output_tokens")


def _option(switch: Field[Any]) -> click.Option:
    name, meaning = switch.name.replace("_", "-"), switch.metadata["help"]
    if switch.type is bool:
        return click.Option([f"--{name}/--no-{name}"], default=None, help=meaning)
    kind: click.ParamType[Any]
    if choices := get_args(switch.type):
        kind = click.Choice(choices)
    elif switch.type is int:
        kind = click.IntRange(0, 1_000_000)
    else:
        kind = Duration() if name.endswith("lifetime") else click.FLOAT
    return click.Option([f"--{name}"], type=kind, help=meaning)


@click.command()
@click.option(
    "--style",
    type=click.Choice(list(STYLES)),
    default="kimi",
    show_default=True,
    help="Whose rules to start from.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8901,
    show_default=True,
    help="0 takes a free one.",
)
@click.option("--key", "keys", multiple=True, help="Accept only this made-up key. Repeats.")
@click.option(
    "--fault",
    "faults",
    multiple=True,
    metavar="FAULT",
    help=f"Fail the next call. Repeats, in order: 500, 429:30s, {', '.join(NAMED)}.",
)
@click.option("--pace", type=Duration(), default=0, help="The wait between a stream's events.")
@click.option("--compression", type=click.Choice(CODINGS), help="Compress responses.")
@json_option
def simulate(
    style: str,
    port: int,
    keys: tuple[str, ...],
    faults: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Run a simulated provider with a real prefix cache.

    It answers chat completions, messages and responses under any path, and prints one line for
    each call. A switch that is not given follows the style.
    """
    report: Callable[[ReceivedCall], None] = _print_record if as_json else _print_line
    chosen = {name: value for name, value in options.items() if value is not None}
    simulator = Simulator(style, port=port, keys=keys or None, on_call=report, **chosen)
    simulator.fail(*faults)
    try:
        asyncio.run(_serve(simulator, style, as_json))
    except OSError as error:
        raise KeepwarmError(
            f"cannot listen on port {port} ({error.strerror}); --port 0 takes a free one"
        ) from error


simulate.params += [_option(switch) for switch in fields(SimulatedRules) if switch.metadata]


async def _serve(simulator: Simulator, style: str, as_json: bool) -> None:
    stop = stop_on_signals()
    async with simulator:
        url, lifetime = f"{simulator.url}/v1", simulator.provider.rules.lifetime
        if as_json:
            click.echo(json.dumps({"url": url, "style": style, "lifetime_s": lifetime}))
        else:
            click.echo(f"Simulating {style}, lifetime {format_duration(lifetime)}, at {url}")
        await stop.wait()


def _print_record(call: ReceivedCall) -> None:
    names = ("time", "method", "path", "status", "fault", *_COUNTS)
    click.echo(json.dumps({name: getattr(call, name) for name in names} | {"usd": float(call.usd)}))


def _print_line(call: ReceivedCall) -> None:
    clock = time.strftime("%H:%M:%S", time.localtime(call.time))
    words = [clock, f"{call.method} {printable(call.path)}", str(call.status or "---")]
    if call.prompt_tokens:
        words += [f"{name.removesuffix('_tokens')} {getattr(call, name):,}" for name in _COUNTS]
    if call.fault:
        words.append(f"fault: {call.fault}")
    click.echo("  ".join(words))
