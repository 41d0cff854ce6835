"""What the terminal and the page both say."""

import time
from collections.abc import Iterator

from keepwarm.engine.calls import Cause
from keepwarm.money import format_usd
from keepwarm.report.figures import Report
from keepwarm.text import counted

ADVICE: dict[str, str] = {
    Cause.FIRST_REQUEST: "Nothing was cached yet.",
    Cause.EXPIRED: "The pause outlasted the cache. Probes can mend this.",
    Cause.MODEL_CHANGED: "Each model has its own cache. Switch between tasks.",
    Cause.TOOLS_CHANGED: "Load every tool at the start, in one order.",
    Cause.SYSTEM_CHANGED: "Keep times and ids out of the system prompt.",
    Cause.HISTORY_CHANGED: "An edit, a rewind or a compaction. Only append.",
    Cause.SETTINGS_CHANGED: "Keep thinking, effort and the cache key steady.",
    Cause.TOO_SMALL: "Too short to be cached.",
    Cause.UNEXPLAINED: "Nothing changed; the provider dropped the entry.",
}
ESTIMATES = "Dollars are estimates from dated prices, not an invoice."


def period_in_words(report: Report) -> str:
    return "all time" if report.since is None else f"since {local_time(report.since)}"


def local_time(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(at))


def percent(share: float | None) -> str:
    """Never rounded up to 100%, which would hide the misses."""
    if share is None:
        return "-"
    return f"{share:.0%}" if share < 0.995 or share == 1 else ">99%"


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
