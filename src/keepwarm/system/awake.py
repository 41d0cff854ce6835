"""Keeps the machine from idle sleep. A closed lid still puts it to sleep."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack


class SleepBlocker:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "keepwarm-awake")  # The system may answer slowly.
        self._stack = ExitStack()
        self._blocking: Future[bool] | None = None

    def block(self) -> Future[bool]:
        """Begins unless it has begun. The result says whether the system has agreed."""
        self._blocking = self._blocking or self._thread.submit(self._ask)
        return self._blocking

    def release(self) -> None:
        if self._blocking:
            self._blocking = None
            self._thread.submit(self._stack.close)

    def _ask(self) -> bool:
        from wakepy import keep  # Most proxies never see a hold.

        return bool(self._stack.enter_context(keep.running(on_fail="pass")).active)
