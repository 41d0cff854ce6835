"""Turns the idle periods of conversations into lessons.

An idle period is reported band by band as it goes on, not once at its end. Otherwise only those
that end in a return would be learned from, and not those of a user who left or a killed process.
"""

import math
from collections.abc import Callable, Iterator, Mapping

from keepwarm.engine.calls import Role
from keepwarm.engine.conversations import Conversation, IdlePeriod
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.protocol import Target
from keepwarm.engine.timers import Timers
from keepwarm.learning.lessons import ConversationEnded, IdleSpan, Lesson


class IdleWatch:
    def __init__(
        self, conversations: Mapping[str, Conversation], profile: Callable[[Target], CacheProfile]
    ) -> None:
        self._conversations = conversations
        self._profile = profile
        self._timers = Timers()

    @property
    def wakeup_at(self) -> float:
        return self._timers.earliest

    def watch(self, conversation: Conversation) -> None:
        period = conversation.period
        if period.finished is not None and period.watched_s is not None:
            idle_times = self._profile(period.target).idle_times(period.idle_kind)
            self._timers.arm(
                conversation.id, period.finished + idle_times.band_end_s(period.watched_s)
            )

    def due(self, now: float) -> Iterator[Lesson]:
        while self._timers.earliest <= now:
            conversation = self._conversations.get(self._timers.pop()[1])
            if conversation is None:
                continue
            period = conversation.period
            if period.finished is None or period.watched_s is None:
                continue
            idle_times = self._profile(period.target).idle_times(period.idle_kind)
            end_s = period.watched_s
            while period.finished + idle_times.band_end_s(end_s) <= now:
                end_s = idle_times.band_end_s(end_s)
            if end_s > period.watched_s:
                yield _lesson(period, period.watched_s, end_s, 0.0)
                period.watched_s = end_s
                if conversation.role is Role.MAIN and idle_times.band_end_s(end_s) == math.inf:
                    yield ConversationEnded(period.target.cache, promptly=False)
            self.watch(conversation)

    def end(
        self, conversation: Conversation, period: IdlePeriod, at: float, reused: float = 0.0
    ) -> list[Lesson]:
        """It is over: a request came, the agent exited, or the history was compacted."""
        start_s, period.watched_s = period.watched_s, None
        if period.finished is None or start_s is None:
            return []
        end_s, idle_times = (
            at - period.finished,
            self._profile(period.target).idle_times(period.idle_kind),
        )
        lessons: list[Lesson] = []
        if idle_times.teaches(end_s):
            conversation.paces[period.idle_kind].observe(idle_times, end_s, reused)
            lessons.append(_lesson(period, min(start_s, end_s), end_s, reused))
        exited = conversation.session.ended and conversation.role is Role.MAIN
        if exited and idle_times.band_end_s(start_s) < math.inf:  # Later, it was counted as open.
            lessons.append(
                ConversationEnded(period.target.cache, promptly=not idle_times.teaches(end_s))
            )
        return lessons


def _lesson(period: IdlePeriod, start_s: float, end_s: float, reused: float) -> IdleSpan:
    return IdleSpan(period.target.cache, period.idle_kind, start_s, end_s, period.cacheable, reused)
