"""Requests kept in memory, and the bound on that memory."""

import weakref
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field

from multidict import CIMultiDict

from keepwarm.control.spec import Route
from keepwarm.engine.captures import Replayable
from keepwarm.engine.protocol import ProbeFinished
from keepwarm.engine.reasons import Reason
from keepwarm.wire.compression import compress, decompress
from keepwarm.wire.dialect import Dialect, Recipe
from keepwarm.wire.document import Document
from keepwarm.wire.request import Request, read_request

_MOST_UNPACKED = 64


@dataclass(frozen=True, slots=True, repr=False)
class Body:
    """A request's text alone, without its credentials."""

    dialect: Dialect
    data: bytes
    encoding: str

    def read(self) -> Request:
        return read_request(self.dialect, decompress(self.data, self.encoding))


@dataclass(eq=False, repr=False)
class Capture(Replayable):
    route: Route
    url: str
    headers: CIMultiDict[str]
    dialect: Dialect
    recipe: Recipe
    stored: tuple[bytes, str]
    """The body, and the encoding in which it is kept."""
    plain_size: int = field(init=False)
    """What it takes to unpack it."""

    def __post_init__(self) -> None:
        self.plain_size = len(self.stored[0])
        self.output_tokens = self.recipe.output_tokens
        self.has_fallback = self.recipe.fallback is not None

    @property
    def size(self) -> int:
        return len(self.stored[0]) + super().size

    def forget_credential(self) -> None:
        """Drops the headers and the URL, since any of them could hold a credential."""
        self.url, self.headers = "", CIMultiDict()

    def document(self) -> Document:
        return Document(decompress(*self.stored))

    def read(self) -> Request:
        return read_request(self.dialect, decompress(*self.stored))


class Delegated(Replayable, ABC):
    """A request of which the agent builds and sends each probe itself, on our order."""

    is_rebuilt = True

    @abstractmethod
    def objection(self) -> Reason | None:
        """Returns why the agent cannot probe just now, if it cannot."""

    @abstractmethod
    async def send(self, id_: int, is_wanted: Callable[[], bool]) -> ProbeFinished | Reason | None:
        """Returns how the probe ended, or else why none left."""


class Captures:
    """Counts the memory of captures, which live for just as long as the engine keeps them.

    The newest are likely to be replaced within seconds, so only the others are worth packing.
    """

    def __init__(self) -> None:
        self._sizes: dict[weakref.ref[Capture], int] = {}
        self._unpacked: OrderedDict[weakref.ref[Capture], None] = OrderedDict()
        self._dropped: list[weakref.ref[Capture]] = []
        self._size = 0

    @property
    def size(self) -> int:
        # A capture can be freed on any thread, so its callback only leaves a note.
        while self._dropped:
            dropped = self._dropped.pop()
            self._size -= self._sizes.pop(dropped)
            self._unpacked.pop(dropped, None)
        return self._size

    def add(self, capture: Capture) -> None:
        reference = weakref.ref(capture, self._dropped.append)
        self._sizes[reference] = capture.size
        if capture.stored[1] == "identity":
            self._unpacked[reference] = None
        self._size += capture.size

    def unpacked(self) -> list[bytes]:
        return [capture.stored[0] for reference in self._unpacked if (capture := reference())]

    def to_pack(self, limit: int) -> list[Capture]:
        """Returns the oldest unpacked ones; all of them, if the limit has been passed."""
        kept = 0 if self.size > limit else _MOST_UNPACKED
        oldest = [self._unpacked.popitem(last=False)[0] for _ in range(len(self._unpacked) - kept)]
        return [capture for reference in oldest if (capture := reference())]

    def recount(self, captures: list[Capture]) -> None:
        for capture in captures:
            reference = weakref.ref(capture)
            self._size += capture.size - self._sizes[reference]
            self._sizes[reference] = capture.size


def pack(captures: list[Capture]) -> None:
    for capture in captures:
        capture.stored = compress(capture.stored[0], "zstd"), "zstd"
