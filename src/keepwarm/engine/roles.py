"""What a request is for. These functions only read, so no request can teach a wrong answer."""

from keepwarm.engine.calls import Role
from keepwarm.engine.conversations import Conversation, IdlePeriod, SeenRequest, Session
from keepwarm.learning.idle_times import IdleKind
from keepwarm.providers.catalog import HIT_SHARE
from keepwarm.wire.outline import ToolResults
from keepwarm.wire.sender import Purpose

_WAITS_FOR_SUBAGENTS_S = 3600


def purpose_of(
    request: SeenRequest, label: Purpose, session: Session, continued: Conversation | None
) -> Purpose:
    """Tells a turn from a side request or a compaction. The agent's own label always wins."""
    if label:
        return label
    if session.compacting and not request.origin.subagent:
        return Purpose.COMPACTION
    if session.uses_tools and not request.outline.tools:
        return Purpose.SIDE
    if continued and _is_a_remark(request, continued):
        return Purpose.SIDE
    return Purpose.TURN


def _is_a_remark(request: SeenRequest, conversation: Conversation) -> bool:
    """Whether it puts one short question after the last turn's reply, and is not meant to go on.

    That shows where the agent has announced no prompt, or has not asked to cache the question. A
    request that goes on from a remark is a turn again, so a mistake here lasts for one request.
    """
    turn, new, session = conversation.request, request.outline, conversation.session
    is_in_a_turn = conversation.awaits_tool or new.tool_results is ToolResults.LAST
    if conversation.role is not Role.MAIN or is_in_a_turn:
        return False
    if session.announces_prompts:
        is_unasked = session.settled_at is not None and session.settled_at <= request.started
    else:
        # Some programs never cache their question, and then only going on tells a turn.
        goes_on = turn.outline.leaves_ask_uncached and new.asked_at > turn.outline.asked_at
        is_unasked = new.leaves_ask_uncached and not goes_on
    return (
        is_unasked
        and new.asked_at <= turn.outline.messages + 1
        and turn.prompt.cached_size >= HIT_SHARE * request.prompt.cached_size
        and request.prompt.change_from(turn.prompt) is None
    )


def is_unlabelled_subagent(request: SeenRequest, main: Conversation) -> bool:
    """Whether it starts a fresh history under other instructions while the main agent may wait."""
    new, old = request.outline, main.request.outline
    if new.asked_at and not main.awaits_tool:
        return False  # It has replies in it, as after a compaction, and nobody awaits its result.
    waiting = main.turn_running or request.started - main.period.started < _WAITS_FOR_SUBAGENTS_S
    return (
        waiting
        and not main.period.is_released
        and (new.system, new.tools) != (old.system, old.tools)
        and not new.prefixes.shared_messages(old.prefixes)
        and (bool(old.tools) or new.prefixes.size < old.prefixes.size)
    )


def is_prompt(conversation: Conversation, before: IdlePeriod | None) -> bool:
    """Whether the user typed its latest turn, for an agent that does not announce prompts.

    A retry is no prompt, nor is a tool's result, nor a history that was compacted in mid-turn.
    """
    if conversation.awaits_retry:
        return False
    if (results := conversation.request.outline.tool_results) is not ToolResults.NONE:
        return results is ToolResults.BEFORE_A_PROMPT
    if before is None:
        return True
    last = before.request.outline
    was_summed_up = last.tool_results is ToolResults.LAST and last.leaves_ask_uncached
    return not (before.kind is IdleKind.TOOL or was_summed_up)
