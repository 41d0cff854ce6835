"""What the cache model remembers of the turn that wrote an entry."""

from typing import NamedTuple

from msgspec import Struct

from keepwarm.money import Money
from keepwarm.wire.outline import Outline
from keepwarm.wire.prefixes import Prefixes


class Clues(NamedTuple):
    """By which a later prompt finds a turn, although it may share no prefix with it."""

    sender: int
    """Its session and subagent."""
    ending: int
    """Its last two messages, wherever in a history they come to stand."""
    likeness: int
    """Its tools in any order, and its system prompt with any times and ids."""


class Sketch(Struct, frozen=True, array_like=True, gc=False):
    """Counts and keyed hashes, by which any process can tell what a later prompt has changed.

    A stored format: add fields at the end, with defaults.
    """

    prompt: int
    clues: Clues
    version: str
    """The agent's."""
    model: str
    tools: tuple[int, ...]
    system: tuple[int, ...]
    settings: tuple[tuple[str, int], ...]
    lines: bytes
    first_message: int
    messages: int
    size: int
    tokens: int
    """This and `size` are of the part that was to be cached."""
    miss_cost: Money | None = None
    """None on a subscription, and without a price."""
    expires: bool = False
    """Its lifetime is known."""
    compacted: bool = False

    def head(self, beside: Outline) -> Outline:
        """Returns an outline with no history. The other prompt lends its tools' names."""
        named, own = dict(zip(beside.tools, beside.tool_names, strict=True)), set(self.tools)
        edited = {n: named[digest] for n, digest in enumerate(beside.tools) if digest not in own}
        names = tuple(named.get(one) or edited.get(n, "") for n, one in enumerate(self.tools))
        return Outline(self.model, Prefixes(), self.tools, names, self.system, self.settings)
