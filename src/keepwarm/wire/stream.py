"""Server-sent events, read from chunks that may be split at any byte."""

from codecs import BOM_UTF8
from typing import NamedTuple


class Event(NamedTuple):
    name: bytes
    data: bytes


class EventReader:
    def __init__(self) -> None:
        self._unfinished_line = bytearray()
        self._after_return = False
        self._at_start = True
        self._name = b""
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[Event]:
        """The events that this chunk completes."""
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
                    events.append(Event(self._name, b"\n".join(self._data)))
                self._name, self._data = b"", []
        return events

    def finish(self) -> list[Event]:
        """The last event, where the stream ended without the blank line that closes it."""
        self._after_return = False
        return self.feed(b"\n\n")
