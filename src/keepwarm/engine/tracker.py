"""Which conversation a request belongs to, and so which request is captured."""

from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from itertools import count

from keepwarm.engine.calls import Role
from keepwarm.engine.conversations import Conversation, IdlePeriod, Placement, Session
from keepwarm.engine.protocol import Origin, RequestStarted
from keepwarm.engine.reasons import Reason, Why
from keepwarm.engine.shadow import CacheView
from keepwarm.wire.outline import Outline

MOST_RELEASED = 2000
"""A released conversation keeps its hashes, so that a late return can still be explained."""
MOST_EMPTY_SESSIONS = 1000
_WAITS_FOR_SUBAGENTS_S = 3600
_MOST_SOURCES = 1000
_SOURCE_PRIOR, _SOURCE_MEMORY = 5.0, 0.99


@dataclass(slots=True)
class _Source:
    """A program on one account: how many conversations it opened, and how many it continued."""

    opened: float = 0.0
    continued: float = 0.0


class Tracker:
    def __init__(self, name: str) -> None:
        self.sessions: dict[str, Session] = {}
        self.conversations: dict[str, Conversation] = {}
        self._ids = (f"{name}-{number}" for number in count(1))
        self._unplaced = Session(name)
        self._by_tip: dict[Hashable, Conversation] = {}
        self._by_stem: dict[Hashable, Conversation] = {}
        self._by_opening: dict[Hashable, Conversation] = {}
        self._sources: OrderedDict[Hashable, _Source] = OrderedDict()
        self._released: OrderedDict[str, Conversation] = OrderedDict()
        self._empty: OrderedDict[str, Session] = OrderedDict()

    def session(self, name: str) -> Session:
        if name not in self.sessions:
            self.sessions[name] = Session(name)
            self._note_empty(self.sessions[name])
        return self.sessions[name]

    def place(self, request: RequestStarted, view: CacheView | None) -> Placement:
        origin, outline = request.origin, request.outline
        session = self.session(origin.session) if origin.session else self._unplaced
        session.agent, session.ended = origin.agent or session.agent, False
        session.project = origin.project or session.project
        if outline is None or view is None:
            return Placement(Role.NOT_INSPECTED if request.no_probe else Role.SIDE, session)
        compaction = session.compacting and not origin.subagent
        if request.aside or compaction or (session.uses_tools and not outline.tools):
            return Placement(Role.SIDE, session)
        if outline.tools and origin.session and not (session.uses_tools or origin.subagent):
            # What came before the first request with tools was a title or a quota check.
            session.uses_tools = True
            for earlier in list(session.conversations.values()):
                self.forget(earlier)

        tokens, started = request.estimated_tokens, request.started
        period = IdlePeriod(
            origin, request.target, outline, view, request.capture, request.no_probe,
            started=started, last_use=started, tokens=tokens, cacheable=tokens,
        )  # fmt: skip
        conversation = self._extended_by(period) or self._diverged_by(period, session)
        if conversation:
            predecessor: IdlePeriod | None = conversation.period
            self._source(period).continued += conversation.is_one_request
            period.replaced = predecessor
            self._recapture(conversation, period)
        else:
            conversation, predecessor = self._open(period, session)
            source = self._source(period)
            source.opened = source.opened * _SOURCE_MEMORY + 1
            source.continued *= _SOURCE_MEMORY
        return Placement(conversation.role, conversation.session, conversation, period, predecessor)

    def return_chance(self, conversation: Conversation) -> float:
        """Against the usual one. A script that asks one question at a time never comes back."""
        if not conversation.is_one_request:
            return 1.0
        source = self._source(conversation.period)
        return min(1.0, (source.continued + _SOURCE_PRIOR + 1) / (source.opened + _SOURCE_PRIOR))

    def roll_back(self, conversation: Conversation, period: IdlePeriod) -> None:
        """A request that failed is no use to replay, so the one before it is captured again."""
        period.failed = True
        if conversation.period is not period or conversation.id not in self.conversations:
            return
        earlier = period.replaced
        while earlier and earlier.failed:
            earlier = earlier.replaced
        if earlier:
            self._recapture(conversation, earlier)
        else:
            self.forget(conversation)

    def release(self, conversation: Conversation, because: str) -> None:
        conversation.period.release(Reason(Why.RELEASED, because))
        self._note_if_released(conversation)

    def release_other_routes(self, main: Conversation) -> None:
        """Call this once a request has succeeded, since after a failure the agent may go back."""
        if main.period.origin.named:
            for other in _on_other_routes(main.session, main.period):
                self.release(other, "the agent moved to another provider")

    def forget(self, conversation: Conversation) -> None:
        if self.conversations.pop(conversation.id, None) is None:
            return
        self._unindex(conversation)
        conversation.period.release(Reason(Why.RELEASED, "the conversation is over"))
        session = conversation.session
        del session.conversations[conversation.id]
        if session.mains.get(conversation.period.origin.account) is conversation:
            del session.mains[conversation.period.origin.account]
        if session.conversations:
            return
        if conversation.period.origin.session:
            self._note_empty(session)
        else:
            del self.sessions[session.name]

    def _source(self, period: IdlePeriod) -> _Source:
        key = period.origin.account, period.origin.agent, period.target.cache
        self._sources[key] = source = self._sources.pop(key, None) or _Source()
        if len(self._sources) > _MOST_SOURCES:
            self._sources.popitem(last=False)
        return source

    def _extended_by(self, period: IdlePeriod) -> Conversation | None:
        line = _line_of(period)
        for tip in reversed(period.outline.history):
            if conversation := self._by_tip.get((line, tip)):
                return conversation
        return None

    def _diverged_by(self, period: IdlePeriod, session: Session) -> Conversation | None:
        """The conversation of the same agent, where the session says which that is."""
        origin = period.origin
        if not origin.named:
            return self._revised_by(period)
        if origin.subagent:
            own = (
                c for c in session.conversations.values() if _same_sender(c.period.origin, origin)
            )
            return next(own, None)
        main = session.mains.get(origin.account)
        return None if main and _looks_like_subagent(period, main) else main

    def _revised_by(self, period: IdlePeriod) -> Conversation | None:
        """The conversation that differs only in its last message, which was a passing one.

        Agents add a reminder or ask for a suggestion, and leave it out of their next request.
        """
        line, outline = _line_of(period), period.outline
        stems = list(outline.history[-2:0:-1])
        if len(outline.history) > 1:
            stems.append(_first_block(outline))
        return next(filter(None, (self._by_stem.get((line, stem)) for stem in stems)), None)

    def _open(self, period: IdlePeriod, session: Session) -> tuple[Conversation, IdlePeriod | None]:
        origin, id_ = period.origin, next(self._ids)
        if not origin.session:
            session = self.sessions[id_] = Session(id_, origin.agent, origin.project)
        is_subagent = origin.subagent or origin.account in session.mains
        conversation = Conversation(
            id_, session, Role.SUBAGENT if is_subagent else Role.MAIN, period
        )
        similar = None if is_subagent else self._by_opening.get(_opening_of(period))
        if origin.named and not is_subagent:
            similar = next(iter(_on_other_routes(session, period)), similar)
            session.mains[origin.account] = conversation
        session.conversations[id_] = self.conversations[id_] = conversation
        self._empty.pop(session.name, None)
        self._index(conversation)
        return conversation, similar.period if similar else None

    def _recapture(self, conversation: Conversation, period: IdlePeriod) -> None:
        self._unindex(conversation)
        conversation.period = period
        self._index(conversation)

    def _index(self, conversation: Conversation) -> None:
        period = conversation.period
        self._by_tip[_line_of(period), period.outline.history[-1]] = conversation
        self._by_stem[_stem_of(period)] = conversation
        self._by_opening[_opening_of(period)] = conversation
        self._note_if_released(conversation)

    def _unindex(self, conversation: Conversation) -> None:
        period = conversation.period
        tip = (_line_of(period), period.outline.history[-1])
        keys = tip, _stem_of(period), _opening_of(period)
        for index, key in zip((self._by_tip, self._by_stem, self._by_opening), keys, strict=True):
            if index.get(key) is conversation:
                del index[key]
        self._released.pop(conversation.id, None)

    def _note_if_released(self, conversation: Conversation) -> None:
        if conversation.period.capture is None and conversation.id in self.conversations:
            self._released[conversation.id] = conversation
            if len(self._released) > MOST_RELEASED:
                self.forget(next(iter(self._released.values())))

    def _note_empty(self, session: Session) -> None:
        self._empty[session.name] = session
        if len(self._empty) > MOST_EMPTY_SESSIONS:
            del self.sessions[self._empty.popitem(last=False)[0]]


def _line_of(period: IdlePeriod) -> int:
    """Equal for requests that may extend one another."""
    origin, outline = period.origin, period.outline
    sender = (origin.session, origin.subagent, origin.account, period.target.cache.upstream)
    return hash((sender, outline.model, outline.tools, outline.system))


def _stem_of(period: IdlePeriod) -> Hashable:
    history = period.outline.history
    return _line_of(period), history[-2] if len(history) > 1 else _first_block(period.outline)


def _first_block(outline: Outline) -> int:
    prefixes = outline.prefixes
    ended = prefixes.blocks[prefixes.head - 1] if prefixes.head else 0
    return prefixes.keys[min(bisect_right(prefixes.blocks, ended), len(prefixes.keys) - 1)]


def _opening_of(period: IdlePeriod) -> Hashable:
    return period.origin.session, period.origin.account, period.outline.history[0]


def _on_other_routes(session: Session, period: IdlePeriod) -> list[Conversation]:
    return [c for c in session.mains.values() if c.period.target.route != period.target.route]


def _same_sender(one: Origin, other: Origin) -> bool:
    return (one.subagent, one.account) == (other.subagent, other.account)


def _looks_like_subagent(period: IdlePeriod, main: Conversation) -> bool:
    """Some agents mark subagents with nothing but a fresh history under other instructions."""
    new: Outline = period.outline
    old: Outline = main.period.outline
    guess = main.session.last_guess
    if guess and new.extends(guess) and not main.period.wants_tool:
        return False  # It goes on after its turn has ended, and nobody waits for its result.
    waiting = main.turn_running or period.started - main.period.started < _WAITS_FOR_SUBAGENTS_S
    return (
        waiting
        and main.period.released is None
        and (new.system, new.tools) != (old.system, old.tools)
        and new.history[0] != old.history[0]
        and (bool(old.tools) or new.sizes[-1] < old.sizes[-1])
    )
