"""A study as JSON."""

from collections.abc import Sequence
from typing import Any, get_args

from keepwarm.agents.logs import LoggedConversation, LogReading
from keepwarm.money import Money, to_usd
from keepwarm.whatif.actions import MOST_ACTIONS, actions, recommendation, tier_command
from keepwarm.whatif.cache import LONG_TIER, Cause, LoggedCache
from keepwarm.whatif.lifetime import ImpliedLifetime
from keepwarm.whatif.spending import Spending
from keepwarm.whatif.study import MODES, SetUp, Study
from keepwarm.whatif.trial import TrialResult, tier_savings


def as_data(
    conversations: Sequence[LoggedConversation], reading: LogReading, study: Study
) -> dict[str, Any]:
    modes = {mode: SetUp(mode) for mode in MODES} if study.probed else {}
    found, least, most = actions(study), study.least_net(study.best), study.most_net(study.best)
    settings, lifted = study.settings, study.best.lifted
    advice = recommendation(found, study)
    return {
        "requests": sum(len(conversation.calls) for conversation in conversations),
        "conversations": len(conversations),
        "skipped_lines": reading.skipped,
        "left_out": {
            what.name.lower(): {str(path): count for path, count in by_log.items()}
            for what, by_log in reading.omitted.items()
        },
        "duplicates": reading.duplicates,
        "unreadable": {str(path): why for path, why in reading.unreadable.items()},
        "input_bill_usd": to_usd(sum(cache.bill for cache in study.caches)),
        "expiry_usd": to_usd(sum(cache.expired.cost for cache in study.caches)),
        "notional": any(cache.notional and cache.price for cache in study.caches),
        "spending": [_spending(each, settings.projects) for each in study.spendings],
        "caches": [_cache(cache) for cache in study.caches],
        "modes": {mode: _outcome(study.result(each)) for mode, each in modes.items()},
        "modes_with_exits": {
            mode: _outcome(study.result(each, exits=True)) for mode, each in modes.items()
        },
        "limits": {
            "mode": study.best.mode,
            "cap_cost_usd": _usd(study.cost_of("cap")),
            "maxidle_cost_usd": _usd(study.cost_of("maxidle")),
            "both_cost_usd": _usd(study.cost_of("cap", "maxidle")),
            "advised_cap_usd": None if "cap" in lifted else _usd(settings.cap),
            "advised_maxidle_s": None if "maxidle" in lifted else settings.maxidle_s,
        },
        "1h_tier": [
            {**user._asdict(), "net_usd": to_usd(net), "command": tier_command(user)}
            for user, net in tier_savings(study.probed, LONG_TIER).items()
        ],
        "net_range_usd": [to_usd(least), to_usd(most)] if study.is_lifetime_in_doubt else None,
        "actions": [
            {
                "kind": action.kind,
                "saving_usd": to_usd(action.saving),
                "saving_range_usd": [
                    to_usd(action.saving + more)
                    for more in (0, most - least if action.kind == "probes" else 0)
                ],
                "needs_api_key": action.needs_api_key,
                "command": "; ".join(action.commands),
                "text": action.text,
            }
            for action in found[:MOST_ACTIONS]
        ],
        "recommendation": {
            "choice": advice.choice,
            "text": advice.text,
            "commands": advice.commands,
            "net_usd": to_usd(advice.saving),
            "needs_api_key": advice.needs_api_key,
        },
    }


def _spending(spending: Spending, names_projects: bool) -> dict[str, Any]:
    is_priced = spending.bill > 0
    totals = {cause: spending.total(cause) for cause in get_args(Cause)}
    return {
        "paid_by": spending.kind,
        "requests": spending.requests,
        "unpriced_requests": spending.unpriced_requests,
        "uncached_tokens": spending.uncached_tokens,
        "written_again": {
            cause: {"times": times, "tokens": tokens, "cost_usd": _usd(cost if is_priced else None)}
            for cause, (times, tokens, cost) in totals.items()
        },
        "costliest": [
            {
                "time": loss.request.call.start,
                "project": (names_projects and loss.conversation.project) or None,
                "cause": loss.cause,
                "tokens": loss.tokens,
            }
            for loss in spending.costliest
        ],
    }


def _cache(cache: LoggedCache) -> dict[str, Any]:
    return {
        "provider": cache.key.seller,
        "model": cache.key.model,
        "tier": cache.key.tier or None,
        "agents": cache.agents,
        "requests": len(cache.requests),
        "notional": cache.notional,
        "not_probed": cache.obstacle,
        "input_bill_usd": _usd(cache.bill if cache.price else None),
        "expiry_usd": _usd(cache.expired.cost if cache.price else None),
        "expiries": cache.expired.times,
        "expired_tokens": cache.expired.tokens,
        "lifetime": None if cache.obstacle == "no_cache_hits" else _lifetime(cache.lifetime),
    }


def _lifetime(lifetime: ImpliedLifetime) -> dict[str, Any]:
    return {
        "pauses": lifetime.idle_periods,
        "implied_s": round(lifetime.implied_s) if lifetime.firm else None,
        "low_s": None if lifetime.open_below else round(lifetime.low_s),
        "high_s": None if lifetime.open_above else round(lifetime.high_s),
        "fades": lifetime.fades,
        "stated_s": lifetime.stated_s,
        "assumed_s": round(lifetime.assumed_s),
        "basis": lifetime.basis,
    }


def _outcome(outcome: TrialResult) -> dict[str, Any]:
    return {
        "probes": outcome.probes,
        "spent_usd": to_usd(outcome.spent),
        "saved_usd": to_usd(outcome.saved),
        "net_usd": to_usd(outcome.net),
        "notional_net_usd": to_usd(outcome.notional_net),
        "spent_at_ends_usd": to_usd(outcome.spent_at_ends),
    }


def _usd(amount: Money | None) -> float | None:
    return None if amount is None else to_usd(amount)
