"""What a proxy answers to `hold` and `now`, in words and as `--json` gives it."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

from keepwarm.control.choices import PLAN_CONSENT
from keepwarm.control.status import SessionStatus
from keepwarm.control.words import at_stake, main_conversation, time_of_day
from keepwarm.durations import format_duration
from keepwarm.engine.calls import Call, Outcome
from keepwarm.engine.policy.hold import HoldQuote
from keepwarm.engine.policy.rebuilt import NEARLY_USED_UP, NEEDS_CONSENT
from keepwarm.engine.reasons import Reason, Why
from keepwarm.money import format_usd, from_usd, to_usd
from keepwarm.text import counted

_CUTS_A_HOLD = {
    Why.CAP: "the session's cap would be reached; hold again after `keepwarm set cap={cap}`",
    Why.DAILYCAP: "the dailycap would be reached",
    Why.LOGIN_EXPIRES: "the login's token expires",
}
HOLDS_OFFERED_S = 900, 1800, 3600, 5400, 2 * 3600, 4 * 3600, 8 * 3600, 16 * 3600


class Choice(TypedDict):
    order: str
    """`hold`, `compact` or `done`."""
    duration_s: float | None
    cost_usd: float
    label: str
    """The order as it is typed, and then its price in brackets."""


def menu(session: SessionStatus | None, quotes: Mapping[int, HoldQuote]) -> dict[str, Any]:
    """Returns what can be done about a break, given a quote for each of `HOLDS_OFFERED_S`."""
    main, objection = main_conversation(session), quotes[HOLDS_OFFERED_S[0]].objection
    choices = list(_holds_that_pay(quotes))
    if main and (usd := main["compact_usd"]):
        label = f"compact ({format_usd(from_usd(repr(usd)))} and the summary, while it is warm)"
        choices.append(Choice(order="compact", duration_s=None, cost_usd=usd, label=label))
    why_none = f"no hold: {objection.text if objection else 'none would pay'}"
    if not (session and main and choices):
        return {"ok": False, "message": why_none, "choices": []}
    lines = [at_stake(main, session["notional"])]
    lines += ["prices are notional"] if session["notional"] else []
    lines += [] if choices[0]["order"] == "hold" else [why_none]
    choices.append(Choice(order="done", duration_s=None, cost_usd=0, label="done (let it expire)"))
    return {"ok": True, "message": "; ".join(lines), "choices": choices}


def _holds_that_pay(quotes: Mapping[int, HoldQuote]) -> Iterator[Choice]:
    """Yields one for a meal, and the longest. Claude Code's dialog has room for no more."""
    paying = [s for s, one in quotes.items() if one.probes > 1 and one.pays and one.lasts_s >= s]
    paying = [seconds for seconds in paying if seconds >= 3600] or paying
    for seconds in sorted({*paying[:1], *paying[-1:]}):
        cost, until = quotes[seconds].cost, time_of_day(seconds)
        label = f"hold {format_duration(seconds)} ({format_usd(cost)}, until {until})"
        yield Choice(order="hold", duration_s=seconds, cost_usd=to_usd(cost), label=label)


def refused_hold(why: str) -> dict[str, Any]:
    return {"ok": False, "forceable": False, "message": f"not held: {why}"}


def hold_answer(quote: HoldQuote, duration_s: float, force: bool) -> dict[str, Any]:
    if quote.objection is NEEDS_CONSENT:
        return refused_hold(f"{NEEDS_CONSENT.text}\n{PLAN_CONSENT}") | {"needs_consent": True}
    if quote.objection:
        return refused_hold(quote.objection.text)
    notional = "; prices are notional" if quote.notional else ""
    probes = counted(quote.probes, "probe")
    if quote.notional:
        probes += f", which read {quote.probe_tokens:,} cached tokens"
    lines = [
        f"a hold of {format_duration(duration_s)} costs {format_usd(quote.cost)} "
        f"({probes}); the miss would cost {format_usd(quote.miss_cost)} "
        f"(to write {quote.miss_tokens:,} tokens again){notional}"
    ]
    if quote.stray_cost:
        strays = f"about {quote.stray_share:.0%} of probes here miss for no reason"
        lines.append(f"{strays}, which is expected to add {format_usd(quote.stray_cost)}")
    if (plan_used := quote.plan_used) is not None:
        lines.append(
            f"your plan's limit is {plan_used:g}% used; a hold ends at {NEARLY_USED_UP:g}%"
        )
    refused = not (quote.pays or force)
    if refused:
        pays_for = _rounded_down(quote.pays_for_s)
        lines.append(f"not held: it pays for up to {pays_for}; add --force to hold anyway")
    else:
        lines.append(f"held until {time_of_day(quote.lasts_s)}, or until your next prompt")
    if cut := quote.cut_short_by:
        lasts = f"it {'would end' if refused else 'ends'} after {_rounded_down(quote.lasts_s)}"
        because = _CUTS_A_HOLD[cut].format(cap=math.ceil(to_usd(quote.cap_needed) * 10) / 10)
        lines.append(f"warning: {lasts}, since {because}")
    return {
        "ok": not refused,
        "forceable": refused,
        "message": "\n".join(lines),
        "duration_s": duration_s,
        "probes": quote.probes,
        "probe_tokens": quote.probe_tokens,
        "cost_usd": to_usd(quote.cost),
        "stray_usd": to_usd(quote.stray_cost),
        "miss_usd": to_usd(quote.miss_cost),
        "miss_tokens": quote.miss_tokens,
        "pays_for_s": round(quote.pays_for_s, 3),
        "lasts_s": round(quote.lasts_s, 3),
        "cut_short_by": cut.value if cut else None,
    }


def with_sleep(answer: dict[str, Any], *, stays_awake: bool) -> dict[str, Any]:
    """Adds to an accepted hold's answer whether the machine may sleep meanwhile."""
    said = "this machine cannot be kept awake from here; if it sleeps, the cache is lost"
    if stays_awake:
        said = "this machine is kept from idle sleep until then; leave its lid open"
    return answer | {"message": f"{answer['message']}\n{said}", "stays_awake": stays_awake}


def _rounded_down(seconds: float) -> str:
    """Shows a length rounded down, so that a hold of that length is accepted a moment later."""
    return format_duration(seconds // 60 * 60 if seconds >= 120 else seconds // 1 or seconds)


def probe_answer(result: Call | Reason | None) -> dict[str, Any]:
    if not isinstance(result, Call):
        why = result.text if result else "a real request came first, or the ledger failed"
        return {"ok": False, "message": f"no probe: {why}"}
    cost, usage = result.cost or 0, result.usage
    if result.outcome in (Outcome.HIT, Outcome.MISS) and usage:
        said = f"probe {result.outcome}: {usage.cached:,} of {usage.prompt:,} tokens cached"
    elif result.outcome is Outcome.ERROR:
        said = f"probe failed ({f'HTTP {result.status}' if result.status else 'no answer'})"
    else:
        said = "probe sent, but the reply did not say what was cached"
    return {
        "ok": result.outcome is not Outcome.ERROR,
        "message": f"{said}, {'about ' if result.estimated else ''}{format_usd(cost)}",
        "outcome": result.outcome.value,
        "cost_usd": to_usd(cost),
    }
