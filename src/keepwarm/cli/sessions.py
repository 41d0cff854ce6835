"""`hold`, `done`, `now`, `resume` and `reset`: orders to running sessions."""

import click

from keepwarm.cli.output import json_option, print_json, session_option
from keepwarm.control.registry import Address
from keepwarm.control.survey import one_session, sessions_named, survey
from keepwarm.durations import parse_duration

_ORDER_TIMEOUT_S = 90


@click.command()
@click.argument("duration", nargs=-1, required=True, metavar="DURATION")
@click.option("--force", is_flag=True, help="Hold even if that costs more than the miss.")
@session_option
@json_option
def hold(duration: tuple[str, ...], force: bool, session: str | None, as_json: bool) -> None:
    """Keep a session's cache warm for so long, or until its next request.

    It passes maxidle and the mode's own judgement, but no cap or pause. It prints what the hold
    and the miss would cost, and refuses if the hold costs more.
    """
    duration_s = parse_duration(" ".join(duration))
    order("hold", one_session(session), as_json, duration_s=duration_s, force=force)


@click.command()
@session_option
@json_option
def done(session: str | None, as_json: bool) -> None:
    """Say that you are finished with a session, so that it gets no probe until its next request."""
    order("done", one_session(session), as_json)


@click.command()
@session_option
@json_option
def now(session: str | None, as_json: bool) -> None:
    """Send one probe at once. It passes a pause, but not a cap."""
    order("now", one_session(session), as_json)


@click.command()
@session_option
@json_option
def resume(session: str | None, as_json: bool) -> None:
    """Clear the pause that misses, errors or a refusal have caused."""
    order("resume", sessions_named(survey(), session), as_json)


@click.command()
@session_option
@json_option
def reset(session: str | None, as_json: bool) -> None:
    """Zero a session's counters and its cap. The ledger and the daily cap stay as they are."""
    order("reset", sessions_named(survey(), session), as_json)


def order(what: str, sessions: list[tuple[Address, str]], as_json: bool, **fields: object) -> None:
    answers = [
        address.ask(what, {"session": name, **fields}, timeout_s=_ORDER_TIMEOUT_S)
        for address, name in sessions
    ]
    if as_json:
        print_json({"sessions": answers})
    else:
        click.echo("\n".join(f"{answer['session']}: {answer['message']}" for answer in answers))
    if not all(answer["ok"] for answer in answers):
        raise click.exceptions.Exit(1)
