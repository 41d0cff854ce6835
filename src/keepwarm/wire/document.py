"""A JSON body that can be read in parts, and edited without disturbing its other bytes."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, TypeAlias

import msgspec

Json: TypeAlias = dict[str, Any]

# The literal start lets a search skip through megabytes.
_SURROGATES = re.compile(
    rb"\\u(?i:d[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(?P<lone>d[89a-f][0-9a-f]{2}))"
)
_NAME = re.compile(rb'\s*+[{,](\s*+"(?:[^"\\]|\\.)*+"\s*+:\s*+)')
_END = re.compile(rb"\s*+}\s*+")
_MOST_FIELDS = 1000
LARGEST_DOCUMENT = 64 * 2**20
"""Twice what Anthropic accepts in one request, however many images it holds."""
_MOST_COMMAS = 2_000_000
"""A bound on the values in a document, each of which takes far more memory than its text."""


class Unreadable(ValueError):
    """The bytes are not what their dialect prescribes. The message never quotes them."""


def loads(data: bytes | msgspec.Raw) -> Any:
    try:
        return _decode(data, Any)
    except Unreadable:
        return _decode(_without_lone_surrogates(bytes(data)), Any)


def as_object(value: object) -> Json:
    """Returns the value if it is an object, else an empty one, so a wrong type reads as absent."""
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


class _Field(NamedTuple):
    raw: msgspec.Raw
    start: int
    value_start: int
    end: int


class Document:
    """The top-level fields of one JSON object, each decoded only when it is asked for."""

    def __init__(self, body: bytes) -> None:
        if len(body) > LARGEST_DOCUMENT:
            raise Unreadable(f"more than {LARGEST_DOCUMENT // 2**20} MB")
        if len(body) > 2 * _MOST_COMMAS and body.count(b",") > _MOST_COMMAS:
            raise Unreadable(f"more than {_MOST_COMMAS:,} values")
        self.body = body
        try:
            self._fields = _locate_fields(body)
        except Unreadable:
            self._fields = _locate_fields(_without_lone_surrogates(body))

    def __contains__(self, name: str) -> bool:
        return name in self._fields

    def get(self, name: str) -> Any:
        return loads(self._fields[name].raw) if name in self._fields else None

    def items_of(self, name: str) -> list[msgspec.Raw]:
        """Returns a list's undecoded items. Any other value counts as a list of one."""
        if name not in self._fields:
            return []
        raw, _, start, _ = self._fields[name]
        if self.body.startswith(b"[", start):
            items: list[msgspec.Raw] = _decode(raw, list[msgspec.Raw])
            return items
        return [] if self.body.startswith(b"null", start) else [raw]

    def splice(self, values: Mapping[str, object], drop: Collection[str] = ()) -> bytes:
        """Returns the body with some fields set and some dropped. Every other byte stays."""
        body = memoryview(self.body)
        kept: list[tuple[bytes | memoryview, ...]] = []
        for name, (_, start, value_start, end) in self._fields.items():
            if name in values:
                kept.append((body[start:value_start], _encode(values[name])))
            elif name not in drop:
                kept.append((body[start:end],))
        kept += [(_encode(n), b":", _encode(v)) for n, v in values.items() if n not in self]
        pieces = [piece for member in kept for piece in (b",", *member)][1:]
        opening = self.body.index(b"{") + 1
        closing = max((field.end for field in self._fields.values()), default=opening)
        return b"".join([body[:opening], *pieces, body[closing:]])


_encode = msgspec.json.encode


def _decode(data: bytes | msgspec.Raw, shape: Any) -> Any:
    try:
        return msgspec.json.decode(data, type=shape)
    except msgspec.ValidationError as error:
        raise Unreadable("not the expected kind of JSON value") from error
    except msgspec.DecodeError as error:
        raise Unreadable(f"not JSON ({error})") from error
    except UnicodeDecodeError as error:
        raise Unreadable("not UTF-8") from error
    except RecursionError as error:
        raise Unreadable("JSON nested too deeply") from error


def _locate_fields(body: bytes) -> dict[str, _Field]:
    values = _decode(body, dict[str, msgspec.Raw])
    if len(values) > _MOST_FIELDS:
        raise Unreadable(f"more than {_MOST_FIELDS} top-level fields")
    # The decoder gives each value's bytes but not its place, so the places are walked in order.
    # A repeated name puts the walk out of step, and then nobody can say which value counts.
    fields, at = {}, 0
    for name, raw in values.items():
        key = _NAME.match(body, at)
        if not key or not body.startswith(raw, key.end()):
            raise Unreadable("a top-level field is repeated")
        at = key.end() + len(raw)
        fields[name] = _Field(raw, key.start(1), key.end(), at)
    if fields and not _END.fullmatch(body, at):
        raise Unreadable("a top-level field is repeated")
    return fields


def _without_lone_surrogates(body: bytes) -> bytes:
    """A copy of the same length that msgspec accepts.

    A JavaScript agent that cuts a tool result through an emoji leaves half of it in the history.
    """
    mended = bytearray(body)
    match = _SURROGATES.search(body)
    while match:
        start = run = match.start()
        while body[run - 1 : run] == b"\\":
            run -= 1
        is_escape = (start - run) % 2 == 0  # Or else its backslash is itself escaped.
        if is_escape and match["lone"]:
            mended[start : match.end()] = rb"\ufffd"
        match = _SURROGATES.search(body, match.end() if is_escape else start + 1)
    return bytes(mended)
