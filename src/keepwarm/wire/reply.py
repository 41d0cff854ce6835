"""A provider's reply, streamed or whole, reduced to the facts that keepwarm uses."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from keepwarm.text import printable
from keepwarm.wire.compression import decompress
from keepwarm.wire.dialect import Dialect, ReplyFacts
from keepwarm.wire.document import Json, Unreadable, as_object, as_objects, loads
from keepwarm.wire.failure import Failure, Trouble, read_failure
from keepwarm.wire.stream import AWS_STREAM, EventReader, aws_events
from keepwarm.wire.usage import Usage

LARGEST_REPLY = 64 * 2**20
_SLICE = 2**18


@dataclass(frozen=True, slots=True)
class Reply:
    status: int | None
    """None where no answer came."""
    usage: Usage | None = None
    wants_tool: bool = False
    failure: Failure | None = None
    cut_short: bool = False
    """It never said why it ended, as when either side hangs up."""
    id: str = ""
    """The provider's name for it. A gateway that answers from its own store repeats one."""
    model: str = ""
    has_compaction: bool = False
    """It holds the item that stands for a compacted history."""

    @classmethod
    def unanswered(cls, why: str, *, is_offline: bool = False) -> "Reply":
        return cls(None, failure=Failure(Trouble.TRANSIENT, why, is_offline=is_offline))


def read_reply(
    dialect: Dialect, status: int, headers: Mapping[str, str], body: bytes, now: float
) -> Reply:
    """Reads a reply whose headers are in lower case. What cannot be read is unknown."""
    facts = ReplyFacts()
    with suppress(Unreadable):
        plain = decompress(body, headers.get("content-encoding", ""), LARGEST_REPLY)
        is_binary = headers.get("content-type", "").startswith(AWS_STREAM)
        for message in aws_events(plain) if is_binary else _messages_in(plain):
            # The clouds give an error's fields with no envelope around them.
            bare = status >= 400 and "error" not in message
            take_facts(dialect, {"error": message} if bare else message, facts)
    usage = None
    with suppress(Unreadable):
        usage = _with_write_tier(dialect.billed_usage(facts, now), headers)
    failed = not 200 <= status < 300 or facts.error is not None
    failure = read_failure(status, headers, facts.error or {}, now) if failed else None
    id_, model = printable(facts.id), printable(facts.model)
    ending = facts.wants_tool, failure, not facts.finish_reason
    return Reply(status, usage, *ending, id_, model, facts.has_compaction)


def take_facts(dialect: Dialect, message: Json, facts: ReplyFacts) -> None:
    """Take the facts from one event or whole reply; every dialect reports errors alike."""
    error = message.get("error")
    if error or message.get("type") == "error":
        facts.error = {"message": error} if isinstance(error, str) else as_object(error or message)
    dialect.take_facts(message, facts)


def _messages_in(body: bytes) -> Iterator[Json]:
    # The first byte is surer than Content-Type, which some servers leave out of a stream.
    if body[:4096].lstrip().startswith((b"{", b"[")):
        value = loads(body)
        yield from as_objects(value if isinstance(value, list) else [value])
        return
    reader = EventReader()
    for start in range(0, len(body) + _SLICE, _SLICE):
        chunk = body[start : start + _SLICE]
        for event in reader.feed(chunk) if chunk else reader.finish():
            try:
                yield as_object(loads(event.data))
            except Unreadable:
                continue


def _with_write_tier(usage: Usage, headers: Mapping[str, str]) -> Usage:
    """Kimi's chat route names the tier of a write in a header alone."""
    long = headers.get("msh-usage-cache-write-tokens-1h", "")
    if long.isdecimal() and len(long) < 10:
        return replace(usage, written_long=min(int(long), usage.written), names_write_tiers=True)
    return usage
