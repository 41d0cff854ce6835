"""One message, system block or tool, as a cache sees it.

Agents move their cache markers on every turn, and write a lone text block now as a list and now
as a string. Neither changes the prompt, so both are evened out before a part is hashed.
"""

import secrets
from typing import Any

import msgspec
from xxhash import xxh3_64_intdigest

from keepwarm.wire.document import Unreadable, as_object, as_text, loads

HASH_KEY = secrets.randbits(64)
_MARKERS = ("cache_control", "prompt_cache_breakpoint")
_REMEMBERED_PARTS = 10_000


class Part(msgspec.Struct, frozen=True, gc=False):
    """Kept from the collector, whose walk over so many would stall real streams."""

    digest: int
    marker_ttl: str | None
    """None without a cache marker; empty for a marker that names no lifetime."""


class _Memo:
    """Tools, system prompts and messages come again and again, so each is decoded only once.

    Two generations bound the memory more cheaply than an exact least-recently-used order.
    """

    def __init__(self) -> None:
        self._young: dict[int, Part] = {}
        self._old: dict[int, Part] = {}

    def parts(self, raws: list[msgspec.Raw], *, sort_keys: bool) -> list[Part]:
        if len(self._young) > _REMEMBERED_PARTS:
            self._young, self._old = {}, self._young
        young, parts = self._young, []
        for raw in raws:
            key = xxh3_64_intdigest(raw, HASH_KEY ^ sort_keys)
            part = young.get(key)
            if part is None:
                part = young[key] = self._old.get(key) or _read_part(raw, sort_keys)
            parts.append(part)
        return parts


read_parts = _Memo().parts


def last_marker_ttl(parts: list[Part]) -> str | None:
    return next((part.marker_ttl for part in reversed(parts) if part.marker_ttl is not None), None)


def digest(value: object, *, sort_keys: bool = True) -> int:
    """A keyed hash that means nothing outside this process."""
    encoded = msgspec.json.encode(value, order="sorted" if sort_keys else None)
    return xxh3_64_intdigest(encoded, HASH_KEY)


def evened(value: Any, marker_ttls: list[str] | None = None) -> Any:
    """The part without its markers, whose lifetimes are added to the list if one is given."""
    if not isinstance(value, dict):
        return value
    plain = {name: item for name, item in value.items() if name not in _MARKERS}
    if isinstance(plain.get("content"), list):
        blocks = [evened(block, marker_ttls) for block in plain["content"]]
        plain["content"] = blocks[0] if len(blocks) == 1 and as_text(blocks[0]) else blocks
    if marker_ttls is not None and value.get("cache_control"):
        marker_ttls.append(as_text(as_object(value["cache_control"]).get("ttl")))
    if plain.keys() == {"type", "text"} and plain["type"] in ("text", "input_text"):
        return plain["text"]
    return plain


def _read_part(raw: msgspec.Raw, sort_keys: bool) -> Part:
    marker_ttls: list[str] = []
    try:
        hashed = digest(evened(loads(raw), marker_ttls), sort_keys=sort_keys)
    except RecursionError as error:
        raise Unreadable("JSON nested too deeply") from error
    return Part(hashed, marker_ttls[-1] if marker_ttls else None)
