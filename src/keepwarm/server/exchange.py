"""One model call as it passes through, and the headers that cross the proxy with it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from multidict import CIMultiDict, CIMultiDictProxy

from keepwarm.control.spec import Route
from keepwarm.wire.dialect import Dialect
from keepwarm.wire.reply import LARGEST_REPLY
from keepwarm.wire.sender import OWN_HEADERS

_HOP_BY_HOP = frozenset(
    {
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
        "host",
        "expect",
    }
)


def end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    named = {name.strip() for name in ",".join(headers.getall("connection", ())).lower().split(",")}
    kept: CIMultiDict[str] = CIMultiDict()
    # aiohttp's client drops a repeated header whose name differs in case.
    spellings: dict[str, str] = {}
    for name, value in headers.items():
        lower = name.lower()
        if lower not in _HOP_BY_HOP and lower not in named and not lower.startswith(OWN_HEADERS):
            kept.add(spellings.setdefault(lower, name), value)
    return kept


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
