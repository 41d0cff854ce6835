"""The options that all experiments take."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args

import click

from keepwarm.cli.output import Duration, json_option, set_option
from keepwarm.lab.prefix import USUAL_TOKENS
from keepwarm.lab.protocol import DialectName
from keepwarm.providers.catalog import PROVIDERS

Command = TypeVar("Command", bound=Callable[..., Any])


@dataclass(frozen=True)
class LabOptions:
    url: str | None
    model: str | None
    dialect: DialectName | None
    provider: str | None
    simulate: bool
    out: Path | None
    budget: str | None
    dry_run: bool
    yes: bool
    prefix_tokens: int
    max_tokens: int
    pause: float
    prompt_cache_key: str | None
    assignments: tuple[str, ...]
    as_json: bool
    save: bool = False


def experiment_options(*, cap: int, pause: str) -> Callable[[Command], Command]:
    options = [
        click.option("--url", help="A base URL, a whole endpoint, or a route's name."),
        click.option("--model", help="The model's id.  [default on Kimi: K3]"),
        click.option(
            "--dialect",
            type=click.Choice(get_args(DialectName)),
            help="[default: from the URL or the provider, else chat]",
        ),
        click.option(
            "--provider",
            type=click.Choice(list(PROVIDERS)),
            metavar="NAME",
            help="Whose rules, prices and key apply.  [default: from the URL or the model]",
        ),
        click.option("--simulate", is_flag=True, help="Use the embedded simulator, with no key."),
        click.option(
            "--out",
            type=click.Path(dir_okay=False, path_type=Path),
            metavar="BUNDLE.zip",
            help="Write the evidence here.",
        ),
        click.option("--budget", metavar="USD", help="Send no call that could pass this."),
        click.option("--dry-run", is_flag=True, help="Show the plan, and stop."),
        click.option("--yes", "-y", is_flag=True, help="Do not ask first."),
        click.option(
            "--prefix-tokens",
            type=click.IntRange(100, 100_000),
            default=USUAL_TOKENS,
            show_default=True,
            help="The prompt's size, if the model caches so few.",
        ),
        click.option(
            "--max-tokens",
            type=click.IntRange(1, 8192),
            default=cap,
            show_default=True,
            help="Each call's output cap.",
        ),
        click.option(
            "--pause",
            type=Duration(),
            default=pause,
            show_default=True,
            help="The least wait between two calls.",
        ),
        click.option("--prompt-cache-key", metavar="NAME", help="Send one, and disclose it."),
        set_option,
        json_option,
    ]

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate
