"""What one request shows on its own."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import msgspec

from keepwarm.check.prompt import Piece, Prompt, tokens_in
from keepwarm.engine.settings import Settings
from keepwarm.money import Money
from keepwarm.providers.catalog import HIT_SHARE, probe_for
from keepwarm.wire.dialect import NoProbe
from keepwarm.wire.document import as_object, loads
from keepwarm.wire.outline import Section

_MOST_VOLATILE = 5
_CLOCK = r"(?:[01]?\d|2[0-3]):[0-5]\d"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_DATE = rf"""20\d\d[-/][01]\d[-/][0-3]\d | [0-3]?\d[/.][0-3]?\d[/.]20\d\d
    | {_MONTH}\ [0-3]?\d,?\ 20\d\d | [0-3]?\d\ {_MONTH}\ 20\d\d"""
_VOLATILE = re.compile(
    rf"""(?<![A-Za-z0-9]) (?:
        (?P<id> [0-9a-fA-F]{{8}}(?:-[0-9a-fA-F]{{4}}){{3}}-[0-9a-fA-F]{{12}}
            | (?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{{24,64}}
            | (?:req|sess|session|run|trace|user)[-_](?=[A-Za-z]*\d)[A-Za-z0-9]{{8,64}} )
      | (?P<timestamp> (?:{_DATE})(?:,?[T\ ]{_CLOCK}(?::\d\d(?:\.\d+)?)?Z?)?
            | {_CLOCK}(?::[0-5]\d|\ ?[AP]M) | 1[6-9]\d{{8}}(?:\d{{3}})? )
    ) (?![A-Za-z0-9])""".encode(),
    re.VERBOSE,
)


class Finding(NamedTuple):
    kind: str
    message: str


class Probe(NamedTuple):
    objection: str
    """Empty if the request could be probed."""
    cost: Money | None = None


def findings(prompt: Prompt) -> list[Finding]:
    return [*_too_short(prompt), *_markers(prompt), *islice(_volatile(prompt), _MOST_VOLATILE)]


def probe(prompt: Prompt, settings: Settings) -> Probe:
    recipe = probe_for(prompt.request, prompt.rules, settings.maxoutput)
    if isinstance(recipe, NoProbe):
        return Probe(recipe.why)
    if prompt.tokens < (smallest := max(settings.token, prompt.rules.minimum)):
        return Probe(f"a prompt under {smallest:,} tokens has nothing to save")
    if prompt.price is None:
        return Probe(f"{prompt.model} has no price; set price.{prompt.model}.input and .read")
    cached = tokens_in(prompt.last_cached.end) if prompt.last_cached else 0
    return Probe("", prompt.cost(read=prompt.readable(cached), output=recipe.output_tokens))


def _too_short(prompt: Prompt) -> Iterator[Finding]:
    last, minimum = prompt.last_cached or prompt.pieces[-1], prompt.rules.minimum
    if (tokens := tokens_in(last.end)) < minimum:
        what = "The prompt" if last is prompt.pieces[-1] else "The part up to the last marker"
        yield Finding(
            "too_short",
            f"{what} is too short to cache: about {tokens:,} tokens, where {prompt.model} "
            f"needs {minimum:,}.",
        )


def _markers(prompt: Prompt) -> Iterator[Finding]:
    if (last := prompt.last_cached) is None:
        yield Finding(
            "missing_marker",
            f"There is no cache_control marker, and {prompt.model} caches nothing without one. "
            "Mark the last block that the next request will repeat.",
        )
        return
    # The newest message may be the caller's own question, which is rightly left unmarked.
    unmarked = tokens_in(prompt.pieces[-1].start - last.end)
    if unmarked > (1 - HIT_SHARE) * prompt.tokens:
        yield Finding(
            "missing_marker",
            f"The last cache_control marker is on {last.name}, so about {unmarked:,} tokens of "
            "history are paid for in full each turn. Mark the last message too.",
        )


def _volatile(prompt: Prompt) -> Iterator[Finding]:
    """Later messages are only ever repeated, so a time or an id in them does no harm."""
    seen, end = set(), (prompt.last_cached or prompt.pieces[-1]).end
    for piece in prompt.pieces:
        if piece.section is Section.HISTORY and piece.number > 0:
            return
        for match in _VOLATILE.finditer(_content_of(piece)):
            value, after = match[0].decode(), tokens_in(end - piece.start - match.start())
            is_tail = piece is prompt.pieces[-1] and after <= (1 - HIT_SHARE) * prompt.tokens
            if after > 0 and not is_tail and value not in seen:
                seen.add(value)
                kind, noun = ("id", "an id") if match["id"] else ("timestamp", "a timestamp")
                yield Finding(
                    kind,
                    f"There is {noun} in {piece.name}: {value}. Whenever it changes, about "
                    f"{after:,} tokens after it miss. Put it at the end of the newest message.",
                )


def _content_of(piece: Piece) -> bytes:
    """A message's own id and metadata never reach the model."""
    content = as_object(loads(piece.json)).get("content")
    json = msgspec.json.encode(content) if content else piece.json
    return json.replace(rb"\n", b"  ").replace(rb"\t", b"  ")
