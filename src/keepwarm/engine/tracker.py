"""Which conversation a request belongs to, and whether it is held at all."""

from collections import OrderedDict
from collections.abc import Hashable
from itertools import count
from typing import NamedTuple

from keepwarm.engine.calls import Role
from keepwarm.engine.events import Origin, RequestStarted
from keepwarm.engine.reasons import Reason, Why
from keepwarm.engine.state import Conversation, Hold, Session
from keepwarm.wire.outline import Outline

MOST_RELEASED = 2000
"""A released conversation keeps its hashes, so that a late return can still be explained."""
MOST_EMPTY_SESSIONS = 1000
_WAITS_FOR_SUBAGENTS_S = 3600


class Placement(NamedTuple):
    role: Role
    session: Session
    conversation: Conversation | None = None
    hold: Hold | None = None
    predecessor: Hold | None = None
    """What the request most plausibly continues, perhaps in another conversation."""


class Tracker:
    def __init__(self, name: str) -> None:
        self.sessions: dict[str, Session] = {}
        self.conversations: dict[str, Conversation] = {}
        self._ids = (f"{name}-{number}" for number in count(1))
        self._unplaced = Session(name)
        self._by_tip: dict[Hashable, Conversation] = {}
        self._by_opening: dict[Hashable, Conversation] = {}
        self._released: OrderedDict[str, Conversation] = OrderedDict()
        self._empty: OrderedDict[str, Session] = OrderedDict()

    def session(self, name: str) -> Session:
        if name not in self.sessions:
            self.sessions[name] = Session(name)
            self._note_empty(self.sessions[name])
        return self.sessions[name]

    def place(self, request: RequestStarted) -> Placement:
        origin, outline = request.origin, request.outline
        session = self.session(origin.session) if origin.session else self._unplaced
        session.agent, session.ended = origin.agent or session.agent, False
        if outline is None:
            return Placement(Role.NOT_INSPECTED if request.no_probe else Role.SIDE, session)
        compaction = session.compacting and not origin.subagent
        if compaction or (session.uses_tools and not outline.tools):
            return Placement(Role.SIDE, session)
        if outline.tools and origin.session and not (session.uses_tools or origin.subagent):
            # What came before the first request with tools was a title or a quota check.
            session.uses_tools = True
            for earlier in list(session.conversations.values()):
                self.forget(earlier)

        tokens, started = request.estimated_tokens, request.started
        hold = Hold(
            origin, request.target, outline, request.capture, request.no_probe,
            started=started, last_use=started, tokens=tokens, cacheable=tokens,
        )  # fmt: skip
        conversation = self._extended_by(hold) or self._diverged_by(hold, session)
        if conversation:
            predecessor: Hold | None = conversation.hold
            hold.replaced = predecessor
            self._rehold(conversation, hold)
        else:
            conversation, predecessor = self._open(hold, session)
        return Placement(conversation.role, conversation.session, conversation, hold, predecessor)

    def roll_back(self, conversation: Conversation, hold: Hold) -> None:
        """A request that failed cached nothing, so the one before it is held again."""
        hold.failed = True
        if conversation.hold is not hold or conversation.id not in self.conversations:
            return
        earlier = hold.replaced
        while earlier and earlier.failed:
            earlier = earlier.replaced
        if earlier:
            self._rehold(conversation, earlier)
        else:
            self.forget(conversation)

    def release(self, conversation: Conversation, because: str) -> None:
        conversation.hold.release(Reason(Why.RELEASED, f"released: {because}"))
        self._note_if_released(conversation)

    def release_other_routes(self, main: Conversation) -> None:
        """Call this once a request has succeeded, since after a failure the agent may go back."""
        if main.hold.origin.named:
            for other in _on_other_routes(main.session, main.hold):
                self.release(other, "the agent moved to another provider")

    def forget(self, conversation: Conversation) -> None:
        if self.conversations.pop(conversation.id, None) is None:
            return
        self._unindex(conversation)
        conversation.hold.release(Reason(Why.RELEASED, "released"))
        session = conversation.session
        del session.conversations[conversation.id]
        if session.mains.get(conversation.hold.origin.account) is conversation:
            del session.mains[conversation.hold.origin.account]
        if session.conversations:
            return
        if conversation.hold.origin.session:
            self._note_empty(session)
        else:
            del self.sessions[session.name]

    def _extended_by(self, hold: Hold) -> Conversation | None:
        line = _line_of(hold)
        for tip in reversed(hold.outline.history):
            if conversation := self._by_tip.get((line, tip)):
                return conversation
        return None

    def _diverged_by(self, hold: Hold, session: Session) -> Conversation | None:
        """The conversation of the same agent, where the session says which that is."""
        origin = hold.origin
        if not origin.named:
            return None
        if origin.subagent:
            own = (c for c in session.conversations.values() if _same_sender(c.hold.origin, origin))
            return next(own, None)
        main = session.mains.get(origin.account)
        return None if main and _looks_like_subagent(hold, main) else main

    def _open(self, hold: Hold, session: Session) -> tuple[Conversation, Hold | None]:
        origin, id_ = hold.origin, next(self._ids)
        if not origin.session:
            session = self.sessions[id_] = Session(id_, origin.agent)
        is_subagent = origin.subagent or origin.account in session.mains
        conversation = Conversation(id_, session, Role.SUBAGENT if is_subagent else Role.MAIN, hold)
        similar = None if is_subagent else self._by_opening.get(_opening_of(hold))
        if origin.named and not is_subagent:
            similar = next(iter(_on_other_routes(session, hold)), similar)
            session.mains[origin.account] = conversation
        session.conversations[id_] = self.conversations[id_] = conversation
        self._empty.pop(session.name, None)
        self._index(conversation)
        return conversation, similar.hold if similar else None

    def _rehold(self, conversation: Conversation, hold: Hold) -> None:
        self._unindex(conversation)
        conversation.hold = hold
        self._index(conversation)

    def _index(self, conversation: Conversation) -> None:
        hold = conversation.hold
        self._by_tip[_line_of(hold), hold.outline.history[-1]] = conversation
        self._by_opening[_opening_of(hold)] = conversation
        self._note_if_released(conversation)

    def _unindex(self, conversation: Conversation) -> None:
        hold = conversation.hold
        tip = (_line_of(hold), hold.outline.history[-1])
        for index, key in ((self._by_tip, tip), (self._by_opening, _opening_of(hold))):
            if index.get(key) is conversation:
                del index[key]
        self._released.pop(conversation.id, None)

    def _note_if_released(self, conversation: Conversation) -> None:
        if conversation.hold.capture is None and conversation.id in self.conversations:
            self._released[conversation.id] = conversation
            if len(self._released) > MOST_RELEASED:
                self.forget(next(iter(self._released.values())))

    def _note_empty(self, session: Session) -> None:
        self._empty[session.name] = session
        if len(self._empty) > MOST_EMPTY_SESSIONS:
            del self.sessions[self._empty.popitem(last=False)[0]]


def _line_of(hold: Hold) -> int:
    """Equal for requests that may extend one another."""
    origin, outline = hold.origin, hold.outline
    sender = (origin.session, origin.subagent, origin.account, hold.target.cache.upstream)
    return hash((sender, outline.model, outline.tools, outline.system))


def _opening_of(hold: Hold) -> Hashable:
    return hold.origin.session, hold.origin.account, hold.outline.history[0]


def _on_other_routes(session: Session, hold: Hold) -> list[Conversation]:
    return [c for c in session.mains.values() if c.hold.target.route != hold.target.route]


def _same_sender(one: Origin, other: Origin) -> bool:
    return (one.subagent, one.account) == (other.subagent, other.account)


def _looks_like_subagent(hold: Hold, main: Conversation) -> bool:
    """Some agents mark subagents with nothing but a fresh history under other instructions."""
    new: Outline = hold.outline
    old: Outline = main.hold.outline
    guess = main.session.last_guess
    if guess and new.extends(guess) and not main.hold.wants_tool:
        return False  # It goes on after its turn has ended, and nobody waits for its result.
    waiting = main.turn_running or hold.started - main.hold.started < _WAITS_FOR_SUBAGENTS_S
    return (
        waiting
        and main.hold.released is None
        and (new.system, new.tools) != (old.system, old.tools)
        and new.history[0] != old.history[0]
        and (bool(old.tools) or new.sizes[-1] < old.sizes[-1])
    )
