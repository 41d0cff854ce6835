"""What the commands share: their common options, and the ways they print."""

import json
import os
import sys
from typing import TYPE_CHECKING, Any

import click

from keepwarm.durations import parse_duration
from keepwarm.errors import UsageError

if TYPE_CHECKING:
    from rich.console import Console

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
set_option = click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="A setting for this process only. Repeats.",
)
session_option = click.option(
    "--session", metavar="NAME", help="One running session, by its folder or the start of its id."
)
route_option = click.option(
    "--route",
    "routes",
    multiple=True,
    metavar="NAME[=URL]",
    help="A built-in route, such as openai, or a name and its base URL. Repeats.",
)


class Duration(click.ParamType[float]):
    """An option typed as `90s` or `4m45s`, and passed on as seconds."""

    name = "duration"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        try:
            return parse_duration(value) if isinstance(value, str) else float(value)
        except UsageError as error:
            self.fail(f"{value!r}: {error}", param, ctx)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def may_be_logged() -> bool:
    """Whether more than the user may read standard output. CI often gives a job a terminal."""
    return not sys.stdout.isatty() or bool(os.environ.get("CI"))


def warn(message: str) -> None:
    click.echo(f"Warning: {message}", err=True)


def console(*, stderr: bool = False) -> "Console":
    """A console that never reads text as markup, since names come from outside."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)
