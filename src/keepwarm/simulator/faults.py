"""The ways in which a provider fails."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import Literal, get_args

from keepwarm.durations import parse_duration
from keepwarm.errors import UsageError
from keepwarm.simulator.errors import ApiError
from keepwarm.simulator.prompt import Json
from keepwarm.simulator.provider import SimulatedReply, dialect_of, frame, json_reply, refused
from keepwarm.text import printable

Kind = Literal["ok", "status", "html", "stream-error", "hang", "reset", "truncate", "cut"]

_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_GATEWAY_PAGE = b"<html><head><title>504 Gateway Time-out</title></head><body></body></html>\n"


@dataclass(frozen=True)
class Fault:
    """What happens to one call.

    ok: nothing, which lets a later fault wait its turn. status: an error response. html: a
    gateway's 504 page. stream-error: an error event halfway through a 200 stream. hang: no answer.
    reset: the connection is dropped before the answer. truncate: it is dropped halfway through.
    cut: the answer stops halfway, but its HTTP framing is whole.
    """

    kind: Kind = "status"
    status: int = 500
    message: str = ""
    error_type: str | None = None
    body: Json | None = None
    """Sent as it is, in place of the dialect's error shape."""
    retry_after: float | str | None = None
    delay: float = 0.0
    """Seconds to wait before the response's first byte."""
    unstreamed_only: bool = False
    """Wait for a call that asks for no stream, as a probe does, and let the others pass."""

    def refusal(self, path: str) -> SimulatedReply | None:
        """The reply of a fault that strikes before the model runs, and so before the cache."""
        if self.kind in ("hang", "reset"):
            return SimulatedReply(0, [])
        if self.kind == "html":
            return SimulatedReply(504, [_GATEWAY_PAGE], {"Content-Type": "text/html"})
        if self.kind != "status":
            return None
        message = self.message or _PHRASES.get(self.status, "Overloaded")
        reply = refused(ApiError(message, self.status, self.error_type), path)
        if self.body is not None:
            reply = json_reply(self.body, self.status)
        if self.retry_after is not None:
            reply.headers["Retry-After"] = str(self.retry_after).removesuffix(".0")
        return reply

    def damaged(self, reply: SimulatedReply, path: str) -> list[bytes]:
        """Returns what is sent of a reply."""
        if self.kind not in ("stream-error", "truncate", "cut"):
            return reply.chunks
        half = reply.chunks[: len(reply.chunks) // 2]
        if self.kind != "stream-error":
            return half or [reply.body[: len(reply.body) // 2]]
        dialect = dialect_of(path)
        message = self.message or "The engine is currently overloaded"
        error = self.body or ApiError(message, 529, self.error_type).body(dialect)
        if not reply.streamed:
            return json_reply(error).chunks
        if dialect == "responses":
            error = {"type": "error", "code": "server_error", "message": message, **error}
        return [*half, frame(error)]


NAMED = {
    **{kind: Fault(kind) for kind in get_args(Kind) if kind != "status"},
    "balance": Fault(
        status=429,
        error_type="exceeded_current_quota_error",
        message="Your account is suspended due to insufficient balance",
    ),
    "quota": Fault(status=403, message="You've reached your usage limit for this billing cycle"),
    "overloaded": Fault(
        status=429,
        error_type="engine_overloaded_error",
        message="The engine is currently overloaded",
    ),
}


def parse_fault(text: str) -> Fault:
    """Read a name such as `hang`, a status such as `500`, or one with Retry-After: `429:30s`."""
    name, _, wait = text.strip().lower().partition(":")
    if name in NAMED and not wait:
        return NAMED[name]
    if len(name) == 3 and name.isdecimal() and 400 <= int(name) <= 599:
        return Fault(status=int(name), retry_after=parse_duration(wait) if wait else None)
    raise UsageError(
        f"unknown fault '{printable(text)}'; expected a status from 400 to 599, "
        f"one with a wait such as 429:30s, or one of {', '.join(NAMED)}"
    )
