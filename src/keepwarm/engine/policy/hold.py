"""The user's word that they will be back: the probes that it takes, and what they would cost."""

import math
from dataclasses import dataclass, replace
from operator import mul

from keepwarm.engine.policy import rebuilt
from keepwarm.engine.policy.cadences import Fixed
from keepwarm.engine.policy.mode import CadenceMode, PlanningContext, starting_cadence_s
from keepwarm.engine.reasons import Plan, Reason, Why
from keepwarm.money import Money

_RISK_OF_A_MISS = 0.1
_FEWEST_STRAYS = 0.005


class Held(CadenceMode):
    """Probes at a pace that is safe, since one miss would cost all that the hold can save."""

    def cadence(self, context: PlanningContext) -> tuple[float, str]:
        profile = context.profile
        lifetime_s, risk = 0.0, 0.0
        for lifetime_s, chance in profile.belief.likely():  # noqa: B007
            if (risk := risk + chance) > _RISK_OF_A_MISS:
                break
        safe_s = lifetime_s - profile.margin_s(lifetime_s)
        if context.settings.mode == "fixed":
            return min(safe_s, Fixed().cadence(context)[0]), "held"
        return safe_s if profile.belief.known else min(safe_s, starting_cadence_s(profile)), "held"

    def until(self, end: float, context: PlanningContext) -> Plan:
        """Plans the probes that reach this time, which are none if the entry lives that long."""
        plan = self.next_probe(context)
        probes = max(0, math.ceil((end - plan.deadline) / plan.cadence_s))
        return replace(plan, probes=probes, held=True)


def stray_share(context: PlanningContext) -> float:
    """Returns the share of probes that are expected to miss a live entry, if worth a mention."""
    share = context.profile.belief.stray_given(context.profile.target.rules.stray_share)
    return share if share > _FEWEST_STRAYS else 0.0


def rest_pays(context: PlanningContext) -> bool:
    """Whether the probes that a hold needs after the next are expected to cost less than a miss."""
    later = Held().until(context.conversation.session.held_until, context).probes - 1
    return later * (context.probe_price + _stray_price(context)) <= context.miss_cost


def _stray_price(context: PlanningContext) -> Money:
    return round(stray_share(context) * context.miss_cost)


@dataclass(frozen=True, slots=True)
class HoldQuote:
    """Durations count from now."""

    objection: Reason | None = None
    """Why nothing can be held. There are then no figures, unless only consent is lacking."""
    probes: int = 0
    cost: Money = 0
    """Of all those probes if they hit, whether or not something cuts them short."""
    stray_share: float = 0.0
    stray_cost: Money = 0
    """What those that miss for no reason are expected to add."""
    miss_cost: Money = 0
    """What the return costs above a hit, if the cache has expired by then."""
    miss_tokens: int = 0
    pays_for_s: float = 0.0
    """The longest hold that costs no more than the miss."""
    cut_short_by: Why | None = None
    lasts_s: float = 0.0
    """As long as was asked, unless it is cut short."""
    cap_needed: Money = 0
    notional: bool = False
    probe_tokens: int = 0
    """What all those probes read."""
    plan_used: float | None = None

    @property
    def pays(self) -> bool:
        return self.cost + self.stray_cost <= self.miss_cost


def quote(
    contexts: list[PlanningContext], duration_s: float, spent_today: Money | None
) -> HoldQuote:
    """Prices a hold of one session's conversations, none of which a guardrail stops."""
    first = contexts[0]
    settings, now, spent = first.settings, first.now, first.conversation.session.spent
    plans = [Held().until(now + duration_s, context) for context in contexts]
    counts = [int(plan.probes) for plan in plans]
    prices, strays = [one.probe_price for one in contexts], list(map(_stray_price, contexts))
    cost = sum(map(mul, counts, prices)) + sum(map(rebuilt.reply_cost, contexts, counts))
    tokens = [context.miss_tokens(now + duration_s) for context in contexts]
    premiums = [context.profile.premium(context.request.tokens) for context in contexts]
    miss_cost = sum(map(mul, tokens, premiums))

    def bought_s(budget: Money, surcharge: Money = 0) -> float:
        rounds = max(0, budget) // max(1, sum(prices) + surcharge)
        return min(plan.deadline + rounds * plan.cadence_s for plan in plans) - now

    ends: list[tuple[float, Why | None]] = [(duration_s, None)]
    if settings.cap and spent + cost > settings.cap:
        ends.append((bought_s(settings.cap - spent), Why.CAP))
    if settings.dailycap and spent_today is not None and spent_today + cost > settings.dailycap:
        ends.append((bought_s(settings.dailycap - spent_today), Why.DAILYCAP))
    for context, plan in zip(contexts, plans, strict=True):
        if context.login_expires is not None:
            allowed = max(0, math.ceil((context.login_expires - plan.at) / plan.cadence_s))
            ends.append((plan.deadline + allowed * plan.cadence_s - now, Why.LOGIN_EXPIRES))
    lasts_s, cut_short_by = min(ends, key=lambda end: end[0])
    return HoldQuote(
        probes=sum(counts),
        cost=cost,
        stray_share=max(map(stray_share, contexts)),
        stray_cost=sum(map(mul, counts, strays)),
        miss_cost=miss_cost,
        miss_tokens=sum(tokens),
        pays_for_s=bought_s(miss_cost, sum(strays)),
        cut_short_by=cut_short_by,
        lasts_s=lasts_s,
        cap_needed=spent + cost,
        probe_tokens=sum(map(mul, counts, (context.request.tokens for context in contexts))),
        plan_used=first.conversation.session.plan_used,
        notional=first.profile.target.notional,
    )
