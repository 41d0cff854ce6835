"""The figures of a report, whatever form it then takes, and the moment that it starts from."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import Literal, NamedTuple, TypeAlias

from keepwarm.durations import parse_duration
from keepwarm.engine.calls import Cause
from keepwarm.errors import UsageError
from keepwarm.money import Money, format_usd
from keepwarm.report.session import account_of
from keepwarm.store.reading import FirstToken, Group, LedgerView, SessionTotal, Sign
from keepwarm.store.rows import Sums, added
from keepwarm.why.culprits import culprit_of, kind_for
from keepwarm.why.remedies import is_set, remedy_of, tier_advice

By: TypeAlias = Literal["day", "session", "agent", "model", "project", "payer"]
SESSIONS_A_SIDE = 5
_TIMED_CALLS = 10_000
_FEWEST_TIMED = 10
"""Of hits, and of misses."""
_SMALLEST_TIMED_MISS = 4000
"""In tokens. A smaller miss takes less time than the noise does."""


class Side(NamedTuple):
    """The sessions that gained, those that lost, or those that may yet do either."""

    sessions: int
    net: Money
    largest: list[SessionTotal]


class Blame(NamedTuple):
    """The misses of one culprit."""

    kind: str
    label: str
    misses: int
    extra: Money
    remedy: str
    """For the agent in which it cost the most."""


class WaitingSaved(NamedTuple):
    """An estimate of how much later the rescued requests' replies would have begun."""

    seconds: float
    rescues: int
    """Those that it covers: of the models with enough timed requests."""
    hits: int
    misses: int


class Report:
    def __init__(self, ledger: LedgerView, warm: Collection[str] = ()) -> None:
        """`warm` names the running sessions whose latest probes can still pay."""
        groups = {group.name: group for group in ledger.groups("cause")}
        self.since, self.sessions = ledger.since, ledger.session_count()
        self.total = added(group.sums for group in groups.values())
        self.notional = added(group.notional for group in groups.values())
        """The part of the total that ran on subscriptions."""
        self.is_empty = not (self.total.requests or self.total.probes)
        self.causes = {cause: groups[cause].sums if cause in groups else Sums() for cause in Cause}
        self.culprits = _culprits(ledger)
        """The costliest first."""
        self.limits = [one for one in ledger.limit_costs() if not is_set(one.limit, "0")]
        self.advice = [*tier_advice(ledger.latest_calls(2000) if self.notional.extra else ())]
        self.waiting = _waiting_saved(ledger) if self.total.rescued_tokens else None

        behind = [*_undecided(ledger, warm)]
        net = sum(one.sums.net for one in behind)
        self.undecided = Side(len(behind), net, behind[:SESSIONS_A_SIDE])
        """The sessions that are behind only by probes whose cache is still warm."""
        self.gained, self.lost = _side(ledger, 1), _side(ledger, -1, but=behind)
        self.losses = {
            one.name: account_of(ledger, one.name, is_warm=one.name in warm).losses
            for one in self.lost.largest
        }
        """For each of `lost.largest`, every way in which its probes lost, the costliest first."""


def breakdown(
    ledger: LedgerView, by: By, most: int | None = None
) -> list[Group] | list[SessionTotal]:
    """Days and sessions come newest first; the rest, the largest bill first."""
    if by == "session":
        return ledger.newest_sessions(most)
    groups = ledger.payers() if by == "payer" else ledger.groups(by)
    if by == "day":
        return groups[::-1][:most]
    return sorted(groups, key=lambda group: -group.sums.bill)[:most]


def is_notional(line: Group | SessionTotal) -> bool:
    """Whether any of it ran on a subscription."""
    return line.notional if isinstance(line, SessionTotal) else any(line.notional)


def verified(sums: Sums) -> Money:
    """The part of `saved` that needs no qualification."""
    return sums.saved - sums.documented - sums.saved_estimated


def _side(ledger: LedgerView, sign: Sign, but: Collection[SessionTotal] = ()) -> Side:
    count, net = ledger.net_of_sessions(sign)
    largest = ledger.sessions_by_net(sign, SESSIONS_A_SIDE + len(but))
    largest = [one for one in largest if one not in but][:SESSIONS_A_SIDE]
    return Side(count - len(but), net - sum(one.sums.net for one in but), largest)


def _undecided(ledger: LedgerView, warm: Collection[str]) -> Iterator[SessionTotal]:
    for whole in filter(None, map(ledger.whole_session, sorted(warm))):
        share = ledger.share_of(whole)
        if share.net < 0 <= share.net + account_of(ledger, whole.name, is_warm=True).at_stake:
            yield whole._replace(sums=share)


def _culprits(ledger: LedgerView) -> list[Blame]:
    by_kind: defaultdict[str, dict[str, Sums]] = defaultdict(dict)
    for (agent, cause, culprit), sums in ledger.misses().items():
        if kind := culprit or kind_for(cause):
            by_kind[kind][agent] = added((by_kind[kind].get(agent, Sums()), sums))
    blamed = []
    for kind, by_agent in by_kind.items():
        _, agent = max((sums.extra, agent) for agent, sums in by_agent.items())
        about, total = culprit_of(kind, agent), added(by_agent.values())
        remedy = _remedy_for_expiry(ledger) if kind == "expiry" else about.remedy
        blamed.append(Blame(kind, about.label, total.requests, total.extra, remedy))
    return sorted(blamed, key=lambda one: (-one.extra, -one.misses, one.kind))


def _remedy_for_expiry(ledger: LedgerView) -> str:
    """Returns that of the costliest recent one, among those that a hold would have spared first."""
    recent = (call for call in ledger.latest_misses(1000) if call.cause == Cause.EXPIRED)
    worst = max(recent, key=lambda call: (bool(call.hold_s), call.extra), default=None)
    return f"One cost {format_usd(worst.extra)}. {remedy_of(worst)}" if worst else ""


def _waiting_saved(ledger: LedgerView) -> WaitingSaved | None:
    timed = defaultdict(list)
    for request in ledger.recent_first_tokens(_TIMED_CALLS):
        timed[request.model].append(request)
    models = (model for model in ledger.groups("model") if model.sums.rescued_tokens)
    parts = [part for one in models if (part := _waiting_saved_on(one.sums, timed[one.name]))]
    return WaitingSaved(*map(sum, zip(*parts, strict=True))) if parts else None


def _waiting_saved_on(model: Sums, timed: list[FirstToken]) -> WaitingSaved | None:
    """A rescued token saves what an uncached one adds, between the median hit and the median miss.

    Unless three misses in four are slower than the median hit, the difference may be noise.
    """
    from statistics import median, quantiles  # Slow to import, and most reports stop short of it.

    hits = [one for one in timed if one.hit]
    misses = [one for one in timed if not one.hit and one.uncached_tokens >= _SMALLEST_TIMED_MISS]
    if min(len(hits), len(misses)) < _FEWEST_TIMED:
        return None
    hit_s = median(one.waited_s for one in hits)
    quick_miss_s, miss_s, _ = quantiles(one.waited_s for one in misses)
    hit_tokens, miss_tokens = (median(r.uncached_tokens for r in rs) for rs in (hits, misses))
    if quick_miss_s <= hit_s or miss_tokens - hit_tokens < _SMALLEST_TIMED_MISS:
        return None
    seconds = model.rescued_tokens * (miss_s - hit_s) / (miss_tokens - hit_tokens)
    return WaitingSaved(seconds, model.rescues, len(hits), len(misses))


_DAYS_AGO = {"today": 0, "yesterday": 1, "last 7 days": 6, "last 30 days": 29}


def parse_moment(text: str, now: float) -> float:
    """The Unix time of `7d` ago, of `2026-12-01`, of `2026-12-01 14:00` or of `today`.

    A time without a zone is local.
    """
    typed = text.strip()
    if typed.lower() in _DAYS_AGO:
        day = date.fromtimestamp(now) - timedelta(days=_DAYS_AGO[typed.lower()])
        return datetime.combine(day, time()).timestamp()
    with suppress(UsageError):
        return now - parse_duration(typed)
    try:
        moment = datetime.fromisoformat(typed).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(
            "expected a duration such as 7d or 2h, a date such as 2026-12-01 (year first, "
            "with a time if you like), today or yesterday"
        ) from None
    if moment > now:
        raise UsageError("that is in the future")
    return max(moment, 0.0)
