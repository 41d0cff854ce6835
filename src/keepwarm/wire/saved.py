"""The usage in whatever a user has saved: a usage object, a whole response or a stream."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from keepwarm.errors import KeepwarmError
from keepwarm.text import printable
from keepwarm.wire.dialect import Dialect, ReplyFacts
from keepwarm.wire.document import Json, Unreadable, as_object, as_objects, as_text, loads
from keepwarm.wire.endpoints import DIALECTS
from keepwarm.wire.reply import LARGEST_REPLY, take_facts
from keepwarm.wire.stream import EventReader, aws_events, is_aws_stream
from keepwarm.wire.usage import Usage, required_count

_PROMPT_FIELDS = ("prompt_tokens", "input_tokens", "promptTokenCount", "inputTokens")
_OUTPUT_FIELDS = ("completion_tokens", "output_tokens", "candidatesTokenCount", "outputTokens")
_HTTP_HEAD = re.compile(r"(?:HTTP/\d[^\n]*\n(?:[^\r\n]++\r?\n)*+\r?\n)*+")
_RESPONSE_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_SPACE = re.compile(r"\s*")


class SavedUsage(NamedTuple):
    usage: Usage
    model: str
    cut_short: bool
    """A stream without its end, whose counts may not be the last ones."""


def read_saved_usage(data: bytes) -> SavedUsage:
    if len(data) > LARGEST_REPLY:
        raise KeepwarmError(
            f"it is larger than the {LARGEST_REPLY >> 20} MB that a response may be"
        )
    facts, responses, messages = ReplyFacts(), set[object](), 0
    for messages, message in enumerate(
        aws_events(data) if is_aws_stream(data) else _messages(data), 1
    ):
        if any(name in message for name in _PROMPT_FIELDS + _OUTPUT_FIELDS):
            message = {"usage": message, "model": message.get("model")}
        for dialect in DIALECTS.values():
            take_facts(dialect, message, facts)
        responses.add(_response_of(message, messages))
    if len(responses := responses - {""}) > 1:
        raise KeepwarmError(f"it holds {len(responses):,} responses; price them one at a time")
    nulls = [name for name in _PROMPT_FIELDS if name in facts.nulls]
    if nulls and facts.usage.keys().isdisjoint(_PROMPT_FIELDS):
        raise KeepwarmError(f"the usage's {nulls[0]} is null, and not a number")
    if not facts.usage:
        raise KeepwarmError(_why_no_usage(facts, messages))
    try:
        usage = _dialect_of(facts.usage).billed_usage(facts)
        own = ("output_tokens",) if "input_tokens" in facts.usage else ()
        required_count(facts.usage, *own, *_OUTPUT_FIELDS, "timings.predicted_n")
    except Unreadable as error:
        raise KeepwarmError(str(error)) from error
    return SavedUsage(usage, printable(facts.model), messages > 1 and not facts.finish_reason)


def _messages(data: bytes) -> Iterator[Json]:
    text = data.decode(json.detect_encoding(data), errors="replace").strip()
    text = _HTTP_HEAD.sub("", text, count=1).lstrip()  # As `curl -i` saves it.
    if not text:
        raise KeepwarmError("it is empty")
    if text.startswith(("{", "[")):
        for value in _values(text):
            for message in as_objects(value if isinstance(value, list) else [value]):
                # The lab's own event logs wrap each event.
                yield as_object(message.get("data")) if "at_ms" in message else message
        return
    # A stream that was copied from a terminal has often lost the blank lines between its events.
    reader, lines = EventReader(), re.sub(r"(?m)^[ \t]*data:", "\ndata:", text)
    events = (*reader.feed(lines.encode(errors="replace")), *reader.finish())
    payloads = [payload for event in events if (payload := event.data.strip())]
    if not payloads:
        start = printable(text.partition("\n")[0], 30)
        raise KeepwarmError(f"it is neither JSON nor an event stream; it starts with '{start}'")
    if b"[DONE]" in payloads[:-1]:
        raise KeepwarmError("the stream goes on after [DONE]; price responses one at a time")
    for number, payload in enumerate((p for p in payloads if p != b"[DONE]"), 1):
        try:
            yield as_object(loads(payload))
        except Unreadable as error:
            raise KeepwarmError(f"event {number} of the stream is {error}") from error


def _values(text: str) -> Iterator[Any]:
    """One JSON value, or several in a row."""
    decoder, at = json.JSONDecoder(), 0
    while at < len(text):
        try:
            value, at = decoder.raw_decode(text, at)
        except ValueError as error:
            raise KeepwarmError(f"it is not valid JSON: {error}") from error
        except RecursionError as error:
            raise KeepwarmError("its JSON is nested too deeply") from error
        yield value
        at = _SPACE.match(text, at).end()  # type: ignore[union-attr]  # It matches anywhere.


def _response_of(message: Json, place: int) -> object:
    """Something that is equal for the events of one response, or empty if the event cannot tell."""
    if as_text(message.get("type")).startswith("response."):
        ends = message["type"] in _RESPONSE_ENDINGS  # Its id, too, may change on the way.
        return as_text(as_object(message.get("response")).get("id")) or place if ends else ""
    whole = as_object(message.get("message")) or message
    is_event = message.get("type") not in (None, "message") or "choices" in message
    is_chunk = any("delta" in choice for choice in as_objects(message.get("choices")))
    if is_chunk or message.get("object") == "chat.completion.chunk":
        # Some gateways give each chunk an id of its own, so only an ending counts.
        ends = any(choice.get("finish_reason") for choice in as_objects(message.get("choices")))
        return as_text(message.get("id")) if ends else ""
    return as_text(whole.get("id")) or (place if message.get("usage") and not is_event else "")


def _dialect_of(usage: Json) -> Dialect:
    if "inputTokens" in usage:
        return DIALECTS["messages"]
    if "input_tokens" not in usage:
        return DIALECTS["chat"]
    return DIALECTS["responses" if "input_tokens_details" in usage else "messages"]


def _why_no_usage(facts: ReplyFacts, messages: int) -> str:
    if facts.error is not None:
        return f"it has no usage, only an error: {printable(as_text(facts.error.get('message')))}"
    if messages > 1:
        return "the stream has no usage; a chat request gets it with stream_options.include_usage"
    return "it has no usage; expected a usage object with prompt_tokens or input_tokens"
