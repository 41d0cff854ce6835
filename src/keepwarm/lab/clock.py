"""The lab's two kinds of time."""

import asyncio
import math
import time


class LabClock:
    tick_s = 1.0
    """The longest that it sleeps before looking whether the machine has."""

    def now(self) -> float:
        """Stands still while the machine sleeps, and is never set back."""
        return time.monotonic()

    def wall(self) -> float:
        return time.time()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


class VirtualClock(LabClock):
    """Skips every wait, for a simulator that reads the same clock. Calls take their real time."""

    tick_s = math.inf

    def __init__(self) -> None:
        self.skipped = 0.0

    def now(self) -> float:
        return super().now() + self.skipped

    def wall(self) -> float:
        return super().wall() + self.skipped

    async def sleep(self, seconds: float) -> None:
        self.skipped += seconds
