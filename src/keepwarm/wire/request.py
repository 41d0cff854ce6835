"""A request body, read for what it would put in a cache."""

from array import array
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec

from keepwarm.text import printable
from keepwarm.wire.dialect import Dialect
from keepwarm.wire.document import Document, Unreadable, as_object, as_text, loads
from keepwarm.wire.outline import Change, Outline, Section
from keepwarm.wire.parts import digest, evened, read_parts

MOST_MESSAGES = 100_000
BYTES_PER_TOKEN = 4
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
)


class Sections(NamedTuple):
    """A prompt's undecoded parts, in the order in which caches read them."""

    tools: list[msgspec.Raw]
    system: list[msgspec.Raw]
    history: list[msgspec.Raw]
    first_message: int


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

    @property
    def estimated_tokens(self) -> int:
        """A stand-in until a reply gives the true count."""
        return self.outline.sizes[-1] // BYTES_PER_TOKEN

    def part_at(self, change: Change) -> Any:
        """The tool, system block or message that a change points to, or None if there is none."""
        parts = {
            Section.TOOLS: self.sections.tools,
            Section.SYSTEM: self.sections.system,
            Section.HISTORY: self.sections.history,
        }.get(change.section, [])
        if change.index is None or change.index >= len(parts):
            return None
        return evened(loads(parts[change.index]))


def read_request(dialect: Dialect, body: bytes) -> Request:
    """Raises `Unreadable` unless the body is a model call in this dialect."""
    document = Document(body)
    model = printable(as_text(document.get("model")))
    sections = _sections(dialect, document)
    # The order of a tool schema's keys reaches the model; that of a message's keys does not.
    tools = read_parts(sections.tools, sort_keys=False)
    system = read_parts(sections.system, sort_keys=True)
    history = read_parts(sections.history, sort_keys=True)
    labels = [_tool_label(bytes(tool)) for tool in sections.tools]

    top_marker = document.get("cache_control")
    options = as_object(document.get("prompt_cache_options")) or as_object(top_marker)
    option_ttl = as_text(options.get("ttl"))
    newest_first = (part.marker_ttl for part in reversed(tools + system + history))
    last_marker_ttl = next((ttl for ttl in newest_first if ttl is not None), None)

    settings = [(name, digest(document.get(name))) for name in _KEYED_SETTINGS if name in document]
    if option_ttl:
        settings.append(("ttl", digest(option_ttl)))
    head_size = sum(map(len, sections.tools + sections.system))
    chain = accumulate((part.digest for part in history), lambda a, b: hash((a, b)), initial=0)
    outline = Outline(
        model=model,
        history=array("q", chain)[1:],
        sizes=array("q", accumulate(map(len, sections.history), initial=head_size))[1:],
        tools=tuple(part.digest for part in tools),
        tool_names=tuple(name for name, _ in labels),
        system=tuple(part.digest for part in system),
        settings=tuple(settings),
        first_message=sections.first_message,
    )
    marker_ttl = option_ttl if top_marker else last_marker_ttl
    tool_types = frozenset(kind for _, kind in labels)
    return Request(dialect, document, sections, outline, tool_types, option_ttl, marker_ttl)


def _sections(dialect: Dialect, document: Document) -> Sections:
    tools = document.items_of("tools")
    system = document.items_of(dialect.system_field) if dialect.system_field else []
    messages = document.items_of(dialect.history_field)
    if not messages:
        raise Unreadable(f"it has no {dialect.history_field}")
    if len(tools) + len(system) + len(messages) > MOST_MESSAGES:
        raise Unreadable(f"more than {MOST_MESSAGES:,} messages and tools")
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
    return Sections(tools, system, messages[first:], first)


def _tool_label(raw: bytes) -> tuple[str, str]:
    """A tool's name and type."""
    tool = as_object(loads(raw))
    kind = as_text(tool.get("type"))
    name = as_text(as_object(tool.get("function")).get("name") or tool.get("name")) or kind
    return _shared_name(name), kind


@lru_cache(maxsize=1024)
def _shared_name(name: str) -> str:
    """One copy of each name, however many conversations use it."""
    return printable(name, 80)
