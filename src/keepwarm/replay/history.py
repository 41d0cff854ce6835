"""A history reduced to its idle periods, once for all modes and limits.

Most requests follow the one before within seconds. Nothing is probed in such a gap and nothing is
learned from it, so a request between two of them is billed here and never seen again.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

from keepwarm.engine.settings import Settings
from keepwarm.learning.lifetime import shortest_lifetime_s
from keepwarm.replay.provider import Cache, Reads, Result, TrueEntry
from keepwarm.replay.trace import Recording, TraceRow

DAY_S = 86400.0
_BRIEF_SHARE = 0.75  # Of the shortest lifetime. No margin is more than the rest.


class Turn(NamedTuple):
    """A request that begins or ends an idle period that matters."""

    row: TraceRow
    reads: Reads
    number: int
    """From 1. A subagent that has ended its turn begins again."""
    until_s: float
    """When the next request starts. Only the driver's clock may look at it."""
    is_brief: bool
    """Whether the idle period that it begins is too short to matter."""
    is_slow: bool
    """Whether a probe could fall due before its response ends."""


class Moment(NamedTuple):
    """A turn starts or finishes."""

    at: float
    """On its user's clock."""
    conversation: int
    turn: Turn
    finishes: bool


class IdleHistory:
    """It serves every mode and limit, and any `interval` that is no shorter than the given one."""

    def __init__(self, history: Iterable[tuple[Recording, Cache]], settings: Settings) -> None:
        self.unprobed = Result([TrueEntry(recording, cache) for recording, cache in history])
        self.offsets_s = list(clock_offsets_s(self.unprobed.entries))
        by_user: defaultdict[tuple[str, str], list[Moment]] = defaultdict(list)
        for index, entry in enumerate(self.unprobed.entries):
            moments = by_user[entry.recording.source, entry.recording.user]
            brief_s = _BRIEF_SHARE * shortest_lifetime_s(entry.cache.stated_s)
            for turn in _turns(entry, min(brief_s, settings.interval_s or math.inf)):
                start = turn.row.t_start_s + self.offsets_s[index]
                moments.append(Moment(start, index, turn, finishes=False))
                moments.append(Moment(start + turn.row.duration_s, index, turn, finishes=True))
        # The sort is stable, so at equal times the file's order holds.
        self.users = [sorted(moments, key=itemgetter(0)) for moments in by_user.values()]


def clock_offsets_s(entries: Iterable[TrueEntry]) -> Iterable[float]:
    """Returns the offset of each recording's clock. Those of a blank user lie a day apart."""
    free_s: dict[str, float] = {}
    for recording in (entry.recording for entry in entries):
        rows, offset_s = recording.rows, 0.0
        if rows and not recording.user:
            offset_s = free_s.get(recording.source, 0.0) - rows[0].t_start_s
            ended_s = max(row.t_start_s + row.duration_s for row in rows)
            free_s[recording.source] = offset_s + ended_s + DAY_S
        yield offset_s


def _turns(entry: TrueEntry, brief_s: float) -> Iterable[Turn]:
    number, was_brief = 1, True
    for row, following in pairwise([*entry.recording.rows, None]):
        assert row
        reads, until_s = entry.bill_unprobed(row), following.t_start_s if following else math.inf
        is_brief = until_s - row.t_start_s < brief_s
        # The policy also goes by how many conversations get a second request.
        if number <= 2 or not (is_brief and was_brief):
            yield Turn(row, reads, number, until_s, is_brief, row.duration_s >= brief_s)
        number = number + 1
        was_brief = is_brief
