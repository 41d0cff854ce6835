"""How much of one request's cached prefix the next request reuses."""

import json
from dataclasses import dataclass, replace
from typing import NamedTuple

from keepwarm.check.prompt import Piece, Prompt, tokens_in
from keepwarm.engine.calls import Cause
from keepwarm.money import Money
from keepwarm.text import printable
from keepwarm.wire.outline import Change, Section, difference

_BEFORE, _AFTER = 28, 40
"""Characters shown on each side of a difference."""


class Excerpt(NamedTuple):
    """Both requests around their first difference."""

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


def compare(old: Prompt, new: Prompt) -> Comparison:
    if (change := _first_change(old, new)) is None:
        return _out_of_reach(old, new) or Comparison(old.tokens, 1.0)
    piece, offset, excerpt, shared_size = _locate(change, old, new)
    shared = min(tokens_in(shared_size), new.tokens)
    cached = min(tokens_in((old.last_cached or old.pieces[-1]).end), new.tokens)
    could_read = new.readable(cached)
    reads = min(could_read, new.readable(_reachable(shared_size, old)))
    with_break = new.cost(read=reads, written=could_read - reads)
    without = new.cost(read=could_read)
    return Comparison(
        shared_tokens=shared,
        share=shared_size / old.pieces[-1].end,
        cause=f"{change.section.value}_changed",
        where=_in_words(change, old, new),
        offset=offset,
        excerpt=excerpt,
        broken=not _is_harmless(piece, old, reads, could_read),
        lost_tokens=could_read - reads,
        extra=None if with_break is None or without is None else with_break - without,
    )


def _out_of_reach(old: Prompt, new: Prompt) -> Comparison | None:
    """An unchanged prefix is still lost if no marker of the new request looks back to its end."""
    was, now = old.view, new.view
    if (obstacle := now.out_of_reach(was)) is None:
        return None
    ends = [0, *(end for end in was.ends if now.reaches(end))]
    could_read, reads = (
        new.readable(was.prefixes.tokens_at(max(each), old.tokens)) for each in (was.ends, ends)
    )
    with_break, without = (
        new.cost(read=reads, written=could_read - reads),
        new.cost(read=could_read),
    )
    return Comparison(
        shared_tokens=old.tokens,
        share=1.0,
        cause=Cause.MARKER_MISPLACED.value,
        where=f"{obstacle}; add a marker in between",
        broken=could_read > reads,
        lost_tokens=could_read - reads,
        extra=None if with_break is None or without is None else with_break - without,
    )


def _first_change(old: Prompt, new: Prompt) -> Change | None:
    """A setting is part of the cache's key, and so comes before any message."""
    was, now = (prompt.request.outline.without(new.rules.unkeyed) for prompt in (old, new))
    return replace(now, history=was.history).change_from(was) or now.change_from(was)


def _locate(
    change: Change, old: Prompt, new: Prompt
) -> tuple[Piece | None, int | None, Excerpt | None, int]:
    """The first prompt's piece that changed, the offset in it, and the bytes shared before that."""
    if change.section is Section.MODEL:
        return None, None, None, 0
    if change.index is None:
        was, now = (_settings(prompt, change) for prompt in (old, new))
        return None, None, _excerpt(*difference(was, now)), 0
    order = list(Section).index
    place = (order(change.section), change.index)
    piece = next(one for one in old.pieces if (order(one.section), one.number) >= place)
    was, now = old.request.part_at(change), new.request.part_at(change)
    if was is None or now is None:
        texts = (
            "" if part is None else json.dumps(part, ensure_ascii=False) for part in (was, now)
        )
        return piece, None, _excerpt(0, *texts), piece.start
    offset, old_text, new_text = difference(was, now)
    inside = min(len(old_text[:offset].encode()), len(piece.json))
    return piece, offset, _excerpt(offset, old_text, new_text), piece.start + inside


def _reachable(shared_size: int, old: Prompt) -> int:
    """Where markers are needed, a read ends at one. Any message may have had one in its turn."""
    if old.rules.markers != "required":
        return tokens_in(shared_size)
    stops = (p.end for p in old.pieces if p.marked or p.section is Section.HISTORY)
    return tokens_in(max((end for end in stops if end <= shared_size), default=0))


def _is_harmless(piece: Piece | None, old: Prompt, reads: int, could_read: int) -> bool:
    """A stable prefix with another question after it is how a request should be laid out."""
    if piece is None:
        return False
    if old.last_cached and piece.start >= old.last_cached.end:
        return True
    return piece is old.pieces[-1] and old.rules.is_hit(reads, could_read)


def _in_words(change: Change, old: Prompt, new: Prompt) -> str:
    if change.section in (Section.MODEL, Section.SETTINGS):
        return f"the {change.section.value} changed: {change.where}"
    if change.section is Section.SYSTEM:
        return f"{change.where} changed"
    where = f"{change.where} ({change.tool_name})" if change.tool_name else change.where
    is_reordered = old.request.part_at(change) == new.request.part_at(change)
    return f"{where}: only the order of its fields differs" if is_reordered else where


def _settings(prompt: Prompt, change: Change) -> str:
    request = prompt.request
    values = {name: request.document.get(name) for name in change.where.split(", ")}
    if "ttl" in values:
        values["ttl"] = request.option_ttl or None
    return json.dumps({name: value for name, value in values.items() if value is not None})


def _excerpt(offset: int, old: str, new: str) -> Excerpt:
    lead = printable(old[max(0, offset - _BEFORE) : offset], 10 * _BEFORE)
    is_cut = offset > _BEFORE or len(lead) > _BEFORE
    was, now = (printable(text[offset:], _AFTER) for text in (old, new))
    return Excerpt("…" * is_cut + lead[-_BEFORE:], was, now)
