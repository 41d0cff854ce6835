"""One message, system block or tool, as a cache sees it.

Agents move their cache markers on every turn, and write a lone text block now as a list and now
as a string. Neither changes the prompt, so both are evened out before a part is hashed.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from keepwarm.wire.document import Unreadable, as_object, as_text, loads
from keepwarm.wire.hashing import HASHER, combined

BILLING_LINE = "x-anthropic-billing-header"
"""Claude Code's first system block. It can differ each time, and is no part of the cache's key."""
_BILLING_START = f"{BILLING_LINE}:"
MEDIA = re.compile(rb'(?:;base64,|"data":")[\w+/=]{200}[^"]*+')
_MEDIA_SIZE = 6000
"""An image's tokens have nothing to do with the length of its base64."""
_MARKERS = ("cache_control", "prompt_cache_breakpoint")
_NOT_OTHER_FIELDS = frozenset({"role", "content", *_MARKERS})
_LONGEST_STEP = 4096
_REMEMBERED_STEPS = 300_000
"""Enough for some 150 MB of histories in use at once. Past that, they are decoded every time."""
_MOST_STEPS = 200_000
MID_BLOCK, BLOCK, TOOL_CALL, TOOL_RESULT, USER_MESSAGE = range(5)
"""What a step ends. Providers look back for an entry over different ones."""


class Step(NamedTuple):
    """A content block, or a slice of a long one, since two prompts may part in mid-block."""

    digest: int
    size: int
    ends: int
    marker_ttl: str | None
    """None without a cache marker; empty for a marker that names no lifetime."""


class Part(msgspec.Struct, frozen=True, gc=False):
    """Kept from the collector, whose walk over so many would stall real streams."""

    digest: int
    steps: tuple[Step, ...]
    billing_line: int
    is_reply: bool
    """The model wrote it."""
    has_tool_result: bool
    ends_in_prompt: bool


class _Memo:
    """Tools, system prompts and messages come again and again, so each is decoded only once.

    Two generations bound the memory more cheaply than an exact least-recently-used order.
    """

    def __init__(self) -> None:
        self._young: dict[int, Part] = {}
        self._old: dict[int, Part] = {}
        self._young_steps = 0

    def parts(self, raws: list[msgspec.Raw], *, sort_keys: bool) -> list[Part]:
        if self._young_steps > _REMEMBERED_STEPS:
            self._young, self._old, self._young_steps = {}, self._young, 0
        young, parts, seed, steps = self._young, [], HASHER.seed ^ sort_keys, 0
        for raw in raws:
            key = xxh3_64_intdigest(raw, seed)
            part = young.get(key)
            if part is None:
                part = young[key] = self._old.get(key) or _read_part(raw, sort_keys)
                self._young_steps += len(part.steps) + 1
            parts.append(part)
            if (steps := steps + len(part.steps)) > _MOST_STEPS:
                raise Unreadable(f"more than {_MOST_STEPS:,} content blocks")
        return parts


read_parts = _Memo().parts


def evened(value: Any, marker_ttls: list[str] | None = None) -> Any:
    """Returns the part without its markers, and adds their lifetimes to the list if given one."""
    if not isinstance(value, dict):
        return value
    plain = {name: item for name, item in value.items() if name not in _MARKERS}
    if isinstance(plain.get("content"), list):
        blocks = [evened(block, marker_ttls) for block in plain["content"]]
        plain["content"] = blocks[0] if len(blocks) == 1 and as_text(blocks[0]) else blocks
    if isinstance(plain.get("output"), list):  # A tool's result on Responses.
        plain["output"] = [evened(block, marker_ttls) for block in plain["output"]]
    if marker_ttls is not None and len(plain) < len(value):
        markers = (value[name] for name in _MARKERS if value.get(name))
        marker_ttls += (as_text(as_object(marker).get("ttl")) for marker in markers)
    if len(plain) == 2 and "text" in plain and plain.get("type") in ("text", "input_text"):
        return plain["text"]
    return plain


def _read_part(raw: msgspec.Raw, sort_keys: bool) -> Part:
    steps: list[Step] = []
    billing_line = 0
    block = result = None
    try:
        part = loads(raw)
        fields = as_object(part)
        role = HASHER.of_json(fields.get("role"))
        for block, kind, marker_ttl in _blocks(part):
            result = block if kind == TOOL_RESULT else result
            if isinstance(block, str) and block.startswith(_BILLING_START):
                billing_line = HASHER.of_json(block)
            else:
                steps += _steps(block, role, kind, marker_ttl, sort_keys)
    except RecursionError as error:
        raise Unreadable("JSON nested too deeply") from error
    # On Responses, a tool call is an item with no role.
    is_reply = fields.get("role") == "assistant" or as_text(fields.get("type")).endswith("_call")
    is_prompt = fields.get("role") == "user" and _is_prompt(block, result)
    digest = combined(*(step.digest for step in steps))
    return Part(digest, tuple(steps), billing_line, is_reply, result is not None, is_prompt)


def _is_prompt(block: object, result: object) -> bool:
    """Agents also write as the user: in tags, or beside the result of a tool that has worked."""
    is_words = isinstance(block, str) and not block.lstrip().startswith("<")
    return is_words and (result is None or as_object(result).get("is_error") is True)


def _blocks(part: Any) -> Iterator[tuple[Any, int, str | None]]:
    """A message's other fields and then its content, each evened, with its kind and its marker."""
    fields = as_object(part)
    content = fields.get("content")
    blocks = [part]
    if content and "role" in fields:
        others = {k: v for k, v in fields.items() if k not in _NOT_OTHER_FIELDS}
        blocks = content if isinstance(content, list) else [content]
        if others:
            blocks = [others, *blocks]
    for number, block in enumerate(blocks, 1):
        marker_ttls: list[str] = []
        plain = evened(block, marker_ttls)
        is_last = number == len(blocks)
        if is_last and "cache_control" in fields:  # The message's own marker stands at its end.
            evened({"cache_control": fields["cache_control"]}, marker_ttls)
        block_type = as_text(block.get("type")) if isinstance(block, dict) else ""
        kind = _kind(fields.get("role"), block_type, is_last)
        yield plain, kind, marker_ttls[-1] if marker_ttls else None


def _kind(role: object, block_type: str, is_last: bool) -> int:
    if role == "tool" or block_type == "tool_result" or block_type.endswith("_output"):
        return TOOL_RESULT
    if block_type == "tool_use":
        return TOOL_CALL
    return USER_MESSAGE if role == "user" and is_last else BLOCK


def _steps(
    block: Any, role: int, kind: int, marker_ttl: str | None, sort_keys: bool
) -> Iterator[Step]:
    if isinstance(block, str):
        data = block.encode()
    else:
        if as_object(block).get("type") == "tool_use":  # The model sees its input's own order.
            block = {**block, "input": msgspec.Raw(msgspec.json.encode(block.get("input")))}
        data = msgspec.json.encode(block, order="sorted" if sort_keys else None)
        rest, media = MEDIA.subn(b"", data) if b"base64" in data else (data, 0)
        if media:
            size = len(rest) + media * _MEDIA_SIZE
            yield Step(HASHER.of_bytes(data) ^ role, size, kind, marker_ttl)
            return
    start = 0
    while (end := start + _LONGEST_STEP) < len(data):
        yield Step(HASHER.of_bytes(data[start:end]) ^ role, _LONGEST_STEP, MID_BLOCK, None)
        start = end
    yield Step(HASHER.of_bytes(data[start:]) ^ role, len(data) - start + 1, kind, marker_ttl)
