"""Streams of events: server-sent ones, split at any byte, and AWS's binary ones."""

import struct
import zlib
from base64 import b64decode
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import NamedTuple

from keepwarm.wire.document import Json, Unreadable, as_object, as_text, loads

AWS_STREAM = "application/vnd.amazon.eventstream"
_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4
_EXCEPTION_TYPE = b"\x0f:exception-type\x07"


class StreamEvent(NamedTuple):
    name: bytes
    data: bytes


class EventReader:
    def __init__(self) -> None:
        self._unfinished_line = bytearray()
        self._after_return = False
        self._at_start = True
        self._name = b""
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[StreamEvent]:
        """Returns the events that this chunk completes."""
        if not chunk:
            return []
        # A CR LF that is split between two chunks is still one line end.
        ends_old_line = self._after_return and chunk.startswith(b"\n")
        self._after_return = chunk.endswith(b"\r")
        lines = chunk.splitlines()[ends_old_line:]
        rest = b"" if chunk.endswith((b"\n", b"\r")) else lines.pop()
        if lines and self._unfinished_line:
            lines[0] = bytes(self._unfinished_line) + lines[0]
            self._unfinished_line.clear()
        self._unfinished_line += rest
        if lines and self._at_start:
            lines[0], self._at_start = lines[0].removeprefix(BOM_UTF8), False

        events = []
        for line in lines:
            field, _, value = line.partition(b":")
            if field == b"data":
                self._data.append(value.removeprefix(b" "))
            elif field == b"event":
                self._name = value.strip()
            elif not line:
                if self._data:
                    events.append(StreamEvent(self._name, b"\n".join(self._data)))
                self._name, self._data = b"", []
        return events

    def finish(self) -> list[StreamEvent]:
        """Returns the last event, where the stream ended without the blank line that closes it."""
        self._after_return = False
        return self.feed(b"\n\n")


def is_aws_stream(body: bytes) -> bool:
    """Whether a saved stream, which has no content type, begins with the checksum of AWS."""
    return len(body) >= _PRELUDE.size and _PRELUDE.unpack_from(body)[2] == zlib.crc32(body[:8])


def aws_events(body: bytes) -> Iterator[Json]:
    """Yields the model's own events, or an error, up to the first frame that is not whole."""
    at = 0
    while at + _PRELUDE.size <= len(body):
        length, headers_length, _ = _PRELUDE.unpack_from(body, at)
        frame, payload_at = body[at : at + length], _PRELUDE.size + headers_length
        content, checksum = frame[:-_CHECKSUM_BYTES], frame[-_CHECKSUM_BYTES:]
        if len(content) < payload_at or zlib.crc32(content) != int.from_bytes(checksum):
            return
        at += length
        try:
            yield _aws_event(content[_PRELUDE.size : payload_at], content[payload_at:])
        except (Unreadable, ValueError):
            continue


def _aws_event(headers: bytes, payload: bytes) -> Json:
    event = as_object(loads(payload))
    if rest := headers.partition(_EXCEPTION_TYPE)[2]:
        kind = rest[2 : 2 + int.from_bytes(rest[:2])].decode()
        return {"error": {**event, "type": kind}}
    return as_object(loads(b64decode(as_text(event["bytes"])))) if "bytes" in event else event
