"""What `run` says once the agent has ended."""

from collections.abc import Iterator, Sequence

from keepwarm.agents.base import Agent
from keepwarm.control.spec import ProxySpec, Route
from keepwarm.engine.calls import Role
from keepwarm.engine.settings import Settings
from keepwarm.errors import KeepwarmError
from keepwarm.limits import limit_costs
from keepwarm.money import format_usd, to_usd
from keepwarm.providers.catalog import identify, seller_at
from keepwarm.providers.pricing import how_to_price, price_for
from keepwarm.store import files
from keepwarm.store.database import LedgerError
from keepwarm.store.ledger import Ledger
from keepwarm.store.rows import Row, added, sums_of
from keepwarm.store.spool import whole_ledger
from keepwarm.text import counted, printable
from keepwarm.why.misses import (
    COSTLY_USD,
    MOST_MISSES,
    Miss,
    Seen,
    by_culprit,
    extra_of,
    faults_in,
    is_avoidable,
    miss_lines,
)
from keepwarm.why.remedies import tier_advice

_MOST_NAMED, _MOST_EXPLAINED = 3, 10


def summary(
    spec: ProxySpec, agent: Agent, chosen: Sequence[Route], settings: Settings, returncode: int
) -> Iterator[str]:
    try:
        with whole_ledger(files.ledger_file()) as database:
            rows = Ledger(database).rows_of(spec.name, since=spec.given_at)
    except LedgerError as error:
        yield f"no summary, and no probes: {error}"
        return
    if not rows:
        is_direct = spec.agent == "claude" and not spec.routes
        # An agent that failed has said why itself, and a guess of ours would only mislead.
        why = (
            f"The program ended with status {returncode}."
            if returncode > 0
            else agent.why_no_requests
        )
        yield f"no request {'was reported' if is_direct else 'came through the proxy'}. {why}"
        return
    yield _totals(rows, could_turn_on=not (settings.enabled or is_on_a_login(rows, settings)))
    yield from tier_advice(rows)
    yield from map(str, limit_costs((row.stopped_by, row.extra) for row in rows if row.hold_s))
    for route, url in sorted({(row.route, row.upstream) for row in rows if not row.notional}):
        seller = seller_at(route, url, "", agents_id="", stated=settings.route(route).provider)
        if settings.enabled and seller.command:
            yield seller.no_probe
    for model in sorted({row.model for row in rows if row.prompt_tokens and row.cost is None}):
        if not model:
            yield "some requests named no model, so they have no price"
        elif price_for(identify(model=model), model, settings.prices) is None:
            yield how_to_price(printable(model))
    used = sorted({row.route for row in rows})
    if chosen and not any(route.name in used for route in chosen):
        yield f"no request took a --route; they took {', '.join(used)}, so use such a name"


def is_on_a_login(rows: Sequence[Row], settings: Settings) -> bool:
    """Whether every row is a login's, so that `keepwarm on` would change nothing."""
    sellers = (
        identify(provider_id=settings.route(route).provider or route, url=url)
        for route, url in {(row.route, row.upstream) for row in rows}
    )
    is_probed = any(one.subscription and not one.observe_only for one in sellers)
    return all(row.notional for row in rows) and not is_probed


def costliest(misses: Sequence[Miss]) -> Iterator[str]:
    """Yields the avoidable ones, with their remedies."""
    avoidable = [miss for miss in misses if is_avoidable(miss) and not miss["estimated"]]
    for group in by_culprit(avoidable)[:_MOST_NAMED]:
        if to_usd(extra := extra_of(group)) >= COSTLY_USD:
            finding = group[0]["findings"][0]
            notional = " (notional)" if group[0]["notional"] else ""
            cost = f"{counted(len(group), 'miss', 'misses')} cost {format_usd(extra)} extra"
            cost = f"the last {cost}" if len(misses) >= MOST_MISSES else cost
            yield f"{cost}{notional}: {finding['summary']}. {finding['remedy']}"


def verdict(seen: Seen | None) -> str:
    """Returns why `--fail-on-miss` fails; empty if it does not."""
    try:
        faults = faults_in(seen)
    except KeepwarmError as error:
        return str(error)
    if not faults:
        return ""
    lines = [f"{counted(len(faults), 'request')} broke the prefix or left out a marker"]
    for first, *alike in by_culprit(faults)[:_MOST_EXPLAINED]:
        lines += [
            "",
            *miss_lines(first),
            *([f"  And {len(alike):,} more like it."] if alike else []),
        ]
    return "\n".join(lines)


def _totals(rows: list[Row], *, could_turn_on: bool) -> str:
    total = added(map(sums_of, rows))
    text = counted(total.requests, "request")
    if total.hit_rate is not None:
        text += f", {total.hit_rate:.0%} of prompt tokens cached"
    if misses := sum(1 for row in rows if row.extra and row.role != Role.PROBE):
        text += f", {counted(misses, 'miss', 'misses')} for {format_usd(total.extra)} extra"
    if not total.probes:
        return f"{text}; no probes" + (" (off; `keepwarm on` allows them)" if could_turn_on else "")
    net = format_usd(total.net, signed=True)
    text += f"; {counted(total.probes, 'probe')}, spent {format_usd(total.spent)}"
    text += f", saved {format_usd(total.saved)}, net {net}"
    if total.unverified:
        text += f"; {format_usd(total.unverified)} more is unverified"
    if any(row.notional for row in rows):
        text += f" (notional dollars; probes read {total.probe_tokens:,} tokens)"
    return text
