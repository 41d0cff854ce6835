"""A prompt reduced to hashes: enough to tell where two prompts part, and nothing of their text."""

import enum
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from os.path import commonprefix
from typing import Any, NamedTuple

from keepwarm.wire.hashing import combined
from keepwarm.wire.lines import Wording
from keepwarm.wire.prefixes import Prefixes, shared_length

LAST_FEW = 4
"""The messages among which agents move their markers, and among which a reply is looked for."""


class Section(enum.Enum):
    MODEL = "model"
    TOOLS = "tools"
    SYSTEM = "system"
    HISTORY = "history"
    SETTINGS = "settings"


@dataclass(frozen=True, slots=True)
class Change:
    """The first place where a prompt departs from the one before."""

    section: Section
    index: int | None
    """Which tool, system block or message, from zero."""
    where: str
    """In words, by position alone, so that it may be stored."""
    names: tuple[str, ...] = ()
    """Of the tool or the settings that differ."""

    @property
    def tool_name(self) -> str:
        return self.names[0] if self.section is Section.TOOLS else ""


class ToolResults(enum.Enum):
    """Those that a prompt has after the model's last reply."""

    NONE = enum.auto()
    LAST = enum.auto()
    BEFORE_A_PROMPT = enum.auto()
    """The user has interrupted the tool, or typed while it ran."""


@dataclass(frozen=True, slots=True)
class Outline:
    model: str
    prefixes: Prefixes
    tools: tuple[int, ...] = ()
    tool_names: tuple[str, ...] = ()
    system: tuple[int, ...] = ()
    settings: tuple[tuple[str, int], ...] = ()
    """The other fields that can be part of a cache's key."""
    first_message: int = 0
    """The place of the history's first message in the request's list, after any system messages."""
    billing_line: int = 0
    asked_at: int = 0
    """The index of the message after the model's last reply. Zero if the last few have none."""
    recent: tuple[int, ...] = ()
    """The digests of its last messages, which are the same wherever in a history they stand."""
    wording: Wording = field(default_factory=Wording)
    triggers_compaction: bool = False
    """It asks the provider for an item to replace its history, and no ordinary answer will do."""
    tool_results: ToolResults = ToolResults.NONE

    @property
    def messages(self) -> int:
        return len(self.prefixes.message_ends)

    @property
    def is_opening(self) -> bool:
        """Whether it has no reply in it, as a conversation's first request has none."""
        return not self.asked_at and self.messages <= LAST_FEW

    @property
    def likeness(self) -> int:
        """The hash of its tools in any order, and of its system prompt with any times and ids."""
        return combined(*sorted(self.tools), self.wording.likeness)

    @property
    def leaves_ask_uncached(self) -> bool:
        """Whether its last marker is on the model's last reply, and not on what follows that."""
        marked = next(reversed(self.prefixes.markers), 0)
        ends, start = self.prefixes.message_ends, self.asked_at
        return start > 1 and ends[start - 2] < marked <= ends[start - 1]

    def without(self, unkeyed: Sequence[str]) -> "Outline":
        """Returns it less the settings that one provider leaves out of its key."""
        keyed = tuple(setting for setting in self.settings if setting[0] not in unkeyed)
        return self if keyed == self.settings else replace(self, settings=keyed)

    def same_head(self, other: "Outline") -> bool:
        return (self.model, self.tools, self.system) == (other.model, other.tools, other.system)

    def pairs(self, start: int = 0) -> list[tuple[int, int]]:
        """Returns neighbouring recent messages from this one on. One alone may be a mere "ok"."""
        return list(pairwise(self.recent[max(0, start - self.messages + len(self.recent)) :]))

    def earlier_endings(self) -> list[tuple[int, ...]]:
        """Returns how each turn that it may go on from ended, the latest first.

        The earliest may have left only its last message, at the start of a sliding window.
        """
        first = [self.recent[:1]] if 1 < self.messages == len(self.recent) else []
        return [*reversed(self.pairs()[:-1]), *first]

    def goes_on_from(self, earlier: "Outline", changed: int) -> bool:
        """Whether it still follows the earlier history past the message that changed."""
        if changed >= earlier.messages - 2:
            return self.messages > earlier.messages or self.recent[-1:] == earlier.recent[-1:]
        return not set(self.pairs(changed)).isdisjoint(earlier.pairs(changed))

    def share_kept(self, earlier: "Outline") -> float:
        """Returns roughly the share of the earlier prompt that this one repeats under one head."""
        old = earlier.prefixes
        shared = shared_length(self.prefixes.keys, old.keys) if self.same_head(earlier) else 0
        return old.size_at(shared) / old.size

    def change_from(self, earlier: "Outline", *, skips_history: bool = False) -> Change | None:
        """Returns the first difference, in the order in which a cache reads a prompt."""
        if self.model != earlier.model:
            return Change(Section.MODEL, None, f"from {earlier.model} to {self.model}")
        if self.tools != earlier.tools:
            return _tool_change(earlier, self)
        if self.system != earlier.system:
            index = _first_difference(earlier.system, self.system)
            return Change(Section.SYSTEM, index, f"system block {index + 1}")
        if self.settings != earlier.settings:
            names = sorted({name for name, _ in set(self.settings) ^ set(earlier.settings)})
            return Change(Section.SETTINGS, None, ", ".join(names), tuple(names))
        index = (
            earlier.messages if skips_history else self.prefixes.shared_messages(earlier.prefixes)
        )
        if index < earlier.messages:
            fate = "changed" if index < self.messages else "was removed"
            return Change(
                Section.HISTORY, index, f"message {self.first_message + index + 1} {fate}"
            )
        return None


def _first_difference(old: Sequence[int], new: Sequence[int]) -> int:
    differing = (i for i, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))


def _tool_change(old: Outline, new: Outline) -> Change:
    index = _first_difference(old.tools, new.tools)
    was = old.tool_names[index] if index < len(old.tools) else None
    now = new.tool_names[index] if index < len(new.tools) else None
    if now is not None and (was is None or now not in old.tool_names):
        name, fate = now, "was added"
    elif was is not None and (now is None or was not in new.tool_names):
        name, fate = was, "was removed"
    elif now == was:
        name, fate = now or "", "was edited"
    else:
        name, fate = now or "", f"was moved from place {old.tool_names.index(now) + 1}"
    return Change(Section.TOOLS, index, f"tool {index + 1} {fate}", (name,))


class Divergence(NamedTuple):
    offset: int
    """The number of characters that both sides share."""
    old: str
    new: str


def difference(old_part: Any, new_part: Any) -> Divergence:
    """Returns where two parts diverge, counted in their text if only that differs."""
    old, new = _text_of(old_part), _text_of(new_part)
    if old == new or not (old and new):
        old, new = (json.dumps(part, ensure_ascii=False) for part in (old_part, new_part))
    return Divergence(len(commonprefix([old, new])), old, new)  # noqa: RUF071


def _text_of(part: Any) -> str:
    if isinstance(part, dict):
        return _text_of(part.get("content", part.get("text")))
    if isinstance(part, list):
        return "\n".join(map(_text_of, part))
    return part if isinstance(part, str) else ""
