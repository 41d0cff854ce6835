"""What the closing summary tells a user whose plan is never probed by a mode."""

from collections.abc import Iterator, Sequence

from keepwarm.engine.calls import Cause, Role
from keepwarm.engine.settings import Settings
from keepwarm.money import DOLLAR, format_usd
from keepwarm.providers.catalog import identify
from keepwarm.providers.pricing import price_for
from keepwarm.store.rows import Row

_HOUR_S, _LONG_TIER = 3600, "CLAUDE_CODE_SUBAGENT_PROMPT_CACHE_TTL=1h"
_WORTH_SAYING = DOLLAR // 20


def is_on_a_login(rows: Sequence[Row], settings: Settings) -> bool:
    """Whether every row is a login's, so that `keepwarm on` would change nothing."""
    sellers = (
        identify(provider_id=settings.route(route).provider or route, url=url)
        for route, url in {(row.route, row.upstream) for row in rows}
    )
    is_probed = any(one.subscription and not one.observe_only for one in sellers)
    return all(row.notional for row in rows) and not is_probed


def advice(rows: Sequence[Row], settings: Settings) -> Iterator[str]:
    """Advises the hour's tier for subagents, if the expiries that it spares outweigh its price."""
    gain = 0
    for row in rows:
        if (row.agent, row.role, row.tier) != ("claude", Role.SUBAGENT, "5m"):
            continue
        price = price_for(identify(model=row.model), row.model, settings.prices)
        if price is None or price.write <= price.read:
            continue
        is_spared = row.cause == Cause.EXPIRED and (row.age_s or 0) < _HOUR_S
        spared = row.extra if is_spared else 0
        written = (row.written_tokens or 0) - spared // (price.write - price.read)
        gain += spared - max(0, written) * (price.write_long - price.write)
    if gain >= _WORTH_SAYING:
        yield f"subagents would have cost {format_usd(gain)} less (notional) with {_LONG_TIER}"
