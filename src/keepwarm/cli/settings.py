"""`setup`, `on`, `off` and `set`."""

from collections.abc import Mapping
from contextlib import suppress

import click

from keepwarm.cli.output import json_option, print_json, warn
from keepwarm.cli.prompt import read_answer
from keepwarm.cli.sessions import order
from keepwarm.control.choices import Question, choose, consent, outcome_lines, wizard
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
        order("on", session, as_json)
        click.echo(consent(), err=as_json)


@click.command()
@_alone_option
@json_option
def off(session: str | None, as_json: bool) -> None:
    """Stop probes for every agent, and only observe."""
    if session is None:
        _store({"enabled": "false"}, as_json)
    else:
        order("off", session, as_json)


@click.command()
def setup() -> None:
    """Choose the guardrails and the mode in five steps, then whether to enable probes.

    An empty answer or Esc keeps the value in brackets. At the end it offers `keepwarm install` for
    each agent that it finds.
    """
    current = describe(stored_values())
    answers: list[str | None] = []
    while isinstance(chosen := wizard(answers, current), Question):
        try:
            answers.append(_answer_to(chosen))
        except EOFError:
            click.echo("\nThe rest is skipped. `keepwarm set` needs no terminal.")
            answers += [None] * len(current)  # Esc, for every question that may be left.
    if chosen:
        _store(chosen, as_json=False, with_consent=False)
    if "enabled" in chosen:
        _offer_installs()


def _answer_to(question: Question) -> str:
    """The only question with options is of yes or no, and its first is the default."""
    if not question.options:
        return read_answer(question.title)
    hint = "Y/n" if question.options[0] == "Yes" else "y/N"
    typed = read_answer(f"{question.title} [{hint}]").lower()
    fits = [option for option in question.options if option.lower().startswith(typed)]
    return fits[0] if fits else _answer_to(question)


def _offer_installs() -> None:
    from keepwarm.cli.install import install_agent, installable  # `off` should not wait for it.

    with suppress(EOFError):
        for agent in installable():
            question = f"Start `{agent}` with keepwarm from now on? [y/N]"
            if read_answer(question).lower() in ("y", "yes"):
                install_agent(agent)


def _store(values: Mapping[str, str], as_json: bool, with_consent: bool = True) -> None:
    if values:
        stored, warnings = choose(values)
    else:
        stored = stored_values()
        warnings = conflicts(build_settings(stored))
    shown = describe(stored)
    if as_json:
        print_json({"file": str(files.settings_file()), "settings": shown, "warnings": warnings})
    elif values:
        click.echo("\n".join(outcome_lines(values, shown)))
    else:
        click.echo("".join(f"{key} = {value}\n" for key, value in shown.items()))
        click.echo(f"Stored in {files.settings_file()}")
    if with_consent and "enabled" in values and shown["enabled"] == "true":
        click.echo(consent(), err=as_json)
    for warning in () if as_json else warnings:
        warn(warning)
