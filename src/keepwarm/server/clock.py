"""The engine's time, which counts sleep and never runs back."""

import time
from collections.abc import Callable


class Clock:
    """A cache ages while a laptop sleeps, but the monotonic clock does not; the wall clock does,
    but it can be set back. So the wall clock's lead counts only when it grows.
    """

    def __init__(
        self, wall: Callable[[], float] = time.time, monotonic: Callable[[], float] = time.monotonic
    ) -> None:
        self._wall, self._monotonic = wall, monotonic
        self._lead = self._slept = wall() - monotonic()

    def now(self) -> float:
        steady = self._monotonic()
        grown = self._wall() - steady - self._lead
        if abs(grown) > 0.5:  # Less is the time between the two readings, or a gentle correction.
            self._lead += grown
            self._slept += max(0.0, grown)
        return steady + self._slept

    def unix_time(self, moment: float) -> float:
        return moment - self._slept + self._lead
