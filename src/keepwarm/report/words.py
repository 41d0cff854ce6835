"""What the terminal and the page both say."""

import time
from collections.abc import Iterator
from decimal import Decimal

from keepwarm.engine.calls import Cause, Outcome, Role
from keepwarm.money import DOLLAR, Money, format_usd
from keepwarm.report.figures import Report
from keepwarm.store.rows import Row
from keepwarm.text import counted, printable

ADVICE: dict[str, str] = {
    Cause.FIRST_REQUEST: "Nothing was cached yet.",
    Cause.EXPIRED: "Idle for too long. Probes may pay.",
    Cause.MODEL_CHANGED: "Each model has its own cache. Keep to one.",
    Cause.TOOLS_CHANGED: "Load every tool at the start, in one order.",
    Cause.SYSTEM_CHANGED: "Keep times and ids out of the system prompt.",
    Cause.HISTORY_CHANGED: "An edit, rewind or compaction. Only append.",
    Cause.SETTINGS_CHANGED: "Keep thinking, effort and cache key steady.",
    Cause.TOO_SMALL: "Too short to be cached.",
    Cause.UNEXPLAINED: "Nothing changed, yet the provider missed.",
}
ESTIMATES = "Dollars are estimates from dated prices, not an invoice."


def decimals_for(report: Report) -> int:
    """One precision for a whole report, so that its columns line up."""
    paid = report.total.bill + report.total.spent
    return 4 if paid < 10 * DOLLAR else 2


def dollars(amount: Money, decimals: int, *, signed: bool = False) -> str:
    """An amount that would round to nothing is given in full. From $1,000 on, cents give way."""
    size = Decimal(abs(amount)) / DOLLAR
    if amount and not round(size, decimals):
        return format_usd(amount, signed=signed)
    sign = "-" if amount < 0 else "+" if signed and amount else ""
    return f"{sign}${size:,.{decimals if size < 1000 else 0}f}"


def period_in_words(report: Report) -> str:
    return "all time" if report.since is None else f"since {local_time(report.since)}"


def local_time(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))


def percent(share: float | None) -> str:
    """Never rounded up to 100%, which would hide the misses."""
    if share is None:
        return "-"
    return f"{share:.0%}" if share < 0.995 or share == 1 else ">99%"


def note_on(call: Row) -> str:
    """Why a request missed, what a rescue saved, or how a probe went."""
    notes = [f"{call.cause}: {call.detail}" if call.cause and call.detail else call.cause]
    if call.saved or call.unverified:
        notes.append(f"saved {format_usd(call.saved or call.unverified)}")
        notes.append("unverified" if call.unverified else "")
    if call.role == Role.PROBE or call.outcome not in (Outcome.HIT, Outcome.MISS):
        notes.append(call.outcome)
    return printable(", ".join(filter(None, notes)))


def caveats(report: Report) -> Iterator[str]:
    total, plan = report.total, report.notional
    if total.unverified:
        yield (
            f"Unverified, and not in net: {format_usd(total.unverified)} more was saved if the "
            "cache would have expired. Its lifetime was not known yet."
        )
    if any(plan):
        yield (
            f"* Notional dollars, on a subscription: {format_usd(plan.bill)} of the bill and "
            f"{format_usd(plan.net, signed=True)} of the net. Its requests sent "
            f"{counted(plan.prompt_tokens, 'prompt token')}, and its probes {plan.probe_tokens:,}."
        )
    if total.spent_estimated:
        yield (
            f"{format_usd(total.spent_estimated)} of what was spent is the price of a hit, "
            "for probes whose usage never came."
        )
    if total.unpriced:
        yield f"Not in the bill, for want of a price: {counted(total.unpriced, 'request')}."
    if total.not_inspected:
        yield f"Forwarded but not inspected: {counted(total.not_inspected, 'request')}."
