"""Sends an experiment's calls, one at a time and once each, for as long as that is sound."""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from keepwarm.lab.clock import LabClock
from keepwarm.lab.exchange import Transcript
from keepwarm.lab.protocol import LabStep
from keepwarm.lab.record import Run
from keepwarm.lab.score import Score, score
from keepwarm.money import format_usd, from_usd
from keepwarm.wire.failure import Trouble

Send: TypeAlias = Callable[[bytes, Transcript], Awaitable[None]]

_SLEPT = "the machine slept, or its clock jumped, so later ages would not be true"
_CLOCKS_APART_S = 5.0
_STALLED_S = 30.0
_FAILURES_IN_A_ROW = 4
_LONGEST_RETRY_AFTER_S = 120.0
_REFUSALS = {
    Trouble.LOGIN: "the endpoint wants a valid key; the lab reads it from KEEPWARM_API_KEY",
    Trouble.QUOTA: "the account has no balance or quota left",
    Trouble.REFUSED: (
        "the endpoint refused the lab, as a subscription for coding agents may; "
        "the lab does not pose as an agent"
    ),
}


class Stop(Exception):
    """The run cannot go on. What it has recorded stands, and is marked as incomplete."""


class Progress:
    """Hears how a run is going."""

    def waiting(self, seconds: float) -> None:
        pass

    def called(self, score: Score) -> None:
        pass


class Runner:
    def __init__(self, run: Run, send: Send, key: str, clock: LabClock, progress: Progress) -> None:
        self.run = run
        self.scores: list[Score] = []
        self._send, self._key, self._clock, self._progress = send, key, clock, progress
        self._origin = clock.now()
        self._clocks_apart = clock.wall() - clock.now()
        self._free_at = 0.0

    def now(self) -> float:
        """Seconds since the run began."""
        return self._clock.now() - self._origin

    async def call(self, step: LabStep, at: float = 0.0) -> Score:
        """Send the step, no sooner than `at`."""
        self._check_failures()
        self._check_budget()
        body = self.run.protocol.body_for(step, self.run.template)
        await self._wait_until(max(at, self._free_at))

        exchange = Transcript(step, self.now, self._key)
        try:
            await self._send(body, exchange)
        finally:
            # Even a call that Ctrl-C cuts short stays in the record.
            slept = self._slept()
            if slept:
                exchange.broken = "the machine slept during this call"
            self.run.records.append(exchange.record())
            result = score(self.run, len(self.run.records))
            self.scores.append(result)
            self._progress.called(result)

        if slept:
            raise Stop(_SLEPT)
        failure = result.failure
        if failure and failure.trouble in _REFUSALS:
            raise Stop(f"{_REFUSALS[failure.trouble]} ({failure.message})")
        asked = min((failure and failure.retry_after_s) or 0, _LONGEST_RETRY_AFTER_S)
        self._free_at = self.now() + max(self.run.protocol.pause_s, asked)
        return result

    async def _wait_until(self, moment: float) -> None:
        self._progress.waiting(max(0.0, moment - self.now()))
        while not self._slept():
            before = self.now()
            nap = min(moment - before, self._clock.tick_s)
            if nap <= 0:
                return
            await self._clock.sleep(nap)
            # A stopped process or a paused virtual machine wakes with both clocks moved on.
            if self.now() - before > nap + _STALLED_S:
                break
        raise Stop(_SLEPT)

    def _slept(self) -> bool:
        before, self._clocks_apart = self._clocks_apart, self._clock.wall() - self._clock.now()
        return self._clocks_apart - before > _CLOCKS_APART_S

    def _check_failures(self) -> None:
        latest = self.scores[-_FAILURES_IN_A_ROW:]
        if sum(call.outcome == "failed" for call in latest) == _FAILURES_IN_A_ROW:
            raise Stop(f"{_FAILURES_IN_A_ROW} calls in a row failed ({latest[-1].error})")

    def _check_budget(self) -> None:
        protocol = self.run.protocol
        if protocol.budget_usd is None:
            return
        budget = from_usd(protocol.budget_usd)
        largest_prompt = max((call.prompt_tokens or 0 for call in self.scores), default=0)
        highest = protocol.highest_call_cost(largest_prompt) or 0
        if sum(call.charged for call in self.scores) + highest > budget:
            raise Stop(f"the next call could pass the budget of {format_usd(budget, exact=True)}")
