"""What an idle period waits for, which decides how likely a return is.

The last reply says whether a tool or the user comes next. A subagent's own requests show that it
is at work. Only the agent can tell of its background tasks and of a wake-up at a set time.
"""

import math

from keepwarm.engine.calls import Role
from keepwarm.engine.conversations import Conversation, IdlePeriod
from keepwarm.learning.idle_times import IdleKind

_LONGEST_SILENCE_S = 1800.0
"""A subagent that has waited longer for a tool is taken to have been stopped."""
_HANDOVER_S = 30.0
"""The time that an agent is given to act on a subagent's answer or on a wake-up."""
_LONGEST_TASK_S = 3600.0
"""A task that has run for longer is taken for a server, which wakes nobody."""


def waits_for(conversation: Conversation, period: IdlePeriod, now: float) -> IdleKind:
    session = conversation.session
    if conversation.role is Role.SUBAGENT:
        return IdleKind.PARENT if _has_answered(period) else period.kind
    if any(now < _awaited_until(other) for other in session.conversations.values()):
        return IdleKind.SUBAGENT
    has_task = any(now - since < _LONGEST_TASK_S for since in session.tasks.values())
    return IdleKind.TASK if has_task and period.kind is not IdleKind.TOOL else period.kind


def is_finished(conversation: Conversation) -> bool:
    """Returns whether it is a subagent that has given its answer."""
    return conversation.role is Role.SUBAGENT and _has_answered(conversation.period)


def is_held(conversation: Conversation, now: float) -> bool:
    """Returns whether a hold covers it, as it does a subagent only while that works."""
    if conversation.session.held_until <= now or is_finished(conversation):
        return False
    return conversation.role is Role.MAIN or now < _awaited_until(conversation)


def woken_by(conversation: Conversation, now: float) -> float:
    """Returns when a wake-up is sure to have brought a request, or infinity if none is set."""
    by = conversation.session.wakes_at + _HANDOVER_S
    return by if conversation.role is Role.MAIN and now < by else math.inf


def is_wake_up(conversation: Conversation, at: float) -> bool:
    return conversation.role is Role.MAIN and abs(at - conversation.session.wakes_at) < _HANDOVER_S


def _has_answered(period: IdlePeriod) -> bool:
    return period.kind is IdleKind.USER or period.is_last


def _awaited_until(conversation: Conversation) -> float:
    period = conversation.period
    if conversation.role is not Role.SUBAGENT:
        return -math.inf
    if period.finished is None:
        return math.inf
    return period.finished + (_HANDOVER_S if _has_answered(period) else _LONGEST_SILENCE_S)
