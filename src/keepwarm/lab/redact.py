"""What must not reach a bundle: credentials, account names and the model's reasoning."""

import re
from typing import Any

from keepwarm.lab.record import RecordedEvent
from keepwarm.wire.document import Json, as_object, as_objects, as_text

REASONING_CHARS = "reasoning_chars"

_SECRETS = re.compile(
    r"(?<![A-Za-z0-9])(?:(?:sk|ak|org|proj|gsk|xai|hf)[-_][\w*-]{16,}|AIza[\w-]{30,}"
    r"|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|Bearer [\w.~+/=-]{20,})",
    re.ASCII,
)
# Local servers take keys such as "x", which would be found in every sentence.
_SHORTEST_KEY = 8
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text", "thinking")
_OPAQUE_FIELDS = ("signature", "encrypted_content", "reasoning_details", "thought_signature")
_REASONING_TYPES = ("reasoning", "response.reasoning", "summary_text", "redacted_thinking")


def without_secrets(text: str, key: str) -> str:
    if len(key) >= _SHORTEST_KEY:
        text = text.replace(key, "[redacted]")
    return _SECRETS.sub("[redacted]", text)


def holds_secret(text: str, key: str) -> bool:
    return without_secrets(text, key) != text


def redacted(value: Any, key: str, *, in_reasoning: bool = False) -> Any:
    """A copy in which each piece of reasoning is replaced by its length."""
    if isinstance(value, str):
        return without_secrets(value, key)
    if isinstance(value, list):
        return [redacted(item, key, in_reasoning=in_reasoning) for item in value]
    if not isinstance(value, dict):
        return value
    in_reasoning |= as_text(value.get("type")).startswith(_REASONING_TYPES)
    copy: Json = {}
    for name, item in value.items():
        is_thought = name in _REASONING_FIELDS
        holds_text = is_thought or (in_reasoning and name in ("text", "delta", "data", "content"))
        if name in _OPAQUE_FIELDS and item:
            item = "[removed]"
        elif holds_text and isinstance(item, str):
            item = {REASONING_CHARS: len(item)}
        else:
            item = redacted(item, key, in_reasoning=in_reasoning or is_thought)
        copy[without_secrets(name, key)] = item
    return copy


def remove_inline_reasoning(events: list[RecordedEvent]) -> None:
    """Some chat servers leave the reasoning in the answer, between `<think>` tags."""
    choices = (choice for e in events for choice in as_objects(as_object(e.data).get("choices")))
    said = [as_object(choice.get("delta") or choice.get("message")) for choice in choices]
    said = [part for part in said if as_text(part.get("content"))]
    thought, closing, _ = "".join(part["content"] for part in said).partition("</think>")
    # A chat template may have opened the tag itself, so that only its end shows.
    if not closing and not thought.lstrip().startswith("<think>"):
        return
    left = len(thought + closing)
    for part in said:
        if cut := min(left, len(part["content"])):
            part.update(content=part["content"][cut:], reasoning_content={REASONING_CHARS: cut})
            left -= cut
