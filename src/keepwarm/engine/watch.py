"""Turns the pauses of held conversations into lessons.

A pause is reported band by band as it goes on, not once at its end. Otherwise only the pauses that
end in a return would ever be learned from, and not those of a user who left or a process that was
killed.
"""

import math
from collections.abc import Callable, Iterator, Mapping

from keepwarm.engine.calls import Role
from keepwarm.engine.events import Target
from keepwarm.engine.knowledge import Terms
from keepwarm.engine.lessons import Left, Lesson, Waited
from keepwarm.engine.state import Conversation, Hold
from keepwarm.engine.timers import Timers


class PauseWatch:
    def __init__(
        self, conversations: Mapping[str, Conversation], terms: Callable[[Target], Terms]
    ) -> None:
        self._conversations = conversations
        self._terms = terms
        self._timers = Timers()

    @property
    def wakeup_at(self) -> float:
        return self._timers.earliest

    def watch(self, conversation: Conversation) -> None:
        hold = conversation.hold
        if hold.finished is not None and hold.watched_s is not None:
            absence = self._terms(hold.target).absence(hold.pause_kind)
            self._timers.arm(conversation.id, hold.finished + absence.band_end_s(hold.watched_s))

    def due(self, now: float) -> Iterator[Lesson]:
        while self._timers.earliest <= now:
            conversation = self._conversations.get(self._timers.pop()[1])
            if conversation is None:
                continue
            hold = conversation.hold
            if hold.finished is None or hold.watched_s is None:
                continue
            absence = self._terms(hold.target).absence(hold.pause_kind)
            end_s = hold.watched_s
            while hold.finished + absence.band_end_s(end_s) <= now:
                end_s = absence.band_end_s(end_s)
            if end_s > hold.watched_s:
                yield _lesson(hold, hold.watched_s, end_s, 0.0)
                hold.watched_s = end_s
                if conversation.role is Role.MAIN and absence.band_end_s(end_s) == math.inf:
                    yield Left(hold.target.cache, promptly=False)
            self.watch(conversation)

    def end(
        self, conversation: Conversation, hold: Hold, at: float, reused: float = 0.0
    ) -> list[Lesson]:
        """The pause is over: a request came, the agent exited, or the history was compacted."""
        start_s, hold.watched_s = hold.watched_s, None
        if hold.finished is None or start_s is None:
            return []
        end_s, absence = at - hold.finished, self._terms(hold.target).absence(hold.pause_kind)
        lessons: list[Lesson] = []
        if absence.teaches(end_s):
            conversation.paces[hold.pause_kind].observe(absence, end_s, reused)
            lessons.append(_lesson(hold, min(start_s, end_s), end_s, reused))
        exited = conversation.session.ended and conversation.role is Role.MAIN
        if exited and absence.band_end_s(start_s) < math.inf:  # Later, it was counted as open.
            lessons.append(Left(hold.target.cache, promptly=not absence.teaches(end_s)))
        return lessons


def _lesson(hold: Hold, start_s: float, end_s: float, reused: float) -> Waited:
    return Waited(hold.target.cache, hold.pause_kind, start_s, end_s, hold.cacheable, reused)
