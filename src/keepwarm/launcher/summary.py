"""What `run` says once the agent has ended."""

from keepwarm.agents.base import Agent
from keepwarm.control.spec import ProxySpec
from keepwarm.money import format_usd
from keepwarm.store.database import LedgerError
from keepwarm.store.ledger import Ledger
from keepwarm.store.rows import Row, Sums, sums_of
from keepwarm.text import counted


def summary(spec: ProxySpec, agent: Agent, *, enabled: bool) -> str:
    try:
        with Ledger() as ledger:
            rows = ledger.rows_of(spec.name, since=spec.given_at)
    except LedgerError as error:
        return f"no summary, and no probes: {error}"
    if not rows:
        return f"no request came through the proxy. {agent.why_no_requests}"
    return _in_words(rows, enabled)


def _in_words(rows: list[Row], enabled: bool) -> str:
    total = Sums(*map(sum, zip(*map(sums_of, rows), strict=True)))
    text = counted(total.requests, "request")
    if total.prompt_tokens:
        text += f", {total.cached_tokens / total.prompt_tokens:.0%} of prompt tokens cached"
    if not total.probes:
        return f"{text}; no probes" + ("" if enabled else " (off; `keepwarm on` allows them)")
    net = format_usd(total.saved - total.spent, signed=True)
    text += f"; {counted(total.probes, 'probe')}, spent {format_usd(total.spent)}"
    text += f", saved {format_usd(total.saved)}, net {net}"
    if total.unverified:
        text += f"; {format_usd(total.unverified)} more is unverified"
    if any(row.notional for row in rows):
        text += f" (notional dollars; probes read {total.probe_tokens:,} tokens)"
    return text
