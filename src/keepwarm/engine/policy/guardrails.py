"""The limits that bind in every mode, each with the words that the user sees."""

import math
from dataclasses import replace

from keepwarm.durations import format_duration
from keepwarm.engine.conversations import Phase
from keepwarm.engine.policy import hold
from keepwarm.engine.policy.mode import PlanningContext
from keepwarm.engine.reasons import DONE, Plan, Reason, Why
from keepwarm.engine.settings import MOST_BEHIND, Settings
from keepwarm.money import Money, format_usd
from keepwarm.text import counted
from keepwarm.wire.failure import Failure, Trouble

_BEHIND = Reason(
    Why.CAP, f"paused: a probe would put the session {format_usd(MOST_BEHIND)} behind its savings"
)
_TOO_RARE_FOR_CHANCE = 0.01
_STOPS_AT_ONCE = {
    Trouble.LOGIN: (Why.LOGIN, "the login or key was rejected"),
    Trouble.QUOTA: (Why.QUOTA, "the quota or balance is used up"),
    Trouble.REFUSED: (Why.REFUSED, "the provider refused this login or client"),
}


def forbidden(context: PlanningContext, *, held: bool) -> Reason | None:
    """Returns why no probe may leave, not even one that the user asks for."""
    conversation, period, request, profile, *_ = context
    if period.is_released:
        return period.reason
    if request.no_probe or request.capture is None:
        return Reason(Why.UNSAFE, f"only observed: {request.no_probe}")
    if off := switched_off(context):
        return off
    if context.ledger_fault:
        return Reason(Why.LEDGER, f"the caps cannot be counted: {context.ledger_fault}")
    if request.tokens < (smallest := profile.smallest):
        return Reason(Why.TOO_SMALL, f"prefix too small: {request.tokens} tokens, under {smallest}")
    if profile.price is None:
        return Reason(
            Why.NO_PRICE, "its model has no price; `keepwarm status` says how to give one"
        )
    if request.billed and (tier := request.billed.conditions.unknown_tier):
        return Reason(Why.NO_PRICE, f"only observed: the price of the tier '{tier}' is unknown")
    if not profile.premium(request.tokens):
        return Reason(Why.NOT_WORTH_IT, "a cached read costs no less than a miss")
    if not profile.known.renews:
        return Reason(Why.NOT_RENEWED, "the lab found that probes do not renew this cache")
    if conversation.probing:
        return Reason(Why.PROBING, "a probe is in flight")
    is_capped = hit_price(context) > _left_in_session(context, held=held)
    done = DONE if period.phase is Phase.DONE else None
    return _capped(context.settings) if is_capped else done


def switched_off(context: PlanningContext) -> Reason | None:
    """Returns why probes are off. A hold on a login has a consent of its own, and no `on`."""
    settings, session = context.settings, context.conversation.session.name
    if context.is_stopping:
        return Reason(Why.OFF, "keepwarm is stopping")
    if settings.fault:
        return Reason(Why.OFF, f"stopped until this is mended: {settings.fault}")
    if settings.switch(session) is False:
        return Reason(Why.OFF, "off, only observing; `keepwarm on --session` allows probes")
    if context.request.only_held or settings.is_enabled(session):
        return None
    return Reason(Why.OFF, "off, only observing; `keepwarm on` allows probes")


def _left_in_session(context: PlanningContext, *, held: bool) -> float:
    settings, session = context.settings, context.conversation.session
    if settings.cap is None and held:
        return math.inf
    if settings.cap is None and settings.mode == "auto":
        return MOST_BEHIND + session.saved - session.spent
    return settings.session_cap - session.spent if settings.session_cap else math.inf


def left_in_period(context: PlanningContext) -> float:
    """Returns what `auto` may yet spend on this idle period: with no `maxidle`, up to the miss."""
    if context.settings.mode == "auto" and context.settings.maxidle_s is None:
        return context.miss_cost - context.period.spent
    return math.inf


def _capped(settings: Settings) -> Reason:
    if not (cap := settings.session_cap):
        return _BEHIND
    return Reason(Why.CAP, f"paused: a probe would pass the session's cap of {format_usd(cap)}")


def hit_price(context: PlanningContext) -> Money:
    """Returns what must fit under the caps. Dense text can have twice the tokens guessed for it."""
    return context.probe_price * (1 if context.request.billed else 2)


def miss_surcharge(context: PlanningContext) -> Money:
    """Returns the most that a probe can cost above its price as a hit."""
    tokens = context.request.tokens
    return tokens * context.profile.premium(tokens) * (1 if context.request.billed else 2)


def overpriced(context: PlanningContext, *, held: bool) -> Reason | None:
    """Returns a reason if a probe costs more than it can save. A hold needs a bill to show it."""
    if held and context.profile.known.probe_billed is None:
        return None
    if (price := context.probe_price) <= (most := context.miss_cost):
        return None
    costs, saves = format_usd(price), format_usd(most)
    return Reason(Why.NOT_WORTH_IT, f"a probe costs {costs}, and could save only {saves}")


def over_cap(
    settings: Settings, price: Money, session_spent: Money, spent_today: Money
) -> Reason | None:
    """Returns the cap that a probe would pass. Only the ledger can give `spent_today`."""
    if settings.session_cap and session_spent + price > settings.session_cap:
        return _capped(settings)
    if settings.dailycap and spent_today + price > settings.dailycap:
        limit = format_usd(settings.dailycap)
        return Reason(Why.DAILYCAP, f"paused: a probe would pass the dailycap of {limit}")
    return None


def bounded(plan: Plan, context: PlanningContext, retry_after: float) -> Plan | Reason:
    """Returns the mode's plan, put off after a failure, or dropped if it would come too late."""
    period, settings, now = context.period, context.settings, context.now
    if now < plan.deadline <= retry_after:
        return Reason(Why.RETRY_AFTER, "the provider's Retry-After outlasts the entry")
    asked = "the provider asks for a wait" if retry_after > plan.at else ""
    cause = f", since {why}" if (why := period.held_up_by or asked) else ""
    at = max(plan.at, retry_after, period.not_before)
    if period.last_probe_failed_at is not None:
        backoff_s = (plan.deadline - plan.at) / 4 * 2 ** min(period.errors - 1, 20)
        at = max(at, period.last_probe_failed_at + min(backoff_s, plan.cadence_s))
    idle_since = now if period.finished is None else period.finished
    leaves = at if period.overslept and now >= plan.deadline else max(at, now)
    if settings.idle_limit_s and leaves - idle_since > settings.idle_limit_s and not plan.held:
        limit = format_duration(settings.idle_limit_s)
        return Reason(Why.MAXIDLE, f"the next probe would come after maxidle ({limit})")
    if now >= plan.deadline:
        when = "during sleep" if period.overslept else "before a probe could leave"
        return Reason(Why.EXPIRED, f"expired {when}{cause}")
    if at >= plan.deadline:
        return Reason(Why.EXPIRED, f"the entry expires before a retry{cause}")
    if context.login_expires is not None and max(at, now) >= context.login_expires:
        return Reason(Why.LOGIN_EXPIRES, "the login's token expires before the next probe")
    if at == plan.at:
        return plan
    return replace(plan, at=at, margin_s=(plan.deadline - at) / 2, text=f"waiting{cause}")


def room(context: PlanningContext, *, held: bool = False) -> tuple[float, float]:
    """Returns the latest time at which a probe may leave, and how many the cap pays for."""
    settings, finished, price = context.settings, context.period.finished, context.probe_price
    latest = math.inf if context.login_expires is None else context.login_expires
    if settings.idle_limit_s and finished is not None and not held:
        latest = min(latest, finished + settings.idle_limit_s)
    left = _left_in_session(context, held=context.is_held)
    if not held:
        left = min(left, left_in_period(context))
    return latest, left // price if price and left < math.inf else math.inf


def warm_until(plan: Plan, context: PlanningContext) -> float:
    """Returns when the entry will expire, if every probe that is planned and allowed is a hit."""
    latest, affordable = room(context, held=plan.held)
    in_time = math.inf if latest == math.inf else 1 + (latest - plan.at) // plan.cadence_s
    return plan.deadline + max(0, min(plan.probes, affordable, in_time)) * plan.cadence_s


def last_fault(failure: Failure | None) -> str:
    return failure.message if failure else "its reply did not say what was cached"


def _goes_on_after_a_miss(context: PlanningContext) -> bool:
    """With `miss` unset, `auto` and a hold go on while chance explains it and the rest pays."""
    misses, settings = context.period.misses, context.settings
    if context.request.is_rebuilt:
        return False
    if settings.miss is not None:
        return misses < settings.miss
    if misses > 1 and context.profile.belief.stray**misses < _TOO_RARE_FOR_CHANCE:
        return False
    return hold.rest_pays(context) if context.is_held else settings.mode == "auto"


def pause_after(context: PlanningContext, failure: Failure | None) -> Reason | None:
    """Returns the pause, if any, that is called for by the probe which left in this context."""
    period = context.period
    if failure and failure.trouble in _STOPS_AT_ONCE:
        why, text = _STOPS_AT_ONCE[failure.trouble]
        return Reason(why, f"paused: {text} ({failure.message})")
    if period.errors >= context.settings.errors:
        last = last_fault(failure)
        return Reason(Why.ERRORS, f"paused after {counted(period.errors, 'failed probe')} ({last})")
    if period.misses and not _goes_on_after_a_miss(context):
        return Reason(Why.MISSES, f"paused after {counted(period.misses, 'missed probe')}")
    return None
