"""A study as lines for a terminal of 80 columns."""

import textwrap
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from typing import get_args

from keepwarm.agents.logs import LoggedConversation, LogReading
from keepwarm.durations import format_duration
from keepwarm.money import format_usd
from keepwarm.text import counted, printable
from keepwarm.whatif.actions import MOST_ACTIONS, actions, recommendation
from keepwarm.whatif.cache import Cause, Loss
from keepwarm.whatif.spending import Spending, in_tokens
from keepwarm.whatif.study import Study

_WIDTH = 80
_FILES_SHOWN = 3


def answer(study: Study, *, detail: bool) -> Iterator[str]:
    """Without `detail`, only the way of paying with the most requests is split up."""
    for spending in study.spendings:
        yield wrapped(_headline(spending))
        if spending.losses and (detail or spending is study.spendings[0]):
            yield from _split(spending, names_projects=study.settings.projects)
    yield "\nRecommended (simulated)"
    found = actions(study)
    advice, found = recommendation(found, study), found[:MOST_ACTIONS]
    for number, action in enumerate(found if advice in found else [*found, advice], 1):
        text = action.text
        if action != advice and action.needs_api_key and advice.needs_api_key:
            text = f"Or: {text}"
        if action.needs_api_key and any(cache.may_be_login for cache in action.caches):
            text += " It needs an API key."
        yield f"  {number}. {wrapped(text, indent=5).lstrip()}"
        yield from (f"       {command}" for command in action.commands)


def _headline(spending: Spending) -> str:
    total, breaks = spending.total(), counted(spending.total("breaks").times, "time")
    if spending.kind == "token":
        text = f"Your input cost {format_usd(spending.bill)}"
        if any(cache.may_be_login for cache in spending.caches):
            text += ", unless a plan paid"
        if any(cache.price and cache.price.assumed for cache in spending.caches):
            text += " (some prices are assumed)"
        return f"{text}. Writing the same tokens again was {format_usd(total.cost)} of that."
    share = total.tokens / max(1, spending.uncached_tokens)
    cold = (
        f"you came back to a cold cache {breaks}. In all, {in_tokens(total.tokens)} were written"
        f" again: {share:.0%} of your uncached input"
    )
    unpriced = spending.unpriced_requests
    if spending.kind == "unpriced":
        return f"In {counted(unpriced, 'request')} with no price, {cold}."
    if spending.bill:
        cold += f", or {total.cost / spending.bill:.0%} of all your input at API prices"
    without = f" {counted(unpriced, 'request')} had no price." if unpriced else ""
    return f"On your plan, {cold}.{without}"


def _split(spending: Spending, *, names_projects: bool) -> Iterator[str]:
    in_dollars = spending.kind == "token"
    for cause in get_args(Cause):
        times, tokens, cost = spending.total(cause)
        share = cost / max(1, spending.bill) if in_dollars else tokens / spending.uncached_tokens
        name, usd = cause.replace("_", " ").capitalize(), format_usd(cost) if in_dollars else ""
        row = f"  {name:<18}{counted(times, 'time'):>13}{in_tokens(tokens):>17}{share:>6.0%}"
        yield f"{row}{usd:>12}".rstrip()
    yield "The costliest"
    for loss in spending.costliest:
        when = datetime.fromtimestamp(loss.request.call.start)
        where = (names_projects and loss.conversation.project) or loss.conversation.agent
        size = format_usd(loss.cost) if in_dollars else in_tokens(loss.tokens)
        yield f"  {when:%Y-%m-%d %H:%M}  {printable(where, 18)}: {size}, {_occasion(loss)}"


def _occasion(loss: Loss) -> str:
    gap, change = roughly(loss.request.gap_s), loss.request.call.change
    if loss.cause == "changed_prefixes":
        return f"on a change of {change}" if change else "for no logged reason"
    return f"after a break of {gap}" if loss.cause == "breaks" else f"as a subagent waited {gap}"


def sources(
    conversations: Sequence[LoggedConversation], reading: LogReading, *, detail: bool
) -> Iterator[str]:
    starts = [call.start for conversation in conversations for call in conversation.calls]
    first, last = date.fromtimestamp(min(starts)), date.fromtimestamp(max(starts))
    agents = ", ".join(sorted({conversation.agent for conversation in conversations}))
    text = f"Read {counted(len(starts), 'request')} of {agents}, from {first} to {last}."
    if detail:
        yield from (wrapped(text), *left_out(reading))
        return
    if skipped := sum(by_log.total() for by_log in reading.omitted.values()):
        text += f" Skipped {counted(skipped, 'record')}."
    if reading.unreadable:
        text += f" Could not read {counted(len(reading.unreadable), 'file')}."
    yield wrapped(f"{text} See also --detail.")


def left_out(reading: LogReading) -> Iterator[str]:
    for what, by_log in reading.omitted.items():
        ((path, _),), others = by_log.most_common(1), len(by_log) - 1
        where = printable(path.name, 80)
        where += f" and {counted(others, 'other log')}" if others else ""
        yield wrapped(f"Skipped {counted(by_log.total(), *what.value)}, in {where}.")
    for path, why in list(reading.unreadable.items())[:_FILES_SHOWN]:
        yield f"Could not read {printable(str(path), 500)}: {printable(why)}"
    if (others := len(reading.unreadable) - _FILES_SHOWN) > 0:
        yield f"Could not read {counted(others, 'other file')}."


def wrapped(text: str, indent: int = 0) -> str:
    margin = " " * indent
    return textwrap.fill(
        text, _WIDTH, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False
    )


def roughly(seconds: float) -> str:
    step_s = 5 if seconds < 600 else 60 if seconds < 3 * 3600 else 3600
    return format_duration(round(seconds / step_s) * step_s)
