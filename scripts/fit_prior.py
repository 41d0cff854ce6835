"""Fit the prior on when users return, and print it as it stands in learning/idle_times.py.

Usage: python scripts/fit_prior.py TRACE

Each kind of pause gets three numbers, by maximum likelihood. Pauses are only counted by band, each
twice as long as the last, so that one user's favourite timeouts cannot shape the curve. Each
counts by its tokens, as it does in the bill.
"""

import math
import sys
from itertools import pairwise, product, zip_longest
from pathlib import Path
from typing import NamedTuple

from keepwarm.learning.idle_times import EDGES_S, IdleKind, ReturnRate
from keepwarm.replay.trace import Recording, read_trace

KINDS = {"tool_use": IdleKind.TOOL, "end_turn": IdleKind.USER}
PULLS = [step / 20 for step in range(2, 61)]
SOON_S = [10, 15, 20, 30, 50, 70, 100, 150, 200, 300]
GONE_S = [400, 600, 800, 1000, 1250, 1500, 2000, 2500, 3000, 4000, 5000, 7000, 10000, 15000]


class Pause(NamedTuple):
    length_s: float
    tokens: int
    reused: int


def pauses(recordings: list[Recording]) -> dict[IdleKind, list[Pause]]:
    found: dict[IdleKind, list[Pause]] = {kind: [] for kind in (*KINDS.values(), IdleKind.UNKNOWN)}
    for recording in recordings:
        for row, following in zip_longest(recording.rows, recording.rows[1:]):
            if following:
                length_s = following.t_start_s - row.t_start_s - row.duration_s
                reused = min(following.reusable_tokens, row.prompt_tokens)
                pause = Pause(length_s, row.prompt_tokens, reused)
            elif recording.subagent:
                continue  # A finished subagent is a kind of its own.
            else:
                pause = Pause(math.inf, row.prompt_tokens, 0)
            found[IdleKind.UNKNOWN].append(pause)  # An unknown ending could be either kind.
            if row.ended_with in KINDS:
                found[KINDS[row.ended_with]].append(pause)
    return found


def fit(sample: list[Pause]) -> ReturnRate:
    bands = []
    for start_s, end_s in pairwise(EDGES_S):
        returned = sum(pause.reused for pause in sample if start_s <= pause.length_s < end_s)
        stayed_away = sum(pause.tokens for pause in sample if pause.length_s >= end_s)
        bands.append((start_s, end_s, returned, stayed_away))

    def likelihood(rate: ReturnRate) -> float:
        score = 0.0
        for start_s, end_s, returned, stayed_away in bands:
            total = rate.total(end_s) - rate.total(start_s)
            score += returned * math.log(1 - math.exp(-total)) - stayed_away * total
        return score

    return max((ReturnRate(*values) for values in product(PULLS, SOON_S, GONE_S)), key=likelihood)


def fit_prior(recordings: list[Recording]) -> dict[IdleKind, ReturnRate]:
    return {kind: fit(sample) for kind, sample in pauses(recordings).items()}


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for kind, rate in fit_prior(read_trace(Path(sys.argv[1]))).items():
        print(f"    IdleKind.{kind.name}: {rate},")
