"""`hold`, `done`, `now`, `resume` and `reset`: orders to running sessions."""

import sys
from datetime import datetime
from typing import Any

import click

from keepwarm.cli.output import json_option, print_json, session_option, warn
from keepwarm.control import survey
from keepwarm.control.choices import PLAN_QUESTION, choose
from keepwarm.control.words import session_name
from keepwarm.durations import parse_absence
from keepwarm.errors import UsageError

_ORDER_TIMEOUT_S = 90
_all_option = click.option("--all", "every", is_flag=True, help="Every running session.")


@click.command()
@click.argument("duration", nargs=-1, metavar="[DURATION | TIME]")
@click.option("--force", is_flag=True, help="Hold even if that costs more than the miss.")
@session_option
@_all_option
@json_option
def hold(
    duration: tuple[str, ...], force: bool, session: str | None, every: bool, as_json: bool
) -> None:
    """Keep a session's cache warm for 45m or until 14:30, or else until your next prompt.

    It passes maxidle and the mode's own judgement, but no cap or pause. With no duration, or with
    one that would cost more than the miss, it offers a few choices with their prices.
    """
    duration_s = parse_absence(" ".join(duration), datetime.now()) if duration else None
    order("hold", session, as_json, every=every, duration_s=duration_s, force=force)


@click.command()
@session_option
@_all_option
@json_option
def done(session: str | None, every: bool, as_json: bool) -> None:
    """Say that you are finished with a session: no probes until its next request or a hold."""
    order("done", session, as_json, every=every)


@click.command()
@session_option
@json_option
def now(session: str | None, as_json: bool) -> None:
    """Send one probe at once. It passes a pause, but not a cap."""
    order("now", session, as_json)


@click.command()
@session_option
@json_option
def resume(session: str | None, as_json: bool) -> None:
    """Clear the pause that misses, errors or a refusal have caused."""
    order("resume", session, as_json, every=not session)


@click.command()
@session_option
@json_option
def reset(session: str | None, as_json: bool) -> None:
    """Zero a session's counters and its cap. The ledger and the daily cap stay as they are."""
    order("reset", session, as_json, every=not session)


def order(
    what: str, name: str | None, as_json: bool, *, every: bool = False, **fields: object
) -> None:
    """Orders the named session, the only one or every one, and fails unless all of them obey."""
    if every and name:
        raise UsageError("give --all or --session, not both")
    if every:
        statuses = survey.survey()
        sessions, silent = survey.sessions_named(statuses, None), survey.unanswered(statuses)
    else:
        sessions, silent = survey.one_session(name, or_all=what in ("hold", "done")), ""
    if silent:
        warn(f"{silent}, so its sessions do not get this order")
    if what == "hold":
        sessions = survey.last_used_copies(survey.in_use(sessions))
    answers = [_give(what, session, as_json, **fields) for session in sessions]
    if as_json:
        print_json({"sessions": answers})
    if silent or not all(answer["ok"] for answer in answers):
        raise click.exceptions.Exit(1)


def _give(what: str, session: survey.RunningSession, as_json: bool, **fields: object) -> Any:
    """Returns the last answer, after asking at a terminal for any consent or choice."""
    body = {"session": session.name, **fields}
    answer = session.proxy.ask(what, body, timeout_s=_ORDER_TIMEOUT_S)
    if as_json:
        return answer
    can_ask, choices = sys.stdin.isatty(), answer.get("choices", [])
    if answer.get("needs_consent") and can_ask and click.confirm(PLAN_QUESTION):
        choose({"planprobes": "true"})
        return _give(what, session, as_json, **fields)
    click.echo(f"{session_name(session.status)}: {answer['message']}")
    for number, choice in enumerate(choices, 1):
        click.echo(f"  {number}. {choice['label']}")
    numbers = click.IntRange(0, len(choices))
    if choices and can_ask and (number := click.prompt("Which? 0 for none", 0, type=numbers)):
        choice = choices[number - 1]
        return _give(choice["order"], session, as_json, duration_s=choice["duration_s"])
    return answer
