"""`now`, `resume` and `reset`: orders to running sessions."""

import click

from keepwarm.cli.output import json_option, print_json, session_option
from keepwarm.control.registry import Address
from keepwarm.control.survey import names_of, sessions_named, survey
from keepwarm.control.words import Status
from keepwarm.errors import UsageError

_ORDER_TIMEOUT_S = 90


@click.command()
@session_option
@json_option
def now(session: str | None, as_json: bool) -> None:
    """Send one probe at once. It passes a pause, but not a cap."""
    _order("now", session, as_json)


@click.command()
@session_option
@json_option
def resume(session: str | None, as_json: bool) -> None:
    """Clear the pause that misses, errors or a refusal have caused."""
    _order("resume", session, as_json)


@click.command()
@session_option
@json_option
def reset(session: str | None, as_json: bool) -> None:
    """Zero a session's counters and its cap. The ledger and the daily cap stay as they are."""
    _order("reset", session, as_json)


def _order(what: str, session: str | None, as_json: bool) -> None:
    statuses = survey()
    sessions = sessions_named(statuses, session)
    if what == "now" and session is None:
        sessions = [_the_one_to_probe(sessions, statuses)]
    answers = [
        address.ask(what, {"session": name}, timeout_s=_ORDER_TIMEOUT_S)
        for address, name in sessions
    ]
    if as_json:
        print_json({"sessions": answers})
    else:
        click.echo("\n".join(f"{answer['session']}: {answer['message']}" for answer in answers))
    if not all(answer["ok"] for answer in answers):
        raise click.exceptions.Exit(1)


def _the_one_to_probe(
    sessions: list[tuple[Address, str]], statuses: list[tuple[Address, Status]]
) -> tuple[Address, str]:
    """A session that holds nothing is no rival. Codex opens one just to write a title."""
    every = (session for _, status in statuses for session in status["sessions"])
    holding = {session["session"] for session in every if session["conversations"]}
    rivals = [found for found in sessions if found[1] in holding] or sessions
    if len(rivals) > 1:
        raise UsageError(f"several sessions run; pick one with --session: {names_of(rivals)}")
    return rivals[0]
