"""How much of one request's cached prefix the next request reuses."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from keepwarm.check.prompt import SavedRequest, tokens_in
from keepwarm.engine.cache import ProviderCache
from keepwarm.engine.calls import Origin
from keepwarm.engine.precedents import after_turn, foreseen_loss, sketch_of
from keepwarm.money import Money
from keepwarm.why.excerpts import around
from keepwarm.why.explanation import explain
from keepwarm.why.misses import Finding
from keepwarm.why.shapes import shape_of, start_of_piece
from keepwarm.wire.outline import Change, Section, difference

_BEFORE, _AFTER = 28, 40
"""Characters shown on each side of a difference."""


class Excerpt(NamedTuple):
    """Both requests around their first difference, fit for a log."""

    shared: str
    old: str
    new: str


@dataclass(frozen=True)
class Comparison:
    shared_tokens: int
    share: float
    """Of the first prompt."""
    cause: str | None = None
    where: str | None = None
    offset: int | None = None
    excerpt: Excerpt | None = None
    broken: bool = False
    lost_tokens: int = 0
    """Those that would have been read if nothing had changed."""
    extra: Money | None = 0
    findings: Sequence[Finding] = ()


def compare(old: SavedRequest, new: SavedRequest) -> Comparison:
    """Compares two requests by the proxy's own model of the cache."""
    cache = ProviderCache()
    cache.note_request(cache.look_up(old.prompt, 0), old.profile, 0, old.cached_tokens)
    lookup = cache.look_up(new.prompt, 0)
    sketch = sketch_of(old.prompt, Origin(), old.cached_tokens, old.profile)
    precedent = after_turn(lookup, old.prompt, sketch, is_compacted=False)
    could_read = new.prompt.whole_blocks(min(old.cached_tokens, new.tokens))
    reads = min(could_read, lookup.most_readable(new.tokens))
    found = Comparison(old.tokens, 1.0)
    if change := new.prompt.outline.change_from(old.prompt.outline):
        found = _changed(change, old, new, reads, could_read)
        precedent.change = change
    elif not precedent.obstacle:
        return found
    loss = foreseen_loss(precedent, lookup, new.profile)
    findings = explain(loss, old.request, new.request, unkeyed=new.rules.unkeyed)
    if precedent.obstacle:
        found = found if change else replace(found, cause=loss.cause.value, where=loss.detail)
        found = replace(found, broken=True, lost_tokens=loss.tokens, extra=loss.extra)
    return replace(found, findings=findings if found.broken else ())


def _changed(
    change: Change, old: SavedRequest, new: SavedRequest, reads: int, could_read: int
) -> Comparison:
    offset, excerpt, shared_size = _locate(change, old, new)
    shared = max(reads, min(tokens_in(shared_size), new.tokens))
    if new.prompt.lookback is None:  # The model has only hashes of steps, and here is the text.
        reads = min(could_read, new.prompt.whole_blocks(shared))
    # A stable prefix with another question after it is how a request should be laid out.
    is_last = change.section is Section.HISTORY and change.index == old.prompt.outline.messages - 1
    is_harmless = new.prompt.change_from(old.prompt) is None or (
        is_last and old.rules.is_hit(reads, could_read)
    )
    cause, where = f"{change.section.value}_changed", _in_words(change, old, new)
    share, lost = min(1.0, shared / max(1, old.tokens)), could_read - reads
    extra = lost * new.profile.premium(new.tokens) if new.price else None
    return Comparison(shared, share, cause, where, offset, excerpt, not is_harmless, lost, extra)


def _locate(
    change: Change, old: SavedRequest, new: SavedRequest
) -> tuple[int | None, Excerpt | None, int]:
    """The offset in the part that changed, its surroundings, and the bytes shared before it."""
    if change.section is Section.MODEL:
        return None, None, 0
    if change.index is None:
        was, now = (_settings(saved, change) for saved in (old, new))
        return None, _excerpt(*difference(was, now)), 0
    start = old.size_before(old.part_number(change.section, change.index))
    was, now = old.request.part_at(change), new.request.part_at(change)
    if was is None or now is None:
        texts = (
            "" if part is None else json.dumps(part, ensure_ascii=False) for part in (was, now)
        )
        return None, _excerpt(0, *texts), start
    offset, old_text, new_text = difference(was, now)
    inside = len(old_text[:offset].encode(errors="replace"))
    return offset, _excerpt(offset, old_text, new_text), start + inside


def _in_words(change: Change, old: SavedRequest, new: SavedRequest) -> str:
    if change.section in (Section.MODEL, Section.SETTINGS):
        return f"the {change.section.value} changed: {change.where}"
    if change.section is Section.SYSTEM:
        return f"{change.where} changed"
    where = f"{change.where} ({change.tool_name})" if change.tool_name else change.where
    is_reordered = old.request.part_at(change) == new.request.part_at(change)
    return f"{where}: only the order of its fields differs" if is_reordered else where


def _settings(saved: SavedRequest, change: Change) -> str:
    request = saved.request
    values = {name: request.document.get(name) for name in change.where.split(", ")}
    if "ttl" in values:
        values["ttl"] = request.option_ttl or None
    return json.dumps({name: value for name, value in values.items() if value is not None})


def _excerpt(offset: int, old: str, new: str) -> Excerpt:
    offset = min(start_of_piece(old, offset), start_of_piece(new, offset))
    (shared, was), (_, now) = (around(text, offset, _BEFORE, _AFTER) for text in (old, new))
    return Excerpt(shape_of(shared), shape_of(was), shape_of(now))
