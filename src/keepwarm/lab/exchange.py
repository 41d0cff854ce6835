"""One response as it arrives: timed, split into events, and cleared of what must not be kept."""

from collections.abc import Callable, Mapping

from keepwarm.lab.protocol import LabStep
from keepwarm.lab.record import SIMULATED_BY, Record, RecordedEvent, Response
from keepwarm.lab.redact import redacted, remove_inline_reasoning, without_secrets
from keepwarm.text import printable
from keepwarm.wire.document import Unreadable, loads
from keepwarm.wire.stream import EventReader

LARGEST_RESPONSE = 4 * 2**20
# Other headers can name the account or carry a cookie.
_KEPT_HEADERS = ("content-type", "date", "retry-after", SIMULATED_BY)
_KEPT_OF_ERROR_PAGE = 500


class Transcript:
    def __init__(self, step: LabStep, now: Callable[[], float], key: str) -> None:
        self.broken: str | None = "interrupted"
        """The sender clears this once the response is whole."""
        self.sent = True
        self._step, self._now, self._key = step, now, key
        self._started = now()
        self._status: int | None = None
        self._headers: dict[str, str] = {}
        self._chunks: list[tuple[float, bytes]] = []
        self._size = 0

    def opened(self, status: int, headers: Mapping[str, str]) -> None:
        self._status = status
        self._headers = {
            name: self._clean(headers[name]) for name in _KEPT_HEADERS if name in headers
        }

    def received(self, chunk: bytes) -> None:
        """Only notes the time, so that reading the events does not count as the provider's."""
        self._size += len(chunk)
        if self._size > LARGEST_RESPONSE:
            raise Unreadable(f"the response is over {LARGEST_RESPONSE // 2**20} MB")
        self._chunks.append((self._elapsed_ms(), chunk))

    def record(self) -> Record:
        wall_ms = self._elapsed_ms()
        events = self._events()
        remove_inline_reasoning(events)
        broken = self.broken and self._clean(self.broken)
        started = round(self._started, 4)
        status, headers = self._status, self._headers
        return Record(
            Response(self._step, started, self.sent, status, headers, wall_ms, broken), events
        )

    def _events(self) -> list[RecordedEvent]:
        body = b"".join(chunk for _, chunk in self._chunks)
        if not body:
            return []
        last_ms = self._chunks[-1][0]
        if self._refused or body.lstrip().startswith((b"{", b"<")):
            return [self._event(last_ms, b"", body)]
        reader = EventReader()
        timed = [(at_ms, event) for at_ms, chunk in self._chunks for event in reader.feed(chunk)]
        timed += [(last_ms, event) for event in reader.finish()]
        return [self._event(at_ms, *event) for at_ms, event in timed]

    def _event(self, at_ms: float, raw_name: bytes, data: bytes) -> RecordedEvent:
        name = self._clean(raw_name.decode(errors="replace"))
        if data.strip() == b"[DONE]":
            return RecordedEvent(at_ms, name, text="[DONE]")
        try:
            message = redacted(loads(data), self._key)
        except (Unreadable, RecursionError):
            message = None
        if isinstance(message, dict):
            return RecordedEvent(at_ms, name, data=message)
        if self._refused:
            return RecordedEvent(at_ms, name, text=self._clean(data.decode(errors="replace")))
        return RecordedEvent(at_ms, name, unparsed_bytes=len(data))

    @property
    def _refused(self) -> bool:
        return (self._status or 0) >= 300

    def _clean(self, text: str) -> str:
        return printable(without_secrets(text, self._key), _KEPT_OF_ERROR_PAGE)

    def _elapsed_ms(self) -> float:
        return round((self._now() - self._started) * 1000, 3)
