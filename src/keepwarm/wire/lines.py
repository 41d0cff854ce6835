"""A prompt's text, line by line, and what can be remembered of it without keeping any."""

import re
from array import array
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from cachetools import FIFOCache

from keepwarm.wire.document import as_text, loads
from keepwarm.wire.hashing import HASHER
from keepwarm.wire.parts import BILLING_LINE, MEDIA, evened

MOST_LINES = 2000
IMAGE = "(an image)"
_IN_TIMES_AND_IDS = b"0123456789abcdefABCDEF-:."
_DAY_OR_MONTH = re.compile(
    rb"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun|Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*|[AP]M"
)
_TEXT_FIELDS = ("content", "text", "output")


class Wording(NamedTuple):
    """Of a system prompt."""

    likeness: int = 0
    """Equal where two differ only in times and ids."""
    lines: bytes = b""
    """Two bytes for each line: enough to find the one that changed, and too few to recover it."""


_remembered: FIFOCache[tuple[int, ...], Wording] = FIFOCache(256)


def wording_of(digests: tuple[int, ...], system: Sequence[msgspec.Raw]) -> Wording:
    if (found := _remembered.get(digests)) is None:
        lines = [line for raw in system for line in lines_of(raw)]
        text = "\n".join(lines).encode(errors="replace")
        plain = _DAY_OR_MONTH.sub(b"", text).translate(None, _IN_TIMES_AND_IDS)
        hashes = array("H", map(line_hash, lines[:MOST_LINES]))
        found = _remembered[digests] = Wording(HASHER.of_bytes(plain), hashes.tobytes())
    return found


def line_hash(line: str) -> int:
    return HASHER.of_bytes(line.encode(errors="replace")) & 0xFFFF


def decoded(raw: msgspec.Raw) -> Any:
    """Returns a part's value without its cache markers."""
    return evened(loads(raw))


def lines_of(raw: msgspec.Raw) -> list[str]:
    """Returns a system block or a message as people read it. What is not text stays JSON."""
    texts = (text for text in _texts(decoded(raw)) if not text.startswith(f"{BILLING_LINE}:"))
    return [line for text in texts for line in text.split("\n")]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict) and (field := next(filter(value.get, _TEXT_FIELDS), None)):
        yield from _texts(value[field])
        yield from _texts(value.get("tool_calls") or [])
    elif isinstance(value, dict) and "image" in as_text(value.get("type")):
        yield IMAGE
    else:
        yield MEDIA.sub(b"...", msgspec.json.encode(value, order="sorted")).decode()
