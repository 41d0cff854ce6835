"""One model call as it passed through: the raw material for inspection."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from multidict import CIMultiDictProxy

from keepwarm.control.spec import Route
from keepwarm.wire.dialect import Dialect
from keepwarm.wire.reply import LARGEST_REPLY


@dataclass(slots=True, eq=False)
class Exchange:
    route: Route
    url: str
    dialect: Dialect | None
    """None for a request that only counts tokens."""
    headers: CIMultiDictProxy[str]
    body: list[bytes]
    started: float
    status: int | None = None
    reply_headers: Mapping[str, str] = field(default_factory=dict)
    reply: list[bytes] = field(default_factory=list)
    reply_size: int = 0

    def note_reply(self, chunk: bytes) -> None:
        self.reply_size += len(chunk)
        if self.reply_size <= LARGEST_REPLY:
            self.reply.append(chunk)
        else:
            self.reply.clear()  # Usage comes last, so the first part is of no use alone.
