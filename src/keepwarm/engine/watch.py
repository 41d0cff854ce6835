"""Turns the idle periods of conversations into lessons.

An idle period is reported band by band as it goes on, not once at its end. Otherwise only those
that end in a return would be learned from, and not those of a user who left or a killed process.
"""

import math
from collections.abc import Callable, Iterator, Mapping

from keepwarm.engine.calls import Role
from keepwarm.engine.conversations import Conversation, IdlePeriod
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.timers import Timers
from keepwarm.engine.waits import is_wake_up, waits_for
from keepwarm.learning.idle_times import IdleKind
from keepwarm.learning.lessons import ConversationEnded, IdleSpan, Lesson


class IdleWatch:
    def __init__(
        self,
        conversations: Mapping[str, Conversation],
        profile_of: Callable[[Conversation], CacheProfile],
    ) -> None:
        self._conversations, self._profile_of = conversations, profile_of
        self._timers = Timers()

    @property
    def wakeup_at(self) -> float:
        return self._timers.earliest

    def watch(self, conversation: Conversation) -> None:
        period = conversation.period
        if period.finished is not None and period.watched_s is not None:
            idle_times = self._profile_of(conversation).idle_times(period.kind)
            end_s = idle_times.band_end_s(period.watched_s)
            self._timers.arm(conversation.id, period.finished + end_s)

    def due(self, now: float) -> Iterator[Lesson]:
        while self._timers.earliest <= now:
            conversation = self._conversations.get(self._timers.pop()[1])
            period = conversation.period if conversation else None
            if not (conversation and period) or period.finished is None or period.watched_s is None:
                continue
            idle_times = self._profile_of(conversation).idle_times(period.kind)
            end_s = period.watched_s
            while period.finished + idle_times.band_end_s(end_s) <= now:
                end_s = idle_times.band_end_s(end_s)
            if end_s > period.watched_s:
                kind = waits_for(conversation, period, now)
                yield _lesson(period, kind, period.watched_s, end_s, 0.0)
                period.watched_s = end_s
                if conversation.role is Role.MAIN and idle_times.band_end_s(end_s) == math.inf:
                    yield ConversationEnded(period.request.prompt.target.cache, promptly=False)
            self.watch(conversation)

    def end(
        self, conversation: Conversation, period: IdlePeriod, at: float, reused: float = 0.0
    ) -> list[Lesson]:
        """Returns what a period teaches now that a request, an exit or a compaction ends it."""
        start_s, period.watched_s = period.watched_s, None
        if period.finished is None or start_s is None:
            return []
        end_s, kind = at - period.finished, waits_for(conversation, period, at)
        idle_times = self._profile_of(conversation).idle_times(kind)
        if is_wake_up(conversation, at):
            reused = 0.0  # The clock brought this return, so it says nothing of the user.
        lessons: list[Lesson] = []
        if idle_times.teaches(end_s):
            conversation.paces[kind].observe(idle_times, end_s, reused)
            lessons.append(_lesson(period, kind, min(start_s, end_s), end_s, reused))
        exited = conversation.session.ended and conversation.role is Role.MAIN
        if exited and idle_times.band_end_s(start_s) < math.inf:  # Later, it was counted as open.
            promptly = not idle_times.teaches(end_s)
            lessons.append(ConversationEnded(period.request.prompt.target.cache, promptly))
        return lessons


def _lesson(
    period: IdlePeriod, kind: IdleKind, start_s: float, end_s: float, reused: float
) -> IdleSpan:
    cache, tokens = period.request.prompt.target.cache, period.request.cacheable
    return IdleSpan(cache, kind, start_s, end_s, tokens, reused)
