"""What the experiments have in common."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from dataclasses import dataclass, field

from keepwarm.lab.protocol import LabStep, Protocol
from keepwarm.lab.runner import Runner, Stop
from keepwarm.lab.score import Score
from keepwarm.providers.catalog import HIT_SHARE
from keepwarm.wire.document import Json

NOT_TESTED = "not tested"
CHECKS = 3
"""How many prefixes get a chance to show that caching works. One stray miss must not end a run."""
_SETTLING_S = 1.5
_ONE_SAMPLE = re.compile(r"write( probe)*( read)?")


@dataclass(frozen=True)
class Table:
    title: str
    columns: tuple[str, ...]
    rows: list[tuple[str, ...]]
    words: tuple[int, ...] = (0,)
    """The columns that hold words; the others hold numbers."""
    note: str = ""
    """What the headings do not say for themselves."""


@dataclass(frozen=True)
class Analysis:
    figures: Json
    headlines: dict[str, str]
    findings: list[str]
    """Only what this run supports. The first answers the experiment's question."""
    limits: list[str]
    tables: list[Table] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """What makes the command fail, although the run is whole."""


class Experiment(ABC):
    question: str
    most_calls: int
    waiting = ""
    """How long it takes, in words."""

    @abstractmethod
    def describe(self) -> str:
        """Its calls, for the plan."""

    @abstractmethod
    async def conduct(self, runner: Runner) -> None:
        """Raises `Stop` if it cannot finish."""

    @abstractmethod
    def analyse(self, protocol: Protocol, scores: list[Score]) -> Analysis:
        """Also for a run that stopped early."""

    def allows(self, steps: list[LabStep], *, complete: bool) -> bool:
        """Whether a run could have made these calls. No sample is written or read twice."""
        roles = defaultdict(list)
        for step in steps:
            roles[step.sample].append(step.role)
        return all(_ONE_SAMPLE.fullmatch(" ".join(sample)) for sample in roles.values())


async def check_caching(runner: Runner, shortest_age_s: float) -> None:
    """A miss says something about age only where a fresh entry hits, and misses can be seen."""
    for number in range(1, CHECKS + 1):
        written = await runner.call(LabStep(f"check-{number}", "write"))
        if written.outcome == "unknown":
            raise Stop(
                "the usage has no cache field, so a miss cannot be told from silence; "
                "if this server leaves the field out on a miss, as Kimi does, pass --provider kimi"
            )
        if written.outcome != "failed":
            at = written.started_s + min(_SETTLING_S, shortest_age_s / 2)
            await runner.call(LabStep(written.sample, "read"), at)
        if fresh_read(runner.scores):
            return
    if runner.scores[-1].outcome == "failed":
        raise Stop(f"the control failed ({runner.scores[-1].error})")
    raise Stop(f"caching did not work: none of {CHECKS} prefixes hit when read back at once")


def fresh_read(scores: list[Score]) -> int | None:
    """The tokens that a live entry yields here, if the check has shown it."""
    for call in scores:
        is_check = call.sample.startswith("check-") and call.role == "read"
        if is_check and call.outcome in ("hit", "partial"):
            cached = call.cached_tokens or 0
            if 2 * cached >= (call.prompt_tokens or 0):
                return cached
    return None


def survived(call: Score, fresh: int | None) -> bool | None:
    """A server with large blocks never reads a whole prompt; its own best then counts as a hit."""
    if call.outcome in ("failed", "unknown") or fresh is None:
        return None
    return call.outcome == "hit" or (call.cached_tokens or 0) >= HIT_SHARE * fresh


def by_sample(scores: list[Score]) -> dict[str, list[Score]]:
    samples = defaultdict(list)
    for call in scores:
        samples[call.sample].append(call)
    return dict(samples)
