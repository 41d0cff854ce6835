"""A request's prompt, piece by piece, and the terms on which its provider would cache it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import msgspec

from keepwarm.engine.shadow import CacheView
from keepwarm.learning.lessons import CacheId
from keepwarm.money import Money
from keepwarm.providers.catalog import Provider, Rules
from keepwarm.providers.pricing import Price
from keepwarm.wire.document import loads
from keepwarm.wire.outline import Section
from keepwarm.wire.parts import MEDIA, evened
from keepwarm.wire.request import BYTES_PER_TOKEN, Request
from keepwarm.wire.usage import Usage


class Piece(NamedTuple):
    """A tool, a system block or a message."""

    section: Section
    number: int
    """Within its section, from zero."""
    name: str
    json: bytes
    """Without its cache markers and its media."""
    start: int
    """The bytes of the prompt before it."""
    marked: bool

    @property
    def end(self) -> int:
        return self.start + len(self.json)


@dataclass(frozen=True)
class Prompt:
    request: Request
    provider: Provider
    price: Price | None

    @property
    def model(self) -> str:
        return self.request.outline.model

    @cached_property
    def rules(self) -> Rules:
        return self.provider.rules_for(self.model)

    @property
    def view(self) -> CacheView:
        tier = self.rules.tier(self.request.option_ttl, self.request.marker_ttl)
        return CacheView.of("", CacheId("", self.model, tier), self.rules, self.request.outline)

    @cached_property
    def pieces(self) -> list[Piece]:
        """In the order in which a cache reads them."""
        pieces, start = [], 0
        for section, number, name, raw in self._parts():
            markers: list[str] = []
            json = MEDIA.sub(b"", msgspec.json.encode(evened(loads(raw), markers)))
            pieces.append(Piece(section, number, name, json, start, bool(markers)))
            start += len(json)
        return pieces

    @property
    def tokens(self) -> int:
        return tokens_in(self.pieces[-1].end)

    @property
    def last_cached(self) -> Piece | None:
        """Where the cached prefix ends. Some providers cache only as far as the last marker."""
        if self.rules.markers != "required" or self.request.document.get("cache_control"):
            return self.pieces[-1]
        return next((piece for piece in reversed(self.pieces) if piece.marked), None)

    def readable(self, tokens: int) -> int:
        """How many of so many leading tokens the cache can give back."""
        block = self.rules.block or 1
        return tokens - tokens % block if tokens >= self.rules.minimum else 0

    def cost(self, *, read: int, written: int = 0, output: int = 0) -> Money | None:
        if self.price is None:
            return None
        tier = self.rules.tier(self.request.option_ttl, self.request.marker_ttl)
        usage = self.rules.interpret(Usage(self.tokens, read, output, written), tier)
        return self.price.bill(usage).total

    def _parts(self) -> Iterator[tuple[Section, int, str, msgspec.Raw]]:
        sections, names = self.request.sections, self.request.outline.tool_names
        for number, raw in enumerate(sections.tools):
            yield Section.TOOLS, number, f"tool {number + 1} ({names[number]})", raw
        for number, raw in enumerate(sections.system):
            yield Section.SYSTEM, number, f"system block {number + 1}", raw
        for number, raw in enumerate(sections.history):
            yield Section.HISTORY, number, f"message {sections.first_message + number + 1}", raw


def tokens_in(size: int) -> int:
    return size // BYTES_PER_TOKEN
