"""Runs long trials on several cores."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from keepwarm.whatif.trial import Trial, TrialResult, Trials

ROWS_WORTH_WORKERS = 2000  # Fewer replay in the time that a worker takes to start.
_MOST_WORKERS = 3  # No more trials than this can run at once.


@contextmanager
def side_by_side(
    trials: Trials, on_trial: Callable[[], None]
) -> Iterator[Callable[[list[Trial]], list[TrialResult]]]:
    workers = min(_MOST_WORKERS, os.cpu_count() or 1) if trials.rows >= ROWS_WORTH_WORKERS else 1
    with ExitStack() as stack:
        run_each: Callable[[list[Trial]], Iterator[TrialResult]] = partial(map, trials.run)
        if workers > 1:
            # Ctrl-C is the parent's to hear. Leaving the pool then ends them at once.
            deaf = signal.SIGINT, signal.SIG_IGN
            pool = multiprocessing.get_context("spawn").Pool(workers, signal.signal, deaf)
            run_each = partial(stack.enter_context(pool).imap, trials.run)

        def run(chosen: list[Trial]) -> list[TrialResult]:
            outcomes = []
            for outcome in run_each(chosen):
                outcomes.append(outcome)
                on_trial()
            return outcomes

        yield run
