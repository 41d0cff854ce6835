"""The further rules for probes that the agent builds itself, from its settings of the moment.

Such a probe is the request, its reply and one short message. So the first also writes the reply
to the cache, and any change of settings would make it write everything.
"""

from keepwarm.engine.conversations import Session
from keepwarm.engine.policy.mode import PlanningContext
from keepwarm.engine.reasons import Reason, Why
from keepwarm.money import Money

NEARLY_USED_UP = 90.0
"""The percentage of a plan's limit from which the rest is left for the user's own work."""
PLAN_USED_UP = "the plan's limit is nearly used up"
NEEDS_CONSENT = Reason(Why.ONLY_HELD, "a hold on a login needs `keepwarm set planprobes=true`")
OUTLASTS_HOLD = Reason(Why.ONLY_HELD, "the cache will outlast the hold, so no probe is needed")
_NOT_HELD = Reason(
    Why.ONLY_HELD, "a login is probed only during a hold, as in `/keepalive hold 2h`"
)


def objection(context: PlanningContext, *, held: bool) -> Reason | None:
    if not context.request.only_held:
        return None
    if not held:
        return _NOT_HELD
    if (context.conversation.session.plan_used or 0) >= NEARLY_USED_UP:
        return Reason(Why.QUOTA, PLAN_USED_UP)
    return None if context.settings.planprobes else NEEDS_CONSENT


def is_on_a_login(session: Session) -> bool:
    return any(one.request.only_held for one in session.conversations.values())


def reply_cost(context: PlanningContext, probes: int) -> Money:
    """Returns what the last reply adds to the price of so many probes."""
    request, price = context.request, context.profile.price
    if not (request.is_rebuilt and request.billed and price and probes):
        return 0
    written = 0 if request.reply_is_cached else context.profile.premium(request.tokens)
    return request.billed.last_pass.output * (probes * price.at(request.tokens).read + written)
