"""What one request shows on its own."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import msgspec

from keepwarm.check.prompt import SavedRequest, tokens_in
from keepwarm.engine.settings import Settings
from keepwarm.money import Money
from keepwarm.providers.catalog import HIT_SHARE, probe_for
from keepwarm.why.culprits import culprit_of
from keepwarm.why.shapes import shape_of
from keepwarm.why.volatile import VOLATILE
from keepwarm.wire.dialect import NoProbe
from keepwarm.wire.document import as_object, loads
from keepwarm.wire.parts import MEDIA, evened

_MOST_VOLATILE = 5


class Advice(NamedTuple):
    kind: str
    message: str


class Probe(NamedTuple):
    objection: str
    """Empty if the request could be probed."""
    cost: Money | None = None


def findings(saved: SavedRequest) -> list[Advice]:
    return [*_too_short(saved), *_markers(saved), *islice(_volatile(saved), _MOST_VOLATILE)]


def probe(saved: SavedRequest, settings: Settings) -> Probe:
    recipe = probe_for(saved.request, saved.rules, settings.maxoutput)
    if isinstance(recipe, NoProbe):
        return Probe(recipe.why)
    if saved.tokens < (smallest := max(settings.token, saved.rules.minimum)):
        return Probe(f"a prompt under {smallest:,} tokens has nothing to save")
    if saved.price is None:
        return Probe(f"{saved.model} has no price; set price.{saved.model}.input and .read")
    read = saved.prompt.whole_blocks(saved.cached_tokens)
    return Probe("", saved.profile.probe_price(saved.tokens, read, recipe.output_tokens))


def _too_short(saved: SavedRequest) -> Iterator[Advice]:
    if (tokens := saved.cached_tokens) < saved.rules.minimum:
        what = "The prompt" if tokens == saved.tokens else "The part up to the last marker"
        yield Advice(
            "too_short",
            f"{what} is too short to cache: about {tokens:,} tokens, where {saved.model} "
            f"needs {saved.rules.minimum:,}.",
        )


def _markers(saved: SavedRequest) -> Iterator[Advice]:
    if saved.prompt.lacks_marker:
        yield Advice(
            "missing_marker",
            f"There is no cache_control marker, and {saved.model} caches nothing without one. "
            + culprit_of("no_marker").remedy,
        )
    # The newest message may be the caller's own question, which is rightly left unmarked.
    unmarked = tokens_in(saved.size_before(len(saved.parts) - 1)) - saved.cached_tokens
    if unmarked > (1 - HIT_SHARE) * saved.tokens:
        marked = saved.name_of(saved.part_ending(saved.prompt.cached_length))
        yield Advice(
            "missing_marker",
            f"The last cache_control marker is on {marked}, so about {unmarked:,} tokens of "
            "history are paid for in full each turn. Mark the last message too.",
        )


def _volatile(saved: SavedRequest) -> Iterator[Advice]:
    """Later messages are only ever repeated, so a time or an id in them does no harm."""
    seen = set()
    for part, raw in enumerate(saved.parts[: len(saved.prefixes.head_ends) + 1]):
        for match in VOLATILE.finditer(_content_of(raw)):
            value, before = match[0], saved.size_before(part) + match.start()
            after = saved.cached_tokens - tokens_in(before)
            is_tail = part == len(saved.parts) - 1 and after <= (1 - HIT_SHARE) * saved.tokens
            if after > 0 and not is_tail and value not in seen:
                seen.add(value)
                kind, noun = ("id", "an id") if match["id"] else ("timestamp", "a timestamp")
                # An id may well be a key, and a bare number a PIN.
                shape = f"{len(value)} characters, after about {tokens_in(before):,} tokens"
                shown = value if shape_of(value) == value else shape
                yield Advice(
                    kind,
                    f"There is {noun} in {saved.name_of(part)}: {shown}. Whenever it changes, "
                    f"about {after:,} tokens after it miss. Put it at the end of the newest "
                    "message.",
                )


def _content_of(raw: msgspec.Raw) -> str:
    """A message's own id and metadata never reach the model."""
    part = evened(loads(raw))
    json = MEDIA.sub(b"", msgspec.json.encode(as_object(part).get("content") or part))
    return json.replace(rb"\n", b"  ").replace(rb"\t", b"  ").decode()
