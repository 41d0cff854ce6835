"""Requests for calls of which only the token counts are known, so that they can be tracked too.

Each call is taken to add one message to the one before it, unless the history has grown shorter.
"""

from secrets import randbits

from cachetools import LRUCache

from keepwarm.bridges.claude.reports import Began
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


class StandIns:
    def __init__(self) -> None:
        self.latest: LRUCache[tuple[str, str], tuple[int, Request]] = LRUCache(_MOST_HISTORIES)
        """By session and subagent, how many messages the last call had, and its stand-in."""

    def next(self, call: Began, tokens: int, tier: str) -> Request:
        """Returns this call's stand-in. `tier` is of what it wrote, and empty for no write."""
        whose, size = (call.session, call.agent_id), tokens * BYTES_PER_TOKEN
        messages, before = self.latest.get(whose, (0, None))
        kept = before.outline.prefixes if before and call.messages >= messages else Prefixes()
        sizes = [one for one in kept.sizes if one < size]
        prefixes = Prefixes.of_messages([*kept.keys[: len(sizes)], randbits(62)], [*sizes, size])
        prefixes.markers[len(sizes) + 1] = tier = tier or (before and before.marker_ttl) or ""
        settings = (("effort", HASHER.of_json(call.effort)),)
        outline = Outline(printable(call.model), prefixes, _TOOLS, ("",), settings=settings)
        empty = Document(b"{}"), Sections([], [], [], 0, [])
        request = Request(DIALECTS["messages"], *empty, outline, frozenset(), "", tier)
        self.latest[whose] = call.messages, request
        return request
