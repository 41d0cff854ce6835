"""A saved request, and the terms on which its provider would cache it."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import msgspec

from keepwarm.engine.cache import Prompt
from keepwarm.engine.calls import Target
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.settings import Settings
from keepwarm.learning.knowledge import Knowledge
from keepwarm.learning.lessons import CacheId
from keepwarm.providers.bills import Price
from keepwarm.providers.catalog import Provider, Rules
from keepwarm.wire.outline import Section
from keepwarm.wire.prefixes import BYTES_PER_TOKEN, Prefixes
from keepwarm.wire.request import Request


@dataclass(frozen=True)
class SavedRequest:
    """Its *parts* are its tools, system blocks and messages, numbered from zero in that order."""

    request: Request
    provider: Provider
    price: Price | None

    @property
    def model(self) -> str:
        return self.request.outline.model

    @cached_property
    def rules(self) -> Rules:
        return self.provider.rules_for(self.model)

    @cached_property
    def prompt(self) -> Prompt:
        tier = self.rules.tier_of(self.request)
        target = Target("", CacheId("", self.model, tier), self.rules, self.price)
        return Prompt.of(target, self.request.outline.without(self.rules.unkeyed))

    @cached_property
    def profile(self) -> CacheProfile:
        return CacheProfile.of(self.prompt.target, Settings(), Knowledge())

    @property
    def prefixes(self) -> Prefixes:
        return self.request.outline.prefixes

    @property
    def tokens(self) -> int:
        return self.prefixes.estimated_tokens

    @property
    def cached_tokens(self) -> int:
        return tokens_in(self.prompt.cached_size)

    @cached_property
    def parts(self) -> list[msgspec.Raw]:
        sections = self.request.sections
        return [*sections.tools, *sections.system, *sections.history]

    @cached_property
    def _ends(self) -> list[int]:
        return [*self.prefixes.head_ends, *self.prefixes.message_ends]

    def part_number(self, section: Section, index: int) -> int:
        outline = self.request.outline
        before = {Section.SYSTEM: len(outline.tools), Section.HISTORY: len(self.prefixes.head_ends)}
        return min(before.get(section, 0) + index, len(self.parts) - 1)

    def part_ending(self, length: int) -> int:
        return bisect_left(self._ends, length)

    def size_before(self, part: int) -> int:
        return self.prefixes.size_at(self._ends[part - 1]) if part else 0

    def name_of(self, part: int) -> str:
        outline, head = self.request.outline, len(self.prefixes.head_ends)
        if part < len(outline.tools):
            return f"tool {part + 1} ({outline.tool_names[part]})"
        if part < head:
            return f"system block {part - len(outline.tools) + 1}"
        return f"message {outline.first_message + part - head + 1}"


def tokens_in(size: int) -> int:
    return size // BYTES_PER_TOKEN
