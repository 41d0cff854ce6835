"""A study as JSON."""

from collections.abc import Sequence
from typing import Any

from keepwarm.agents.logs import LoggedConversation, LogReading
from keepwarm.money import Money, to_usd
from keepwarm.whatif.actions import actions, long_tier_command, recommendation
from keepwarm.whatif.cache import LoggedCache
from keepwarm.whatif.lifetime import ImpliedLifetime
from keepwarm.whatif.study import MODES, Study
from keepwarm.whatif.trial import TrialResult


def as_data(
    conversations: Sequence[LoggedConversation], reading: LogReading, study: Study
) -> dict[str, Any]:
    modes = {mode: study.as_set(mode) for mode in MODES} if study.probed else {}
    has_both = study.settings.cap and study.settings.maxidle_s
    advice, is_in_doubt = recommendation(study), study.is_lifetime_in_doubt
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
        "expiry_usd": to_usd(sum(cache.expiry for cache in study.caches)),
        "notional": any(cache.notional and cache.price for cache in study.caches),
        "caches": [_cache(cache) for cache in study.caches],
        "modes": {mode: _outcome(study.result(each)) for mode, each in modes.items()},
        "modes_with_exits": {
            mode: _outcome(study.result(each, exits=True)) for mode, each in modes.items()
        },
        "limits": {
            "mode": study.best.mode,
            "cap_cost_usd": _usd(study.cost_of("cap")),
            "maxidle_cost_usd": _usd(study.cost_of("maxidle")),
            "both_cost_usd": _usd(study.cost_of("cap", "maxidle")) if has_both else None,
            "advised_cap_usd": _usd(study.best.cap),
            "advised_maxidle_s": study.best.maxidle_s,
        },
        "1h_tier": [
            {
                **user._asdict(),
                "net_usd": to_usd(net),
                "command": long_tier_command(user),
            }
            for user, net in study.long_tier_savings.items()
        ],
        "net_range_usd": list(map(to_usd, study.net(study.best))) if is_in_doubt else None,
        "actions": [
            {
                "kind": action.kind,
                "saving_usd": to_usd(action.saving.low),
                "saving_range_usd": list(map(to_usd, action.saving)),
                "needs_api_key": action.needs_api_key,
                "command": "; ".join(action.commands),
                "text": action.text,
            }
            for action in actions(study)
        ],
        "recommendation": {
            "choice": advice.choice,
            "text": advice.text,
            "commands": advice.commands,
            "net_usd": to_usd(advice.saving.low),
            "needs_api_key": advice.needs_api_key,
        },
    }


def _cache(cache: LoggedCache) -> dict[str, Any]:
    return {
        "provider": cache.key.seller,
        "model": cache.key.model,
        "tier": cache.key.tier or None,
        "agents": cache.history.agents,
        "requests": sum(1 for _ in cache.history.requests()),
        "notional": cache.notional,
        "not_probed": cache.obstacle,
        "input_bill_usd": _usd(cache.bill if cache.price else None),
        "expiry_usd": _usd(cache.expiry if cache.price else None),
        "expiries": len(cache.expired),
        "expired_tokens": cache.expired_tokens,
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
