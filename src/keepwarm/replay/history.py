"""A history reduced to its idle periods.

Most requests follow the one before within seconds. Nothing is probed in such a gap and nothing is
learned from it, so a request between two of them is only billed.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import itemgetter

from msgspec import Struct

from keepwarm.engine.settings import Settings
from keepwarm.learning.lifetime import shortest_lifetime_s
from keepwarm.replay.provider import TrueEntry
from keepwarm.replay.trace import TraceRow

DAY_S = 86400.0
_BRIEF_SHARE = 0.75  # Of the shortest lifetime. No margin is more than the rest.


class Turn(Struct, eq=False):
    """A request that begins or ends an idle period that matters."""

    conversation: str
    entry: TrueEntry
    row: TraceRow
    number: int
    """From 1."""
    is_brief: bool
    """Whether the idle period that it begins is too short to matter."""
    is_slow: bool
    """Whether a probe could fall due before its response ends."""

    @property
    def is_last(self) -> bool:
        return self.number == len(self.entry.reads)


Moment = tuple[float, Turn, bool]
"""A time on its user's clock, a turn, and whether the turn finishes then, or starts."""


def moments_by_user(entries: Sequence[TrueEntry], settings: Settings) -> list[list[Moment]]:
    by_user: defaultdict[tuple[str, str], list[Moment]] = defaultdict(list)
    for index, (entry, offset_s) in enumerate(zip(entries, clock_offsets_s(entries), strict=True)):
        brief_s = _BRIEF_SHARE * shortest_lifetime_s(entry.cache.stated_s)
        moments = by_user[entry.recording.source, entry.recording.user]
        for turn in _turns(str(index), entry, min(brief_s, settings.interval_s or math.inf)):
            start = turn.row.t_start_s + offset_s
            moments += (start, turn, False), (start + turn.row.duration_s, turn, True)
    # The sort is stable, so at equal times the file's order holds.
    return [sorted(moments, key=itemgetter(0)) for moments in by_user.values()]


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


def _turns(name: str, entry: TrueEntry, brief_s: float) -> Iterable[Turn]:
    rows, was_brief = entry.recording.rows, True
    for number, row in enumerate(rows, 1):
        is_brief = number < len(rows) and rows[number].t_start_s - row.t_start_s < brief_s
        # The policy also goes by how many conversations get a second request.
        if number <= 2 or not (is_brief and was_brief):
            yield Turn(name, entry, row, number, is_brief, row.duration_s >= brief_s)
        was_brief = is_brief
