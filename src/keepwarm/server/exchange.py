"""One model call as it passes through, and the headers that cross the proxy with it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from multidict import CIMultiDict, CIMultiDictProxy

from keepwarm.control.spec import Route
from keepwarm.engine.captures import Replayable
from keepwarm.wire.dialect import Dialect
from keepwarm.wire.outline import Outline
from keepwarm.wire.reply import LARGEST_REPLY
from keepwarm.wire.request import Request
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
_TIMED_CHUNKS = 64
_FIRST_TOKEN = re.compile(
    rb'"(?:delta|content|reasoning|reasoning_content)": ?"[^"]|"tool_calls": ?\[\s*\{'
    rb'|"(?:content_block_start|response\.output_item\.added)"'
)
"""In any dialect. Some servers open a stream, or ping it, before they have read the prompt."""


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


class Reported(NamedTuple):
    """What sets apart a call that went straight to the provider, and that its agent reported."""

    capture: Callable[[bool, Outline], Replayable]
    """Given whether it is a login's."""
    no_probe: str
    stand_in: Request | None
    """For a body that was hidden."""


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
    ended: float | None = None
    reported: Reported | None = None
    _arrivals: list[float] = field(default_factory=list)

    def note_reply(self, chunk: bytes, now: float) -> None:
        if len(self._arrivals) < _TIMED_CHUNKS:
            self._arrivals.append(now)
        self.reply_size += len(chunk)
        if self.reply_size <= LARGEST_REPLY:
            self.reply.append(chunk)
        else:
            self.reply.clear()  # Usage comes last, so the first part is of no use alone.

    def first_token_s(self) -> float | None:
        """Returns how long a streamed reply took to begin. None for any other."""
        if self.status != 200 or not self.reply or self.reply[0].lstrip().startswith(b"{"):
            return None
        kind = self.reply_headers.get("content-type", "")
        if "content-encoding" in self.reply_headers or "eventstream" in kind:
            # Its events cannot be read piece by piece, so its first piece stands for them.
            return self._arrivals[0] - self.started if "stream" in kind else None
        before = b""
        for chunk, arrival in zip(self.reply, self._arrivals, strict=False):
            if _FIRST_TOKEN.search(seen := before + chunk):
                return arrival - self.started
            before = seen[-40:]
        return None
