"""Every prefix of a prompt at which a cache entry could end, step by step.

This is the one measure of a prompt: all that asks how large it is, or how much of it another
repeats, asks here.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal

from xxhash import xxh3_64_intdigest

from keepwarm.wire.parts import MID_BLOCK, TOOL_CALL, TOOL_RESULT, USER_MESSAGE, Part

BYTES_PER_TOKEN = 4
Positions = Literal["blocks", "runs", "messages"]
"""What a cache counts as it looks back: each content block; the same, with a run of tool calls or
of their results as one; or only the ends of the user's messages and of such runs of results."""


@dataclass(slots=True)
class Prefixes:
    """A prefix is named by its length in steps, so the one of length n is at index n - 1."""

    keys: "array[int]" = field(default_factory=lambda: array("q"))
    """Equal in two prompts exactly if they agree so far."""
    sizes: "array[int]" = field(default_factory=lambda: array("I"))
    blocks: "array[int]" = field(default_factory=lambda: array("I"))
    """How many content blocks have ended."""
    kinds: bytearray = field(default_factory=bytearray)
    """What each step ends."""
    message_ends: "array[int]" = field(default_factory=lambda: array("I"))
    head_ends: "array[int]" = field(default_factory=lambda: array("I"))
    """Where each tool ends, and then each system block. Together they are the head."""
    head_key: int = 0
    markers: dict[int, str] = field(default_factory=dict)
    """For each marked prefix, shortest first, the lifetime that its marker names, if any."""
    default_ttl: str = ""
    """The lifetime that the request names for all markers that name none."""
    is_explicit: bool = False
    """The request asks that nothing be cached except at its own markers."""

    @classmethod
    def of_messages(cls, keys: Iterable[int], sizes: Iterable[int], head: int = 0) -> "Prefixes":
        """Builds those of a prompt of which only whole messages and a head's hash are known."""
        own_keys = array("q", [key ^ head for key in keys])
        counts = array("I", range(1, len(own_keys) + 1))
        kinds = bytearray([USER_MESSAGE]) * len(own_keys)
        return cls(own_keys, array("I", sizes), counts, kinds, counts, head_key=head)

    @property
    def head(self) -> int:
        return self.head_ends[-1] if self.head_ends else 0

    @property
    def size(self) -> int:
        return self.sizes[-1]

    @property
    def estimated_tokens(self) -> int:
        """The size in tokens, as a guess until a reply gives the true count."""
        return self.size // BYTES_PER_TOKEN

    def size_at(self, length: int) -> int:
        return self.sizes[length - 1] if length else 0

    def size_of_messages(self, count: int) -> int:
        """Returns the size of the head and so many messages."""
        return self.size_at(self.message_ends[count - 1] if count else self.head)

    def tokens_at(self, length: int, prompt_tokens: int) -> int:
        """Returns a prefix's share of the tokens by size, since only whole prompts are counted."""
        return prompt_tokens * self.size_at(length) // max(1, self.size)

    def reach(self, length: int, lookback: int, positions: Positions) -> int:
        """Returns the shortest prefix within so many positions of this one, which is the first."""
        earlier = (end for end in self.position_ends(length, positions) if end < length)
        return min(islice(earlier, lookback - 1), default=length)

    def position_ends(self, length: int, positions: Positions) -> Iterator[int]:
        """Yields the lengths, up to this one, at which a position ends, longest first."""
        following = MID_BLOCK
        for end in range(length, 0, -1):
            if (kind := self.kinds[end - 1]) == MID_BLOCK:
                continue
            in_run = kind == following and kind in (TOOL_CALL, TOOL_RESULT)
            counts = positions != "messages" or kind in (USER_MESSAGE, TOOL_RESULT)
            if positions == "blocks" or (counts and not in_run):
                yield end
            following = kind

    def history_key(self, message: int) -> int:
        """Returns a hash of the history up to the end of this message, whatever the head."""
        end = self.message_ends[message]
        return self.keys[end - 1] ^ self.head_key if end else 0

    def shared_messages(self, other: "Prefixes") -> int:
        both = range(min(len(self.message_ends), len(other.message_ends)))
        return bisect_left(both, True, key=lambda n: self.history_key(n) != other.history_key(n))

    def add_head(self, parts: list[Part]) -> None:
        self._add(parts, self.head_ends)
        self.head_key = self.keys[-1] if self.keys else 0

    def add_messages(self, parts: list[Part]) -> None:
        self._add(parts, self.message_ends)

    def _add(self, parts: list[Part], ends: "array[int]") -> None:
        """The history has a chain of its own, so that it can be compared across heads."""
        keys, sizes, blocks, head_key = self.keys, self.sizes, self.blocks, self.head_key
        chain, kinds = keys[-1] ^ head_key if keys else 0, self.kinds
        size, ended = (sizes[-1], blocks[-1]) if keys else (0, 0)
        for part in parts:
            for digest, step_size, kind, marker_ttl in part.steps:
                chain, size = xxh3_64_intdigest(chain.to_bytes(8), digest) >> 1, size + step_size
                if kind != MID_BLOCK:
                    ended += 1
                keys.append(chain ^ head_key)
                sizes.append(size)
                blocks.append(ended)
                kinds.append(kind)
                if marker_ttl is not None:
                    self.markers[len(keys)] = marker_ttl
            ends.append(len(keys))


def shared_length(one: Sequence[int], other: Sequence[int]) -> int:
    """Returns how far two chains of hashes agree. In each, a hash depends on all before it."""
    both = min(len(one), len(other))
    if both and one[both - 1] == other[both - 1]:
        return both
    return bisect_left(range(both), True, key=lambda i: one[i] != other[i])
