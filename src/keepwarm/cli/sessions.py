"""`hold`, `done`, `now`, `resume` and `reset`: orders to running sessions."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import datetime
from typing import Any

import click

from keepwarm.cli.output import json_option, print_json, session_option, warn
from keepwarm.control.answers import Choice
from keepwarm.control.choices import PLAN_CONSENT, PLAN_QUESTION, choose
from keepwarm.control.survey import (
    RunningSession,
    Statuses,
    last_used_copies,
    one_session,
    sessions_in_use,
    sessions_named,
    survey,
    unanswered,
)
from keepwarm.control.words import session_title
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
    with _chosen(session, every) as sessions:
        order("hold", last_used_copies(sessions), as_json, duration_s=duration_s, force=force)


@click.command()
@session_option
@_all_option
@json_option
def done(session: str | None, every: bool, as_json: bool) -> None:
    """Say that you are finished with a session: no probes until its next request or a hold."""
    with _chosen(session, every) as sessions:
        order("done", sessions, as_json)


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
    with _named_or_all(session) as sessions:
        order("resume", sessions, as_json)


@click.command()
@session_option
@json_option
def reset(session: str | None, as_json: bool) -> None:
    """Zero a session's counters and its cap. The ledger and the daily cap stay as they are."""
    with _named_or_all(session) as sessions:
        order("reset", sessions, as_json)


@contextmanager
def _chosen(session: str | None, every: bool) -> Iterator[list[RunningSession]]:
    if every and session:
        raise UsageError("give --all or --session, not both")
    if every:
        with _every_proxy() as statuses:
            yield sessions_in_use(statuses)
    else:
        yield one_session(session, or_all=True)


@contextmanager
def _named_or_all(session: str | None) -> Iterator[list[RunningSession]]:
    with nullcontext(survey()) if session else _every_proxy() as statuses:
        yield sessions_named(statuses, session)


@contextmanager
def _every_proxy() -> Iterator[Statuses]:
    """An order to all goes to those that answer, and then fails if that was not all of them."""
    statuses = survey()
    if (silent := unanswered(statuses)) and any(status["sessions"] for _, status in statuses):
        warn(f"{silent}, so its sessions do not get this order")
    yield statuses
    if silent:
        raise click.exceptions.Exit(1)


def _agrees() -> bool:
    if agrees := sys.stdin.isatty() and click.confirm(f"{PLAN_CONSENT}\n{PLAN_QUESTION}"):
        _, warnings = choose({"planprobes": "true"})
        for warning in warnings:
            warn(warning)
    return agrees


def _picked(choices: list[Choice]) -> Choice | None:
    """Lists them, and asks where there is a terminal."""
    for number, choice in enumerate(choices, 1):
        click.echo(f"  {number}. {choice['label']}")
    if not (choices and sys.stdin.isatty()):
        return None
    number = click.prompt("Which? 0 for none", 0, type=click.IntRange(0, len(choices)))
    return choices[number - 1] if number else None


def order(what: str, sessions: list[RunningSession], as_json: bool, **fields: object) -> None:
    def ask(session: RunningSession) -> Any:
        body = {"session": session.name, **fields}
        return session.proxy.ask(what, body, timeout_s=_ORDER_TIMEOUT_S)

    answers = list(map(ask, sessions))
    if any(one.get("needs_consent") for one in answers) and not as_json and _agrees():
        pairs = zip(sessions, answers, strict=True)
        answers = [ask(session) if one.get("needs_consent") else one for session, one in pairs]
    if as_json:
        print_json({"sessions": answers})
    else:
        for session, answer in zip(sessions, answers, strict=True):
            click.echo(f"{session_title(session.status)}: {answer['message']}")
            if choice := _picked(answer.get("choices", [])):
                order(choice["order"], [session], as_json, duration_s=choice["duration_s"])
                answer["ok"] = True
    if not all(answer["ok"] for answer in answers):
        raise click.exceptions.Exit(1)
