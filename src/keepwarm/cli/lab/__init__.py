"""`keepwarm lab`: controlled experiments, and the check of their bundles."""

from datetime import datetime
from pathlib import Path
from typing import Any

import click

from keepwarm.cli.lab.options import LabOptions, experiment_options
from keepwarm.cli.output import Duration, json_option
from keepwarm.durations import format_duration
from keepwarm.errors import UsageError
from keepwarm.lab.protocol import (
    LONGEST_AGE_S,
    MOST_CALLS,
    SHORTEST_AGE_S,
    ControlDesign,
    LifetimeDesign,
    RenewalDesign,
    SmokeDesign,
)

_LIFETIME = LifetimeDesign()
_save_option = click.option("--save", is_flag=True, help="Give the result to the keepalive.")


@click.group()
def lab() -> None:
    """Measure a provider's cache under control, with evidence that anyone can check.

    The key comes from KEEPWARM_API_KEY or the provider's usual variable. Each experiment shows its
    plan and its highest cost, and asks before it sends anything.
    """


@lab.command()
@experiment_options(cap=16, pause="0")
def smoke(**options: Any) -> None:
    """Check for a few cents that a probe is accepted, hits, and costs what keepwarm expects."""
    from keepwarm.cli.lab.flow import run_experiment

    options["out"] = options["out"] or Path(f"keepwarm-smoke-{datetime.now():%Y%m%d-%H%M%S}.zip")
    run_experiment(LabOptions(**options), lambda _: SmokeDesign())


@lab.command()
@click.option(
    "--repeat",
    type=click.IntRange(1, MOST_CALLS // 4),
    default=1,
    help="Run the four calls this many times, which adds intervals.",
)
@experiment_options(cap=96, pause="1.5s")
def control(repeat: int, **options: Any) -> None:
    """Send a prefix, the same, a mutation of it, and the first again."""
    from keepwarm.cli.lab.flow import run_experiment

    run_experiment(LabOptions(**options), lambda _: ControlDesign(repeat))


@lab.command()
@click.option(
    "--min-age",
    type=Duration(),
    help="The youngest age to read at.  [default: 1m, or less for a short --max-age]",
)
@click.option(
    "--max-age",
    type=Duration(),
    default=format_duration(_LIFETIME.max_age_s),
    show_default=True,
    help="The oldest.",
)
@click.option(
    "--max-calls",
    type=click.IntRange(20, MOST_CALLS),
    default=_LIFETIME.max_calls,
    show_default=True,
    help="Stop sooner if the answer is precise.",
)
@_save_option
@experiment_options(cap=16, pause="0")
def lifetime(min_age: float | None, max_age: float, max_calls: int, **options: Any) -> None:
    """Find how long an unused entry lives."""
    from keepwarm.cli.lab.flow import run_experiment

    if min_age is None:
        min_age = max(SHORTEST_AGE_S, min(_LIFETIME.min_age_s, max_age / 20))
    if _age("--min-age", min_age) >= _age("--max-age", max_age):
        raise UsageError("--min-age must be below --max-age")
    run_experiment(LabOptions(**options), lambda _: LifetimeDesign(min_age, max_age, max_calls))


@lab.command()
@click.option(
    "--lifetime",
    "given",
    type=Duration(),
    help="The cache's lifetime.  [default: the route's setting, the saved one or the documented]",
)
@click.option(
    "--pairs",
    type=click.IntRange(5, 50),
    default=8,
    show_default=True,
    help="Pairs of prefixes, one probed and one not.",
)
@_save_option
@experiment_options(cap=16, pause="0")
def renewal(given: float | None, pairs: int, **options: Any) -> None:
    """Find whether keepwarm's own probe renews the cache."""
    from keepwarm.cli.lab.flow import run_experiment
    from keepwarm.lab.lessons import known_lifetime

    seconds = None if given is None else _age("--lifetime", given)
    run_experiment(
        LabOptions(**options),
        lambda target: RenewalDesign(seconds or known_lifetime(target), pairs),
    )


@lab.command()
@click.argument("bundle", type=click.Path(dir_okay=False, path_type=Path))
@json_option
def verify(bundle: Path, as_json: bool) -> None:
    """Check a bundle's hashes, and recompute its figures. Works offline."""
    from keepwarm.cli.lab.screen import show_verification
    from keepwarm.lab import verify as checks

    verification = checks.verify(bundle)
    show_verification(verification, as_json)
    if verification.problems:
        raise click.exceptions.Exit(1)


def _age(option: str, seconds: float) -> float:
    if not SHORTEST_AGE_S <= seconds <= LONGEST_AGE_S:
        ends = " to ".join(map(format_duration, (SHORTEST_AGE_S, LONGEST_AGE_S)))
        raise UsageError(f"{option} must be from {ends}")
    return seconds
