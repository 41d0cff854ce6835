"""What a mode is asked, and what the two modes with a cadence share."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from keepwarm.durations import format_duration
from keepwarm.engine import waits
from keepwarm.engine.conversations import Conversation, IdlePeriod, SeenRequest
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.reasons import Plan, Reason, Why
from keepwarm.engine.settings import Settings
from keepwarm.engine.state import EntryClock
from keepwarm.learning.lessons import Lesson
from keepwarm.money import Money

USUAL_CADENCE_S = 480.0
SHORTEST_USUAL_LIFETIME_S = 300.0


class PlanningContext(NamedTuple):
    """One idle period at one moment, and so all that the policy goes by."""

    conversation: Conversation
    period: IdlePeriod
    request: SeenRequest
    profile: CacheProfile
    clock: EntryClock
    now: float
    login_expires: float | None
    return_chance: float
    retry_at: float = -math.inf
    """Until when the provider has asked its account to wait."""
    ledger_fault: str = ""
    is_stopping: bool = False
    explains: bool = True
    """False if nobody will read the decision's words, which take longer than the decision."""

    @property
    def settings(self) -> Settings:
        return self.profile.settings

    @property
    def is_held(self) -> bool:
        return waits.is_held(self.conversation, self.now)

    @property
    def last_use(self) -> float:
        return self.clock.last_use

    @property
    def expires(self) -> float:
        return self.last_use + self.profile.lifetime_s

    @property
    def probe_price(self) -> Money:
        if (capture := self.request.capture) is None:
            return 0
        counts = self.request.tokens, self.request.cacheable, capture.output_tokens
        return self.profile.probe_price(*counts)

    @property
    def miss_cost(self) -> Money:
        """What a rescue would save, which is also what a miss would add to a probe's price."""
        return self.miss_tokens() * self.profile.premium(self.request.tokens)

    def miss_tokens(self, at: float = -math.inf) -> int:
        """Returns what a return would write again, at this time or just after the expiry."""
        profile, request = self.profile, self.request
        at = max(at, self.now, self.expires + profile.margin_s(profile.lifetime_s))
        return max(0, request.cacheable - self.clock.lookup.alive(profile, request.tokens, at))

    @property
    def payer(self) -> str:
        return self.request.origin.payer


class Mode(ABC):
    @abstractmethod
    def plan(self, context: PlanningContext) -> Plan | Reason: ...

    def judge(self, context: PlanningContext, plan: Plan, *, hit: bool) -> list[Lesson]:
        """Returns what a probe teaches. A miss that teaches nothing counts toward `miss`."""
        return []

    def pause(self, context: PlanningContext) -> Reason | None:
        """Returns a pause of the mode's own, which not even a hold passes."""
        return None

    def quiet_s(self, profile: CacheProfile) -> float:
        """Returns how long after a use no probe is due, so that most idle periods need no plan."""
        return profile.shortest_cadence_s


class CadenceMode(Mode):
    """Probes at a steady pace, and never while a turn is running."""

    @abstractmethod
    def cadence(self, context: PlanningContext) -> tuple[float, str]:
        """Returns the seconds from one use to the next probe, and a few words on why."""

    def plan(self, context: PlanningContext) -> Plan | Reason:
        if context.conversation.turn_running:
            return Reason(Why.TURN_RUNNING, "a turn is running")
        if waits.is_finished(context.conversation):
            return Reason(Why.NOT_WORTH_IT, "the subagent has finished")
        return self.next_probe(context)

    def next_probe(self, context: PlanningContext) -> Plan:
        last_use, profile = context.last_use, context.profile
        cadence_s, how = self.cadence(context)
        cadence_s = max(cadence_s, profile.shortest_cadence_s)
        period, margin_s = context.period, profile.margin_s(cadence_s)
        # With none stated, a late probe may assume the shortest usual lifetime, unless it slept.
        lifetime_s = profile.stated_s or (0 if period.overslept else SHORTEST_USUAL_LIFETIME_S)
        deadline = last_use + (lifetime_s if lifetime_s > cadence_s else cadence_s + margin_s)
        text = f"every {format_duration(cadence_s)} ({how})"
        return Plan(last_use + cadence_s, margin_s, deadline, cadence_s, text)


def starting_cadence_s(profile: CacheProfile) -> float:
    if profile.stated_s is None:
        return USUAL_CADENCE_S
    return profile.stated_s - profile.margin_s(profile.stated_s)
