"""A request body, read for what it would put in a cache."""

from bisect import bisect_right
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, compress, takewhile
from typing import Any, NamedTuple

import msgspec

from keepwarm.text import printable
from keepwarm.wire.dialect import Dialect
from keepwarm.wire.document import Document, Unreadable, as_object, as_text, loads
from keepwarm.wire.hashing import HASHER
from keepwarm.wire.lines import wording_of
from keepwarm.wire.outline import LAST_FEW, Change, Outline, Section, ToolResults
from keepwarm.wire.parts import Part, evened, read_parts
from keepwarm.wire.prefixes import Prefixes

_LONGEST_TRIGGER = 200
_RECENT = 32
"""Enough to reach back past a turn's parallel tool results, in a history that has shifted."""
_MOST_ITEMS = 100_000
_LONGEST_HEAD = 20_000
_LARGEST_WORDING = 2**19
_KEYED_SETTINGS = (
    "thinking",
    "reasoning_effort",
    "reasoning",
    "enable_thinking",
    "chat_template_kwargs",
    "output_config",
    "response_format",
    "text",
    "verbosity",
    "tool_choice",
    "parallel_tool_calls",
    "speed",
    "service_tier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "cache_salt",
    "functions",
    "mcp_servers",
)


class Sections(NamedTuple):
    """A prompt's undecoded parts, in the order in which caches read them."""

    tools: list[msgspec.Raw]
    system: list[msgspec.Raw]
    history: list[msgspec.Raw]
    first_message: int
    deferred_tools: list[msgspec.Raw]
    """The model is shown these only on request, so they are no part of the prefix."""


@dataclass(frozen=True, slots=True)
class Request:
    dialect: Dialect
    document: Document
    sections: Sections
    outline: Outline
    tool_types: frozenset[str]
    option_ttl: str
    """The cache tier that a top-level option names, if any."""
    marker_ttl: str | None
    """That of the last cache marker: None without one, and empty where it names none."""

    def part_at(self, change: Change) -> Any:
        raw = self.raw_at(change)
        return None if raw is None else evened(loads(raw))

    def raw_at(self, change: Change) -> msgspec.Raw | None:
        """Returns the tool, system block or message that a change points to, if there is one."""
        parts = {
            Section.TOOLS: self.sections.tools,
            Section.SYSTEM: self.sections.system,
            Section.HISTORY: self.sections.history,
        }.get(change.section, [])
        if change.index is None or change.index >= len(parts):
            return None
        return parts[change.index]


def read_request(dialect: Dialect, body: bytes) -> Request:
    """Raises `Unreadable` unless the body is a model call in this dialect."""
    document = Document(body)
    sections = _sections(dialect, document)
    # The order of a tool schema's keys reaches the model; that of a message's keys does not.
    tools = read_parts(sections.tools, sort_keys=False)
    system = read_parts(sections.system, sort_keys=True)
    history = read_parts(sections.history, sort_keys=True)
    labels = [_tool_label(tool) for tool in (*sections.tools, *sections.deferred_tools)]

    top_marker = document.get("cache_control")
    options = as_object(document.get("prompt_cache_options"))
    option_ttl = as_text((options or as_object(top_marker)).get("ttl"))
    prefixes = Prefixes(
        default_ttl=as_text(options.get("ttl")), is_explicit=options.get("mode") == "explicit"
    )
    prefixes.add_head(tools + system)
    prefixes.add_messages(history)
    recent = history[-_RECENT:]
    if not prefixes.keys:
        raise Unreadable("its prompt is empty")
    if top_marker:
        prefixes.markers.setdefault(len(prefixes.keys), option_ttl)

    keyed = (name for name in _KEYED_SETTINGS if name in document)
    settings = [(name, HASHER.of_json(document.get(name))) for name in keyed]
    if option_ttl:
        settings.append(("ttl", HASHER.of_json(option_ttl)))
    outline = Outline(
        model=printable(as_text(document.get("model"))),
        prefixes=prefixes,
        tools=tuple(part.digest for part in tools),
        tool_names=tuple(name for name, _ in labels[: len(tools)]),
        system=(digests := tuple(part.digest for part in system)),
        settings=tuple(settings),
        first_message=sections.first_message,
        billing_line=max((part.billing_line for part in system), default=0),
        asked_at=_asked_at(history),
        recent=tuple(part.digest for part in recent),
        wording=wording_of(digests, _opening_of(sections.system)),
        triggers_compaction=_is_compaction_trigger(sections.history[-1]),
        tool_results=_tool_results(recent),
    )
    marker_ttl = option_ttl if top_marker else next(reversed(prefixes.markers.values()), None)
    kinds = frozenset(kind for _, kind in labels)
    return Request(dialect, document, sections, outline, kinds, option_ttl, marker_ttl)


def _opening_of(parts: list[msgspec.Raw]) -> list[msgspec.Raw]:
    """Returns as many of the first parts as can be split into lines in a moment."""
    return parts[: bisect_right(list(accumulate(map(len, parts))), _LARGEST_WORDING)]


def _asked_at(history: list[Part]) -> int:
    replies = (n for n in reversed(range(len(history))[-LAST_FEW:]) if history[n].is_reply)
    return next(replies, -1) + 1


def _tool_results(recent: list[Part]) -> ToolResults:
    has_prompt = False
    for part in takewhile(lambda part: not part.is_reply, reversed(recent)):
        has_prompt |= part.ends_in_prompt
        if part.has_tool_result:
            return ToolResults.BEFORE_A_PROMPT if has_prompt else ToolResults.LAST
    return ToolResults.NONE


def _sections(dialect: Dialect, document: Document) -> Sections:
    tools = document.items_of("tools")
    system = document.items_of(dialect.system_field) if dialect.system_field else []
    messages = document.items_of(dialect.history_field)
    if not messages:
        raise Unreadable(f"it has no {dialect.history_field}")
    if len(tools) + len(system) + len(messages) > _MOST_ITEMS:
        raise Unreadable(f"more than {_MOST_ITEMS:,} messages and tools")
    first = 0
    while dialect.system_roles and first < len(messages) - 1:
        message = as_object(loads(messages[first]))
        if message.get("type") == "additional_tools":  # Codex sends its tools as the first item.
            tools += Document(bytes(messages[first])).items_of("tools")
        elif message.get("role") in dialect.system_roles:
            system.append(messages[first])
        else:
            break
        first += 1
    if len(tools) + len(system) > _LONGEST_HEAD:
        raise Unreadable(f"more than {_LONGEST_HEAD:,} tools and system blocks")
    deferred = [_is_deferred(tool) for tool in tools]
    shown = [tool for tool, waits in zip(tools, deferred, strict=True) if not waits]
    return Sections(shown, system, messages[first:], first, list(compress(tools, deferred)))


def _is_compaction_trigger(item: msgspec.Raw) -> bool:
    is_short = len(item) < _LONGEST_TRIGGER
    return is_short and as_object(loads(item)).get("type") == "compaction_trigger"


def _is_deferred(tool: msgspec.Raw) -> bool:
    return b'"defer_loading"' in bytes(tool) and as_object(loads(tool)).get("defer_loading") is True


def _tool_label(raw: msgspec.Raw) -> tuple[str, str]:
    """A tool's name and type."""
    tool = as_object(loads(raw))
    kind = as_text(tool.get("type"))
    name = as_text(as_object(tool.get("function")).get("name") or tool.get("name")) or kind
    return _shared_name(name), kind


@lru_cache(maxsize=1024)
def _shared_name(name: str) -> str:
    """One copy of each name, however many conversations use it."""
    return printable(name, 80)
