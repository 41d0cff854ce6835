"""Runs long trials on several cores."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from keepwarm.whatif.trial import Trial, TrialResult, Trials

ROWS_WORTH_WORKERS = 500  # Fewer replay in the time that a worker takes to start.
_MOST_WORKERS = 3  # No more trials than this can run at once.


@contextmanager
def side_by_side(trials: Trials) -> Iterator[Callable[[list[Trial]], list[TrialResult]]]:
    workers = min(_MOST_WORKERS, os.cpu_count() or 1) if trials.rows >= ROWS_WORTH_WORKERS else 1
    if workers == 1:
        yield lambda chosen: list(map(trials.run, chosen))
        return
    # Ctrl-C is the parent's to hear. Leaving the pool then ends them at once.
    deaf = signal.SIGINT, signal.SIG_IGN
    with multiprocessing.get_context("spawn").Pool(workers, signal.signal, deaf) as pool:
        yield partial(pool.map, trials.run, chunksize=1)
