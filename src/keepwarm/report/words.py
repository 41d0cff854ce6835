"""What the terminal and the page both say."""

import re
import time
from collections.abc import Iterator

from keepwarm.durations import format_duration
from keepwarm.engine.calls import Basis, Outcome, Role
from keepwarm.engine.reasons import LIMITS
from keepwarm.money import Money, format_usd
from keepwarm.report.figures import Report, Side, WaitingSaved, is_notional, verified
from keepwarm.report.session import IdleOutcome, ProbeGroup, is_rescue
from keepwarm.store.reading import Group, SessionTotal
from keepwarm.store.rows import Row, Sums
from keepwarm.text import counted, printable
from keepwarm.why.remedies import remedy_of

_REMEDIES = {
    IdleOutcome.NO_RETURN: "Say `keepwarm done` when you finish, or quit the agent.",
    IdleOutcome.NOT_NEEDED: "The cache would have lasted that long anyway.",
    IdleOutcome.FAILED: "While a session runs, `keepwarm status` quotes the provider's error.",
    IdleOutcome.PROBE_MISSED: "If this recurs, measure the cache with `keepwarm lab lifetime`.",
    IdleOutcome.FORFEITED: "Use one cache tier in all your terminals.",
    IdleOutcome.WAITING: "They pay if the next request comes in time.",
}
_UUID = re.compile(r"([0-9a-f]{8})-[0-9a-f-]{23}([0-9a-f]{4})")
_ROLES: dict[str, str] = {
    Role.SUBAGENT: "subagent",
    Role.SIDE: "compaction or other side request",
    Role.NOT_INSPECTED: "not inspected",
}
_BASES: dict[str, str] = {
    Basis.VERIFIED: "verified",
    Basis.DOCUMENTED: "on a documented lifetime",
    Basis.ESTIMATED: "estimated",
}


def period_in_words(report: Report) -> str:
    return "all time" if report.since is None else f"since {local_time(report.since)}"


def local_time(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(at))


def short_time(at: float) -> str:
    moment = time.localtime(at)
    year = "" if moment.tm_year == time.localtime().tm_year else " %Y"
    return time.strftime(f"%b %d{year} %H:%M", moment)


def started(session: SessionTotal) -> str:
    return session.first_day if session.first_at is None else short_time(session.first_at)


def title(line: Group | SessionTotal) -> str:
    """A session goes by its project's folder, where that is known."""
    project = line.project if isinstance(line, SessionTotal) else ""
    return printable(project or line.name) or "(none)"


def short_id(session: SessionTotal) -> str:
    """Shorten a UUID to its two ends. Any other name may differ from its twin anywhere."""
    return printable(_UUID.sub(r"\1…\2", session.name))


def marks(line: Group | SessionTotal) -> str:
    """`caveats` explains them."""
    return ("*" if is_notional(line) else "") + (
        "†" if line.sums.assumed or line.sums.saved_assumed else ""
    )


def total_marks(report: Report) -> str:
    return marks(Group("", report.total, report.notional))


def credits(total: Sums, notional: Sums) -> list[tuple[Money, str]]:
    """Each amount with its kind. No dollar is in two of them."""
    paid = total.less(notional)
    kinds = (
        (verified(paid), _BASES[Basis.VERIFIED]),
        (paid.documented, _BASES[Basis.DOCUMENTED]),
        (paid.saved_estimated, _BASES[Basis.ESTIMATED]),
        (notional.saved, "notional"),
        (paid.unverified, "unverified, not in net"),
        (notional.unverified, "notional and unverified, not in net"),
    )
    return [(amount, kind) for amount, kind in kinds if amount]


def waiting_time(waiting: WaitingSaved) -> str:
    """To two digits, as befits an estimate."""
    unit_s = 60 if waiting.seconds >= 600 else 1
    return format_duration(float(f"{waiting.seconds / unit_s:.2g}") * unit_s)


def fate_of(probes: ProbeGroup) -> str:
    sums, endings = probes.sums, probes.endings
    causes = ", ".join(sorted({call.cause for call in endings if call.cause}))
    limits = " or ".join(sorted({call.stopped_by for call in endings} & set(LIMITS)))
    parts = [probes.fate.value.format(causes=causes.replace("_", " "), limits=limits)]
    if probes.fate is IdleOutcome.UNTOLD:
        return parts[0]
    if failed := [one for one in probes.probes if one.outcome not in (Outcome.HIT, Outcome.MISS)]:
        ways = ", ".join(sorted({_failure(one.status) for one in failed}))
        parts.append(f"{counted(len(failed), 'probe')} failed ({ways})")
    if sums.probe_misses:
        parts.append(f"{counted(sums.probe_misses, 'probe')} missed, at the full price")
    return "; ".join(parts)


def _failure(status: int | None) -> str:
    if not status:
        return "no answer"
    return f"HTTP {status}" if status >= 300 else "no usage in the reply"


def remedy_for(probes: ProbeGroup) -> str:
    by_cost = sorted(probes.endings, key=lambda call: call.extra)
    costliest = {call.culprit: call for call in by_cost if call.extra}
    return _REMEDIES.get(probes.fate) or " ".join(map(remedy_of, costliest.values()))


def why_lost(probes: ProbeGroup) -> str:
    sums = probes.sums
    parts = [f"{counted(sums.probes, 'probe')} for {format_usd(sums.spent)}, {fate_of(probes)}"]
    if sums.unverified:
        parts.append(f"its credit of {format_usd(sums.unverified)} is unverified")
    elif sums.rescues:
        parts.append(f"that saved only {format_usd(sums.saved)}")
    return "; ".join(parts)


def undecided(side: Side) -> str:
    return (
        f"Not decided yet: {counted(side.sessions, 'session')} at {format_usd(side.net)}, "
        "whose cache is still warm for the next request."
    )


def percent(share: float | None) -> str:
    """Never rounded up to 100%, which would hide the misses."""
    if share is None:
        return "-"
    return f"{share:.0%}" if share < 0.995 or share == 1 else ">99%"


def note_on(call: Row) -> str:
    """Why a request missed, what a rescue's credit rests on, or how a probe went."""
    notes = [
        _ROLES.get(call.role),
        ": ".join(filter(None, (call.cause.replace("_", " "), call.detail))),
    ]
    if is_rescue(call):
        unverified = f"{format_usd(call.unverified)} unverified, not in net"
        notes.append(unverified if call.unverified else _basis_of(call))
        notes.append("notional" if call.notional else "")
    if call.saved < 0:
        notes.append("probes cost it a longer tier")
    if call.probed_by not in ("", call.session):
        notes.append(f"kept warm by session {call.probed_by}")
    if call.role == Role.PROBE or call.outcome not in (Outcome.HIT, Outcome.MISS):
        notes.append(call.outcome)
    notes.append("at an assumed price" if call.price_assumed else "")
    return printable(", ".join(filter(None, notes)))


def _basis_of(call: Row) -> str:
    """A ledger of version 1 kept neither a basis nor the rescued tokens."""
    return _BASES[call.basis] if call.basis or call.rescued_tokens else ""


def fine_print(report: Report) -> str:
    """Define the terms that the totals use."""
    sentences = ["Dollars are estimates from dated prices, not an invoice."]
    if report.total.probes or report.total.rescues:
        sentences.append("A rescue is a request that hit the cache only because of probes.")
    if any(report.notional):
        sentences.append("* Notional: what a subscription's tokens would have cost on a key.")
    return " ".join(sentences)


def caveats(report: Report) -> Iterator[str]:
    total, plan = report.total, report.notional
    yield from (*map(str, report.limits), *report.advice)
    if total.documented:
        yield (
            f"{format_usd(total.documented)} of what was saved assumes that the cache expires "
            "when its provider says. If it lives longer, less was saved."
        )
    if total.saved_estimated:
        yield (
            f"{format_usd(total.saved_estimated)} of what was saved is estimated from a later "
            "request, since the returning one showed no usage."
        )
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
    if total.assumed or total.saved_assumed:
        yield (
            f"† At an assumed price: {format_usd(total.assumed)} of the bill and the probes, and "
            f"{format_usd(total.saved_assumed)} of what was saved. Try `keepwarm prices update`."
        )
    if waiting := report.waiting:
        yield (
            f"Waiting saved is an estimate for {counted(waiting.rescues, 'rescue')}, from the time "
            f"to the first token of your own {waiting.hits:,} hits and {waiting.misses:,} misses."
        )
    if total.spent_estimated:
        yield (
            f"{format_usd(total.spent_estimated)} of what was spent is the price of a miss, "
            "for probes whose usage never came."
        )
    if total.unpriced:
        yield f"Not in the bill, for want of a price: {counted(total.unpriced, 'request')}."
    if total.not_inspected:
        yield f"Forwarded but not inspected: {counted(total.not_inspected, 'request')}."
