"""A check's result, for people and for programs."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

from keepwarm.check.advice import Advice, Probe, findings, probe
from keepwarm.check.comparison import Comparison, compare
from keepwarm.check.prompt import SavedRequest
from keepwarm.engine.settings import Settings
from keepwarm.money import Money, format_usd, to_usd
from keepwarm.text import counted
from keepwarm.why.misses import findings_lines, wrapped
from keepwarm.why.shapes import for_logs


@dataclass(frozen=True)
class Verdict:
    """The findings and the probe are those of the last request given."""

    saved: SavedRequest
    findings: list[Advice]
    probe: Probe
    comparison: Comparison | None


def judge(
    first: SavedRequest, following: SavedRequest | None, settings: Settings, *, shows_words: bool
) -> Verdict:
    last = following or first
    comparison = compare(first, following) if following else None
    if comparison and not shows_words:
        comparison = replace(comparison, findings=list(map(for_logs, comparison.findings)))
    return Verdict(last, findings(last), probe(last, settings), comparison)


def as_json(verdict: Verdict) -> dict[str, Any]:
    saved = verdict.saved
    return {
        "model": saved.model,
        "provider": saved.provider.name,
        "dialect": saved.request.dialect.name,
        "estimated_tokens": saved.tokens,
        "price_source": saved.price and saved.price.source,
        "notional": saved.provider.subscription,
        "findings": [finding._asdict() for finding in verdict.findings],
        "probe": {
            "possible": not verdict.probe.objection,
            "reason": verdict.probe.objection or None,
            "cost_usd": _usd(verdict.probe.cost),
        },
        "prefix": verdict.comparison and _comparison_as_json(verdict.comparison),
    }


def in_words(verdict: Verdict) -> Iterator[str]:
    saved = verdict.saved
    if verdict.comparison:
        yield from _comparison_in_words(verdict.comparison)
        yield ""
    subject = "The next request" if verdict.comparison else "The request"
    yield from wrapped(
        f"{subject}: {saved.model}, in the {saved.request.dialect.name} dialect, "
        f"about {counted(saved.tokens, 'token')}."
    )
    for message in [finding.message for finding in verdict.findings] or [_nothing_found(saved)]:
        yield from wrapped(message, "- ")
    if verdict.probe.cost is None:
        yield from wrapped(f"It cannot be probed: {verdict.probe.objection}.", "- ")
    else:
        yield f"- It can be probed, for about {format_usd(verdict.probe.cost)} a time."
    yield ""
    notional = "notional " if saved.provider.subscription else ""
    dollars = f", and so are {notional}dollars ({saved.price.source})" if saved.price else ""
    yield from wrapped(f"Tokens are estimated from the text's size{dollars}.")


def _nothing_found(saved: SavedRequest) -> str:
    if saved.provider.name == "generic":
        return "No time or id stands early in it. For its provider's rules, give --provider."
    return "Nothing stands in the way of caching it."


def _comparison_in_words(found: Comparison) -> Iterator[str]:
    if found.where is None:
        yield "The prefix holds: the next request repeats all of the first."
        yield f"They share about {counted(found.shared_tokens, 'token')}."
        return
    if found.findings:
        yield from findings_lines("The cache misses", found.findings)
    else:
        at = "" if found.offset is None else f", at offset {found.offset}"
        yield from wrapped(f"The prefix holds. After it, {found.where}{at}.")
    yield ""
    share = int(found.share * 100)
    yield f"They share about {counted(found.shared_tokens, 'token')}, {share}% of the first."
    if found.lost_tokens:
        cost = "" if found.extra is None else f", which costs {format_usd(found.extra)} more"
        lost = counted(found.lost_tokens, "token")
        yield from wrapped(f"Each turn like this misses about {lost}{cost}.")


def _comparison_as_json(found: Comparison) -> dict[str, Any]:
    fields = {name: value for name, value in asdict(found).items() if name != "extra"}
    return fields | {"share": round(found.share, 6), "extra_usd": _usd(found.extra)}


def _usd(amount: Money | None) -> float | None:
    return None if amount is None else to_usd(amount)
