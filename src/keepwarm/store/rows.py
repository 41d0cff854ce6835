"""A call as the ledger stores it, and its share of the totals."""

import time
from collections.abc import Iterable
from operator import sub
from typing import NamedTuple

from keepwarm.engine.calls import Basis, Call, Outcome, Role
from keepwarm.money import Money


class Row(NamedTuple):
    at: float
    day: str
    process: str
    session: str
    conversation: str
    payer: str
    agent: str
    route: str
    upstream: str
    model: str
    tier: str
    role: str
    outcome: str
    status: int | None
    duration_s: float | None
    gap_s: float | None
    age_s: float | None
    prompt_tokens: int | None
    reusable_tokens: int | None
    cached_tokens: int | None
    written_tokens: int | None
    output_tokens: int | None
    cost: Money | None
    estimated: bool
    notional: bool
    saved: Money
    unverified: Money
    cause: str
    detail: str
    extra: Money
    project: str = ""
    first_token_s: float | None = None
    basis: str = ""
    price_assumed: bool = False
    stated_s: float | None = None
    rescued_tokens: int = 0
    probed_by: str = ""
    culprit: str = ""
    payer_name: str = ""
    stopped_by: str = ""
    hold_s: float | None = None


class Sums(NamedTuple):
    requests: int = 0
    request_hits: int = 0
    rescues: int = 0
    unpriced: int = 0
    not_inspected: int = 0
    prompt_tokens: int = 0
    """Of the real requests whose cached tokens are known, so that the two make a hit rate."""
    cached_tokens: int = 0
    bill: Money = 0
    extra: Money = 0
    saved: Money = 0
    unverified: Money = 0
    probes: int = 0
    probe_hits: int = 0
    probe_misses: int = 0
    probe_tokens: int = 0
    spent: Money = 0
    spent_estimated: Money = 0
    documented: Money = 0
    """The part of `saved` that rests on a documented lifetime alone."""
    saved_estimated: Money = 0
    saved_assumed: Money = 0
    """The part of `saved` that rests on an assumed price."""
    assumed: Money = 0
    """The part of `bill` and `spent` that does."""
    rescued_tokens: int = 0

    @property
    def net(self) -> Money:
        """What was saved less what was spent. Unverified credit is no part of it."""
        return self.saved - self.spent

    @property
    def hit_rate(self) -> float | None:
        """The share of real requests' prompt tokens that were read from the cache."""
        return self.cached_tokens / self.prompt_tokens if self.prompt_tokens else None

    def less(self, part: "Sums") -> "Sums":
        return Sums(*map(sub, self, part))


def added(parts: Iterable[Sums]) -> Sums:
    return Sums(*map(sum, zip(*parts, strict=True)))


def day_of(at: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(at))


def row_of(call: Call, at: float, process: str) -> Row:
    """Returns the row of a call that started at the Unix time `at`."""
    usage, cache = call.usage, call.target.cache
    return Row(
        at=at,
        day=day_of(at),
        process=process,
        session=call.session,
        conversation=call.conversation,
        payer=call.origin.payer,
        agent=call.origin.agent,
        route=call.target.route,
        upstream=cache.upstream,
        model=cache.model,
        tier=cache.tier,
        role=call.role.value,
        outcome=call.outcome.value,
        status=call.status,
        duration_s=call.duration_s,
        gap_s=call.gap_s,
        age_s=call.age_s,
        prompt_tokens=usage.prompt if usage else None,
        reusable_tokens=call.reusable,
        cached_tokens=usage.cached if usage else None,
        written_tokens=usage.written if usage else None,
        output_tokens=usage.output if usage else None,
        cost=call.cost,
        estimated=call.estimated,
        notional=call.target.notional,
        saved=call.saved,
        unverified=call.unverified,
        cause=call.cause.value if call.cause else "",
        detail=call.detail,
        extra=call.extra,
        project=call.origin.project,
        first_token_s=call.first_token_s,
        basis=call.basis.value,
        price_assumed=call.price_assumed,
        stated_s=call.user_lifetime_s,
        rescued_tokens=call.rescued_tokens,
        probed_by=call.probed_by,
        payer_name=call.origin.payer_name,
        stopped_by=call.stopped_by,
        hold_s=call.hold_s,
    )


def sums_of(row: Row) -> Sums:
    cost, prompt_tokens = row.cost or 0, row.prompt_tokens or 0
    if row.role == Role.PROBE:
        return Sums(
            probes=1,
            probe_hits=row.outcome == Outcome.HIT,
            probe_misses=row.outcome == Outcome.MISS,
            probe_tokens=prompt_tokens,
            spent=cost,
            spent_estimated=cost if row.estimated else 0,
            assumed=cost if row.price_assumed else 0,
        )
    return Sums(
        requests=1,
        request_hits=row.outcome == Outcome.HIT,
        rescues=row.saved + row.unverified > 0,
        unpriced=row.cost is None and row.prompt_tokens is not None,
        not_inspected=row.role == Role.NOT_INSPECTED,
        prompt_tokens=0 if row.cached_tokens is None else prompt_tokens,
        cached_tokens=row.cached_tokens or 0,
        bill=cost,
        extra=row.extra,
        saved=row.saved,
        unverified=row.unverified,
        documented=row.saved if row.basis == Basis.DOCUMENTED else 0,
        saved_estimated=row.saved if row.basis == Basis.ESTIMATED else 0,
        saved_assumed=row.saved if row.price_assumed else 0,
        assumed=cost if row.price_assumed else 0,
        rescued_tokens=row.rescued_tokens,
    )
