"""What a mode is asked, and what the two modes with a cadence share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import NamedTuple

from keepwarm.durations import format_duration
from keepwarm.engine.knowledge import Terms
from keepwarm.engine.lessons import Lesson
from keepwarm.engine.reasons import Plan, Reason, Why
from keepwarm.engine.settings import SHORTEST_REMOTE_CADENCE_S, Settings
from keepwarm.engine.state import Conversation, Hold

USUAL_CADENCE_S = 480.0
SHORTEST_USUAL_LIFETIME_S = 300.0


class Situation(NamedTuple):
    conversation: Conversation
    terms: Terms
    settings: Settings
    now: float
    login_expires: float | None = None

    @property
    def payer(self) -> str:
        return self.conversation.hold.origin.payer


@dataclass(slots=True)
class Verdict:
    """What a mode makes of a probe that hit or missed."""

    lessons: list[Lesson] = field(default_factory=list)
    counts_as_miss: bool = False
    """Toward the `miss` guardrail."""


class Mode(ABC):
    @abstractmethod
    def plan(self, situation: Situation) -> Plan | Reason: ...

    @abstractmethod
    def judge(self, situation: Situation, probed: Hold, plan: Plan, *, hit: bool) -> Verdict: ...

    def quiet_s(self, terms: Terms) -> float:
        """No probe is due this soon after a use, so most pauses end before any planning."""
        return 0.0


class CadenceMode(Mode):
    """Probes at a steady pace, and never while a turn is running."""

    @abstractmethod
    def cadence(self, situation: Situation) -> tuple[float, str]:
        """The seconds from one use to the next probe, and a few words on why."""

    def plan(self, situation: Situation) -> Plan | Reason:
        conversation, terms = situation.conversation, situation.terms
        if conversation.turn_running:
            return Reason(Why.TURN_RUNNING, "a turn is running")
        cadence_s, how = self.cadence(situation)
        if not terms.target.local:
            cadence_s = max(cadence_s, SHORTEST_REMOTE_CADENCE_S)
        hold, margin_s = conversation.hold, terms.margin_s(cadence_s)
        # With none stated, a late probe may assume the shortest usual lifetime, unless it slept.
        lifetime_s = terms.stated_s or (0 if hold.overslept else SHORTEST_USUAL_LIFETIME_S)
        deadline = hold.last_use + (lifetime_s if lifetime_s > cadence_s else cadence_s + margin_s)
        text = f"every {format_duration(cadence_s)} ({how})"
        return Plan(hold.last_use + cadence_s, margin_s, deadline, cadence_s, text)


def starting_cadence_s(terms: Terms) -> float:
    if terms.stated_s is None:
        return USUAL_CADENCE_S
    return terms.stated_s - terms.margin_s(terms.stated_s)
