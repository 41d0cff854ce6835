"""How much of one request's cached prefix the next request reuses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix

from keepwarm.check.prompt import SavedRequest, tokens_in
from keepwarm.engine.cache import ProviderCache
from keepwarm.engine.calls import Origin
from keepwarm.engine.precedents import after_turn, foreseen_loss, sketch_of
from keepwarm.money import Money
from keepwarm.why.differences import differences
from keepwarm.why.excerpts import excerpts
from keepwarm.why.explanation import explain
from keepwarm.why.misses import Finding
from keepwarm.why.shapes import shape_of
from keepwarm.wire.outline import Change, Section, difference


@dataclass(frozen=True)
class Comparison:
    shared_tokens: int
    share: float
    """Of the first prompt."""
    cause: str | None = None
    where: str | None = None
    offset: int | None = None
    excerpt: dict[str, str] | None = None
    """The first line that differs, by its shape: a `shared` start, an `old` and a `new` end."""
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
    offset, shared_size = _locate(change, old, new)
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
    excerpt = None if change.section is Section.MODEL else _excerpt(old, new)
    return Comparison(shared, share, cause, where, offset, excerpt, not is_harmless, lost, extra)


def _locate(change: Change, old: SavedRequest, new: SavedRequest) -> tuple[int | None, int]:
    """Returns the offset in the part that changed, and the bytes that are shared before it."""
    if change.index is None:
        return None, 0
    start = old.size_before(old.part_number(change.section, change.index))
    was, now = old.request.part_at(change), new.request.part_at(change)
    if was is None or now is None:
        return None, start
    offset, text, _ = difference(was, now)
    return offset, start + len(text[:offset].encode(errors="replace"))


def _in_words(change: Change, old: SavedRequest, new: SavedRequest) -> str:
    if change.section in (Section.MODEL, Section.SETTINGS):
        return f"the {change.section.value} changed: {change.where}"
    if change.section is Section.SYSTEM:
        return f"{change.where} changed"
    where = f"{change.where} ({change.tool_name})" if change.tool_name else change.where
    is_reordered = old.request.part_at(change) == new.request.part_at(change)
    return f"{where}: only the order of its fields differs" if is_reordered else where


def _excerpt(old: SavedRequest, new: SavedRequest) -> dict[str, str] | None:
    for first in differences(old.request, new.request, new.rules.unkeyed):
        sides = excerpts(first.removed, first.added, first.above)
        was, now = ("".join(lines[:1]).split() for lines in sides)
        same = len(commonprefix([was, now]))  # noqa: RUF071
        parts = {"shared": was[:same], "old": was[same:], "new": now[same:]}
        return {name: shape_of(" ".join(words)) for name, words in parts.items()}
    return None
