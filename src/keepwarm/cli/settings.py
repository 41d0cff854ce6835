"""`setup`, `on`, `off` and `set`."""

from collections.abc import Mapping
from contextlib import suppress

import click

from keepwarm.cli.output import json_option, print_json, warn
from keepwarm.cli.prompt import read_answer
from keepwarm.cli.sessions import order
from keepwarm.control.choices import LAST_QUESTION, STEPS, choose, consent
from keepwarm.control.survey import one_session
from keepwarm.errors import UsageError
from keepwarm.store import files
from keepwarm.store.keys import build_settings, conflicts, describe, parse_assignments
from keepwarm.store.settings import stored_values


@click.command("set")
@click.argument("assignments", nargs=-1, metavar="[KEY=VALUE]...")
@json_option
def set_(assignments: tuple[str, ...], as_json: bool) -> None:
    """Store settings, or with no arguments show them all.

    A change reaches running proxies. `KEY=` goes back to the default.
    """
    _store(parse_assignments(assignments), as_json)


_alone_option = click.option(
    "--session",
    metavar="[NAME]",
    is_flag=False,
    flag_value="",
    help="Switch one running session alone. No name is needed if only one runs.",
)


@click.command()
@_alone_option
@json_option
def on(session: str | None, as_json: bool) -> None:
    """Allow probes, which cost money."""
    if session is None:
        _store({"enabled": "true"}, as_json)
    else:
        order("on", one_session(session), as_json)
        click.echo(consent(), err=as_json)


@click.command()
@_alone_option
@json_option
def off(session: str | None, as_json: bool) -> None:
    """Send no probes; only observe."""
    if session is None:
        _store({"enabled": "false"}, as_json)
    else:
        order("off", one_session(session), as_json)


@click.command()
def setup() -> None:
    """Choose the guardrails and the mode in five steps, then whether to enable probes.

    An empty answer or Esc keeps the value in brackets. At the end it offers `keepwarm install` for
    each agent that it finds.
    """
    current = describe(stored_values())
    chosen: dict[str, str] = {}
    try:
        for number, step in enumerate(STEPS, 1):
            question = f"{number}/{len(STEPS)} {step.question} [{current[step.key]}]"
            chosen |= _ask(step.key, question)
        click.echo(consent())
        default = "Y/n" if current["enabled"] == "true" else "y/N"
        chosen |= {"enabled": current["enabled"]} | _ask("enabled", f"{LAST_QUESTION} [{default}]")
    except EOFError:
        click.echo("\nNo more answers, so the rest is skipped; `keepwarm set` needs no terminal.")
    if chosen:
        _store(chosen, as_json=False, with_consent=False)
    if "enabled" in chosen:
        _offer_installs()


def _offer_installs() -> None:
    from keepwarm.cli.install import install_agent, installable  # `off` should not wait for it.

    with suppress(EOFError):
        for agent in installable():
            question = f"Send plain `{agent}` through keepwarm from now on? [y/N]"
            if read_answer(question).lower() in ("y", "yes"):
                install_agent(agent)


def _store(values: Mapping[str, str], as_json: bool, with_consent: bool = True) -> None:
    if values:
        stored, warnings = choose(values)
    else:
        stored = stored_values()
        warnings = conflicts(build_settings(stored))
    shown = describe(stored)
    if with_consent and "enabled" in values and shown["enabled"] == "true":
        click.echo(consent(), err=as_json)
    if as_json:
        print_json({"file": str(files.settings_file()), "settings": shown, "warnings": warnings})
        return
    for key in values or shown:
        click.echo(f"{key} = {shown.get(key, 'not set')}")
    if not values:
        click.echo(f"\nStored in {files.settings_file()}")
    for warning in warnings:
        warn(warning)


def _ask(key: str, question: str) -> dict[str, str]:
    while True:
        if not (answer := read_answer(question)):
            return {}
        if key == "enabled":
            answer = {"y": "yes", "n": "no"}.get(answer.lower(), answer)
        try:
            return parse_assignments([f"{key}={answer}"])
        except UsageError as error:
            click.echo(f"  {error}")
