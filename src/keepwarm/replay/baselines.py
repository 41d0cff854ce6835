"""The two bounds that a mode is measured against: no probes, and perfect foresight."""

import math
from collections.abc import Iterable
from itertools import pairwise

from keepwarm.replay.provider import Cache, Result, TrueEntry
from keepwarm.replay.trace import Recording


def no_probes(history: Iterable[tuple[Recording, Cache]]) -> Result:
    return Result([TrueEntry(recording, cache) for recording, cache in history])


def oracle(history: Iterable[tuple[Recording, Cache]], probe_output_tokens: int = 16) -> Result:
    """Plays a policy that knows the lifetime and each next request, and obeys no guardrail."""
    entries = [TrueEntry(recording, cache, probe_output_tokens) for recording, cache in history]
    for entry in entries:
        rows, lifetime_s = entry.recording.rows, entry.cache.lifetime_s
        for first in rows[:1]:
            entry.request(first)
        for row, following in pairwise(rows):
            gap_s = following.t_start_s - row.t_start_s
            needed = math.ceil(gap_s / lifetime_s) - 1
            needed -= entry.alive(gap_s - (needed - 1) * lifetime_s)  # Rounding may add one.
            price = entry.cache.price.at(following.prompt_tokens)
            miss_cost = following.reusable_tokens * (price.write - price.read)
            if needed * entry.probe_price() < miss_cost:
                for count in range(1, needed + 1):
                    entry.probe(row.t_start_s + count * lifetime_s, travel_s=0.0)
            entry.request(following)
    return Result(entries)
