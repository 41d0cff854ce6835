"""What the parts of the engine share."""

from dataclasses import dataclass, field
from typing import NamedTuple

from keepwarm.engine.cache import Lookup, ProviderCache
from keepwarm.engine.calls import Target
from keepwarm.engine.conversations import Conversation, IdlePeriod
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.protocol import Command
from keepwarm.engine.settings import Settings
from keepwarm.engine.tracker import Tracker
from keepwarm.learning.knowledge import Knowledge
from keepwarm.wire.usage import Usage


class EntryClock(NamedTuple):
    """When an idle period's prompt was last read or written, by anyone."""

    period: IdlePeriod
    last_use: float
    is_sure: bool
    lookup: Lookup


@dataclass(slots=True)
class State:
    settings: Settings
    tracker: Tracker
    cache: ProviderCache
    knowledge: Knowledge = field(default_factory=Knowledge)
    commands: list[Command] = field(default_factory=list)
    """The answer to the event in hand."""
    logins_expire: dict[str, float | None] = field(default_factory=dict)
    """By route, where probes fetch the agent's current token."""
    ledger_fault: str = ""
    stopping: bool = False

    def profile(self, target: Target, billed: Usage | None = None) -> CacheProfile:
        return CacheProfile.of(target, self.settings, self.knowledge, billed)

    def profile_of(self, conversation: Conversation) -> CacheProfile:
        return self.profile(conversation.request.prompt.target, conversation.request.billed)

    def clock(self, period: IdlePeriod, at: float) -> EntryClock:
        """Returns a prompt's last use, by the cache model or else by its request's start."""
        lookup, started = self.cache.look_up(period.request.prompt, at), period.request.started
        if (entry := lookup.last_use()) and entry.at >= started:
            return EntryClock(period, entry.at, entry.is_sure, lookup)
        return EntryClock(period, started, period.finished is None, lookup)
