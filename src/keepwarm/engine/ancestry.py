"""The one search for a request's predecessor: the earlier turn that it goes on from.

A turn leaves *clues*, which are hashes of its parts, and a request tries its own in order, the
surest first. A clue leads to a conversation of this process, or else to a turn that the cache model
remembers, which any process may have sent.
"""

from bisect import bisect_right
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from keepwarm.engine.cache import Lookup, Prompt, ProviderCache
from keepwarm.engine.calls import Origin, Role
from keepwarm.engine.conversations import Conversation, SeenRequest, Session
from keepwarm.engine.entries import Entry
from keepwarm.engine.roles import is_unlabelled_subagent
from keepwarm.engine.sketches import Clues, Sketch
from keepwarm.wire.hashing import HASHER, combined
from keepwarm.wire.outline import Outline
from keepwarm.wire.prefixes import Prefixes


class Predecessor(NamedTuple):
    continued: Conversation | None = None
    """The request is the next of this conversation."""
    repeats_it: bool = True
    """False where only the ends agree, as in a sliding window, so no probe would have helped."""
    kin: Conversation | None = None
    """The request begins a conversation of its own, but is to be compared with this one."""
    remembered: Entry | None = None
    """With no conversation, the entry of the turn to compare it with."""


class Ancestry:
    def __init__(self, cache: ProviderCache) -> None:
        self._cache = cache
        self._by_clue: dict[Hashable, Conversation] = {}

    def add(self, conversation: Conversation) -> None:
        """Makes a conversation known by its current request."""
        self._by_clue.update(dict.fromkeys(_left_by(conversation.request), conversation))

    def remove(self, conversation: Conversation) -> None:
        for clue in _left_by(conversation.request):
            if self._by_clue.get(clue) is conversation:
                del self._by_clue[clue]

    def predecessor(self, request: SeenRequest, session: Session, lookup: Lookup) -> Predecessor:
        origin, new = request.origin, request.outline
        whose = origin.session, origin.subagent, origin.account
        for key in _prefixes_sought(new.prefixes):
            if found := self._by_clue.get((whose, request.prompt.scope, key)):
                return Predecessor(found)
        if origin.named and (own := conversation_of(origin, session)):
            is_other = not origin.subagent and is_unlabelled_subagent(request, own)
            return Predecessor(None if is_other else own)
        for ending in () if origin.named else new.earlier_endings():
            found = self._by_clue.get((whose, ending))
            if found and _is_of_a_kind(found.request.outline, new):
                return Predecessor(found, repeats_it=False)
        kin = self._by_clue.get((whose, new.prefixes.history_key(0)))
        if kin and _has_grown_or_forked(new, kin.request.outline):
            return Predecessor(kin=kin)
        return Predecessor(remembered=self._remembered(request, lookup))

    def _remembered(self, request: SeenRequest, lookup: Lookup) -> Entry | None:
        prompt, origin, new = request.prompt, request.origin, request.outline
        entries, clues = self._cache.entries, clues_of(prompt, origin)
        if origin.named and (own := entries.with_clue(clues.sender)):
            return own
        if origin.named and not new.asked_at:
            return None  # A new session. That it shares its opening with others is a bonus.
        whole = [one for n, one in lookup.matches if n == one.length > prompt.prefixes.head]
        whole.sort(key=lambda one: -one.length)
        sought = [ending_clue(prompt, pair) for pair in reversed(new.pairs())]
        if not origin.named:  # All of an agent's sessions are alike, so that ties no named one.
            sought.append(clues.likeness)
        candidates = (*whole, *map(entries.with_clue, sought))
        found = [one for one in candidates if one and one.sketch and _is_of_a_kind(one.sketch, new)]
        own_turns = [one for one in found if one.id not in entries.recalled]
        return next(iter(own_turns + found), None)


def conversation_of(origin: Origin, session: Session) -> Conversation | None:
    """Returns that of the same subagent, or else the main one, on the same account."""
    for conversation in session.conversations.values():
        other = conversation.request.origin
        is_same = (other.subagent, other.account) == (origin.subagent, origin.account)
        if is_same and (origin.subagent or conversation.role is Role.MAIN):
            return conversation
    return None


def last_turn(cache: ProviderCache, session: str, subagent: str = "") -> Entry | None:
    """Returns the entry of a session's latest turn, whichever process sent it."""
    clues = (_sender_clue(session, subagent, has_tools) for has_tools in (True, False))
    return next(filter(None, map(cache.entries.with_clue, clues)), None)


def clues_of(prompt: Prompt, origin: Origin) -> Clues:
    """Returns the clues that are stored with a turn. Zero stands for one that it lacks."""
    outline = prompt.outline
    return Clues(
        sender=_sender_clue(origin.session, origin.subagent, bool(outline.tools)),
        ending=ending_clue(prompt, outline.recent[-2:]) if len(outline.recent) > 1 else 0,
        likeness=combined(prompt.scope, outline.likeness) if outline.tools or outline.system else 0,
    )


def ending_clue(prompt: Prompt, last_messages: tuple[int, ...]) -> int:
    return combined(prompt.scope, *last_messages)


def _sender_clue(session: str, subagent: str, has_tools: bool) -> int:
    """A title or a model check has no tools, and must not pass for the session's last turn."""
    return HASHER.of_json((session, subagent, has_tools)) if session else 0


def _left_by(request: SeenRequest) -> Iterator[Hashable]:
    """Yields the clues to a live turn: its prompt, that less its last message, and its two ends."""
    origin, prefixes, recent = request.origin, request.outline.prefixes, request.outline.recent
    whose, ends = (origin.session, origin.subagent, origin.account), prefixes.message_ends
    yield whose, request.prompt.scope, prefixes.keys[-1]
    # Agents add a reminder or ask for a suggestion, and leave it out of their next request.
    stem = ends[-2] if len(ends) > 1 else _first_block(prefixes)
    yield whose, request.prompt.scope, prefixes.keys[stem - 1]
    yield from ((whose, ending) for ending in (recent[-2:], recent[-1:]))
    yield whose, prefixes.history_key(0)


def _prefixes_sought(prefixes: Prefixes) -> Iterator[int]:
    yield from (prefixes.keys[end - 1] for end in reversed(prefixes.message_ends) if end)
    if len(prefixes.message_ends) > 1:
        yield prefixes.keys[_first_block(prefixes) - 1]


def _first_block(prefixes: Prefixes) -> int:
    """Returns the length up to the end of the history's first content block."""
    ended = prefixes.blocks[prefixes.head - 1] if prefixes.head else 0
    return min(bisect_right(prefixes.blocks, ended) + 1, len(prefixes.keys))


def _has_grown_or_forked(new: Outline, old: Outline) -> bool:
    """Two tests may begin with the same words under other instructions, and be unrelated."""
    return new.messages > old.messages or (new.same_head(old) and not new.is_opening)


def _is_of_a_kind(old: Sketch | Outline, new: Outline) -> bool:
    """A title or a summary may quote a conversation, but has no tools and other instructions."""
    return bool(old.tools) == bool(new.tools) or old.system == new.system
