"""Requests for calls of which only the token counts are known, so that they can be tracked too.

Each call is taken to add one message to the one before it, unless the history has grown shorter.
"""

from collections.abc import Hashable
from secrets import randbits
from typing import NamedTuple

from cachetools import LRUCache

from keepwarm.text import printable
from keepwarm.wire.document import Document
from keepwarm.wire.endpoints import DIALECTS
from keepwarm.wire.hashing import HASHER
from keepwarm.wire.outline import Outline
from keepwarm.wire.prefixes import BYTES_PER_TOKEN, Prefixes
from keepwarm.wire.request import Request, Sections

_MOST_HISTORIES = 256
_TOOLS = (1,)
"""A call of an agent's loop has some, and whether they have changed cannot be told."""


class _History(NamedTuple):
    keys: list[int]
    tokens: list[int]
    messages: int = 0
    tier: str = ""
    model: str = ""
    effort: str = ""


class StandIns:
    def __init__(self) -> None:
        self._histories: LRUCache[Hashable, _History] = LRUCache(_MOST_HISTORIES)

    def next(
        self, whose: Hashable, model: str, effort: str, messages: int, tokens: int, tier: str
    ) -> Request:
        """`tier` is that of what the call wrote, and so empty if it wrote nothing."""
        before = self._histories.get(whose) or _History([], [])
        kept = before if messages >= before.messages else _History([], [])
        sizes = [size for size in kept.tokens if size < tokens]
        keys, tier = [*kept.keys[: len(sizes)], randbits(62)], tier or before.tier
        self._histories[whose] = _History(keys, [*sizes, tokens], messages, tier, model, effort)
        return _request(self._histories[whose])

    def latest(self, whose: Hashable) -> Request | None:
        """Returns one for a call that repeats the history, as a compaction does."""
        return _request(history) if (history := self._histories.get(whose)) else None


def _request(history: _History) -> Request:
    keys, tokens, _, tier, model, effort = history
    prefixes = Prefixes.of_messages(keys, (size * BYTES_PER_TOKEN for size in tokens))
    prefixes.markers[len(keys)] = tier
    settings = (("effort", HASHER.of_json(effort)),)
    outline = Outline(printable(model), prefixes, _TOOLS, ("",), settings=settings)
    sections = Sections([], [], [], 0, [])
    return Request(DIALECTS["messages"], Document(b"{}"), sections, outline, frozenset(), "", tier)
