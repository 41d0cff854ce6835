"""What stands between a request and the turn that it repeats, by the requests alone."""

from dataclasses import dataclass
from typing import NamedTuple

from keepwarm.engine.ancestry import clues_of, ending_clue
from keepwarm.engine.cache import OTHER_CACHE, Lookup, Prompt
from keepwarm.engine.calls import Cause, Origin
from keepwarm.engine.conversations import SeenRequest
from keepwarm.engine.entries import Entry
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.sketches import Sketch
from keepwarm.money import Money
from keepwarm.providers.catalog import HIT_SHARE
from keepwarm.wire.outline import Change, Section
from keepwarm.wire.prefixes import BYTES_PER_TOKEN

_LEAST_UNMARKED = 512 * BYTES_PER_TOKEN


@dataclass(slots=True)
class Precedent:
    sketch: Sketch
    size: int
    """How much of the request was sent before, and so should be read from the cache."""
    change: Change | None = None
    obstacle: tuple[Cause, str] | None = None
    """What is wrong with the markers."""
    is_branch: bool = False
    """It goes its own way from some point, as a fork or another question does."""
    is_other_question: bool = False
    """It shares no history, but only the tools and the system prompt."""
    is_compacted: bool = False
    is_fault: bool = False
    """The sender broke its own prefix or left out a marker, whatever the provider made of it."""

    @property
    def cause(self) -> tuple[Cause, str] | None:
        """The obstacle or else the change, with the words for where it is."""
        if self.obstacle or not self.change:
            return self.obstacle
        return Cause(f"{self.change.section.value}_changed"), self.change.where


class Loss(NamedTuple):
    """Tokens that were sent before and paid for in full again, or by the requests would be."""

    precedent: Precedent
    cause: Cause
    detail: str
    tokens: int
    extra: Money | None
    prompt_tokens: int


def sketch_of(prompt: Prompt, origin: Origin, tokens: int, profile: CacheProfile) -> Sketch:
    outline, clues = prompt.outline, clues_of(prompt, origin)
    is_billed = profile.price and not prompt.target.notional
    miss_cost = prompt.whole_blocks(tokens) * profile.premium(tokens) if is_billed else None
    return Sketch(
        prompt.id, clues, origin.version, outline.model, outline.tools, outline.system,
        outline.settings, outline.wording.lines, prompt.prefixes.history_key(0), outline.messages,
        prompt.cached_size, tokens, miss_cost, profile.belief.known,
    )  # fmt: skip


def after_turn(lookup: Lookup, earlier: Prompt, sketch: Sketch, is_compacted: bool) -> Precedent:
    """Returns the first change from an earlier prompt, and how much of that was repeated."""
    prompt, old, new = lookup.prompt, earlier.outline, lookup.prompt.outline
    size = min(earlier.cached_size, _size_through(prompt, sketch))
    found = Precedent(sketch, size, prompt.change_from(earlier), is_compacted=is_compacted)
    if not found.change and (why := prompt.out_of_reach(earlier)):
        found.obstacle = Cause.MARKER_MISPLACED, why
    at = found.change.index if found.change and found.change.section is Section.HISTORY else None
    if at is not None and at < new.messages and lookup.longest >= new.prefixes.message_ends[at]:
        # It goes on from another turn, from which the earlier prompt had forked.
        found.is_branch, found.size = True, new.prefixes.size_at(lookup.longest)
    elif at == 0 and new.is_opening and _is_mostly_an_unmarked_head(lookup, size):
        _note_other_question(found, lookup, is_changed=False)
    elif at is not None and new.is_opening and old.asked_at and not is_compacted:
        found.is_branch, found.size = True, new.prefixes.size_of_messages(at)  # It starts anew.
    elif at and new.recent and not (is_compacted or new.goes_on_from(old, at)):
        # No entry ends with the reply that both share, which came just before they part.
        found.is_branch, found.size = True, new.prefixes.size_of_messages(max(1, at - 1))
    elif not found.change and prompt.target.rules.markers == "required":
        _note_unmarked_history(found, prompt, earlier)
    # Agents drop reminders from what they last asked, and programs ask something else in its place.
    asked_at = old.asked_at or (0 if old.is_opening else old.messages - 1)
    is_late = new.messages <= old.messages if at is None else at >= asked_at
    return _judged(found, lookup, is_late=is_late)


def after_entry(
    request: SeenRequest, lookup: Lookup, entry: Entry, is_compacted: bool
) -> Precedent:
    """Returns the same as `after_turn`, for a turn of which only a sketch is left."""
    prompt, new, sketch = request.prompt, request.outline, entry.sketch
    assert sketch
    change = new.change_from(sketch.head(new))
    size = min(sketch.size, _size_through(prompt, sketch))
    found = Precedent(sketch, size, change)
    found.is_compacted = is_compacted or sketch.compacted
    same_start = sketch.first_message == new.prefixes.history_key(0)
    endings = [ending_clue(prompt, ending) for ending in new.earlier_endings()]
    goes_on = sketch.clues.ending in endings or (
        same_start and (new.messages > sketch.messages or not change)
    )
    is_own = request.origin.named and sketch.clues.sender == clues_of(prompt, request.origin).sender
    is_other_question = not (is_own or goes_on)
    if is_other_question:
        _note_other_question(found, lookup, is_changed=bool(change))
    elif not change and entry.scope != prompt.scope:
        found.change = Change(Section.SETTINGS, None, OTHER_CACHE)
    elif not change and new.recent and lookup.longest < entry.length:
        index, where = (None, "an earlier message") if same_start else (0, "message 1")
        found.change = Change(Section.HISTORY, index, f"{where} changed")
        if same_start and new.messages <= sketch.messages and not found.is_compacted:
            found.is_branch, found.size = True, new.prefixes.size_at(lookup.longest)
    return _judged(found, lookup, is_late=is_other_question)


def foreseen_loss(precedent: Precedent, lookup: Lookup, profile: CacheProfile) -> Loss:
    """Returns the loss that a change or an obstacle will cause, by sizes alone."""
    prompt, tokens = lookup.prompt, lookup.prompt.prefixes.estimated_tokens
    kept = 0 if prompt.lacks_marker else prompt.prefixes.size_at(lookup.longest)
    lost = max(0, precedent.size - kept) // BYTES_PER_TOKEN
    assert precedent.cause
    cause, detail = precedent.cause
    is_unmarked = cause is Cause.MARKER_MISSING
    extra = (
        profile.unmarked_cost(tokens, lost, 0) if is_unmarked else lost * profile.premium(tokens)
    )
    return Loss(precedent, cause, detail, lost, extra if profile.price else None, tokens)


def _is_mostly_an_unmarked_head(lookup: Lookup, size: int) -> bool:
    prompt, prefixes = lookup.prompt, lookup.prompt.prefixes
    is_unmarked = prompt.target.rules.markers == "required" and not lookup.longest
    return is_unmarked and prefixes.size_at(prefixes.head) > size / 2


def _note_other_question(found: Precedent, lookup: Lookup, *, is_changed: bool) -> None:
    prompt = lookup.prompt
    found.is_other_question, found.size = True, prompt.prefixes.size_at(prompt.prefixes.head)
    if not is_changed and prompt.lookback and not lookup.longest:
        found.obstacle = Cause.MARKER_MISPLACED, "no marker stands on the part that they share"
        if prompt.target.rules.markers != "required":
            found.size = 0  # The provider placed it.


def _note_unmarked_history(found: Precedent, prompt: Prompt, earlier: Prompt) -> None:
    sent, marked = earlier.prefixes.size, prompt.cached_size
    is_much = marked < min(HIT_SHARE * sent, sent - _LEAST_UNMARKED)
    if is_much and not prompt.outline.change_from(earlier.outline):
        found.size = sent
        found.obstacle = Cause.MARKER_MISSING, "the last marker stands before the history's end"


def _judged(found: Precedent, lookup: Lookup, *, is_late: bool) -> Precedent:
    """Decides whether the sender is at fault.

    A late change is a fault only if it loses much, while an earlier one will lose more each turn.
    Another question breaks no prefix of its own, so only its markers can be at fault.
    """
    prompt, prefixes, change = lookup.prompt, lookup.prompt.prefixes, found.change
    if found.size < prompt.target.rules.minimum * BYTES_PER_TOKEN:
        return found
    if prompt.lacks_marker:
        found.obstacle = Cause.MARKER_MISSING, "the request has no cache_control marker"
    found.is_fault = bool(found.obstacle)
    if found.is_other_question:
        # The marker at the end of a longer conversation has served that one's own turns.
        found.is_fault &= prompt.lacks_marker or found.sketch.messages <= prompt.outline.messages
        return found
    if change and not (found.obstacle or found.is_branch or found.is_compacted):
        if change.section is not Section.HISTORY and _starts_over(prompt, found.sketch):
            return found
        before = (change.index or 0) + 1 if change.section is Section.HISTORY else 1
        end = prefixes.message_ends[min(before, len(prefixes.message_ends)) - 1]
        reach = lookup.longest  # Another turn's entry may hold what this one changed.
        loses_much = prefixes.size_at(reach) < HIT_SHARE * found.size
        found.is_fault = loses_much or (not is_late and reach < min(end, prompt.cached_length))
    return found


def _starts_over(prompt: Prompt, earlier: Sketch) -> bool:
    """Whether it opens a conversation or only repeats one, even under the same session's name."""
    new = prompt.outline
    is_repeat = ending_clue(prompt, new.recent[-2:]) == earlier.clues.ending
    return new.messages <= earlier.messages and (new.is_opening or is_repeat)


def _size_through(prompt: Prompt, earlier: Sketch) -> int:
    """Returns the size up to an earlier turn's last messages, or all if they are not found."""
    outline = prompt.outline
    for later, pair in enumerate(reversed(outline.pairs())):
        if ending_clue(prompt, pair) == earlier.clues.ending:
            return outline.prefixes.size_of_messages(outline.messages - later)
    return outline.prefixes.size
