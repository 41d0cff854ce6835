"""What a mode is asked, and what the two modes with a cadence share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from keepwarm.durations import format_duration
from keepwarm.engine.conversations import Conversation, IdlePeriod
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.reasons import Plan, Reason, Why
from keepwarm.engine.settings import SHORTEST_REMOTE_CADENCE_S, Settings
from keepwarm.learning.lessons import Lesson
from keepwarm.money import Money

USUAL_CADENCE_S = 480.0
SHORTEST_USUAL_LIFETIME_S = 300.0


class PlanningContext(NamedTuple):
    conversation: Conversation
    profile: CacheProfile
    settings: Settings
    now: float
    login_expires: float | None
    at_risk: Callable[[IdlePeriod, CacheProfile], int]
    return_chance: float

    @property
    def prize(self) -> Money:
        """What a rescue would save: the tokens that nothing else keeps warm, written again."""
        period = self.conversation.period
        return self.at_risk(period, self.profile) * self.profile.premium(period.tokens)

    @property
    def enabled(self) -> bool:
        own = self.conversation.session.enabled
        return self.settings.enabled if own is None else own

    @property
    def payer(self) -> str:
        return self.conversation.period.origin.payer


@dataclass(slots=True)
class ProbeVerdict:
    """What a mode makes of a probe that hit or missed."""

    lessons: list[Lesson] = field(default_factory=list)
    counts_as_miss: bool = False
    """Toward the `miss` guardrail."""


class Mode(ABC):
    @abstractmethod
    def plan(self, context: PlanningContext) -> Plan | Reason: ...

    @abstractmethod
    def judge(
        self, context: PlanningContext, probed: IdlePeriod, plan: Plan, *, hit: bool
    ) -> ProbeVerdict: ...

    def pause(self, context: PlanningContext) -> Reason | None:
        """A guardrail of the mode's own, which not even a hold passes."""
        return None

    def quiet_s(self, profile: CacheProfile) -> float:
        """No probe is due this soon after a use, so most idle periods need no plan."""
        return 0.0


class CadenceMode(Mode):
    """Probes at a steady pace, and never while a turn is running."""

    @abstractmethod
    def cadence(self, context: PlanningContext) -> tuple[float, str]:
        """The seconds from one use to the next probe, and a few words on why."""

    def plan(self, context: PlanningContext) -> Plan | Reason:
        if context.conversation.turn_running:
            return Reason(Why.TURN_RUNNING, "a turn is running")
        return self.next_probe(context)

    def next_probe(self, context: PlanningContext) -> Plan:
        conversation, profile = context.conversation, context.profile
        cadence_s, how = self.cadence(context)
        if not profile.target.local:
            cadence_s = max(cadence_s, SHORTEST_REMOTE_CADENCE_S)
        period, margin_s = conversation.period, profile.margin_s(cadence_s)
        # With none stated, a late probe may assume the shortest usual lifetime, unless it slept.
        lifetime_s = profile.stated_s or (0 if period.overslept else SHORTEST_USUAL_LIFETIME_S)
        deadline = period.last_use + (
            lifetime_s if lifetime_s > cadence_s else cadence_s + margin_s
        )
        text = f"every {format_duration(cadence_s)} ({how})"
        return Plan(period.last_use + cadence_s, margin_s, deadline, cadence_s, text)


def starting_cadence_s(profile: CacheProfile) -> float:
    if profile.stated_s is None:
        return USUAL_CADENCE_S
    return profile.stated_s - profile.margin_s(profile.stated_s)
