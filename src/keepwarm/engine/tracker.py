"""The sessions and their conversations: which one a request joins, and when each is let go."""

from collections.abc import Hashable, Iterable
from itertools import count
from typing import NamedTuple

from cachetools import FIFOCache

from keepwarm.engine.ancestry import Ancestry, Predecessor, conversation_of
from keepwarm.engine.cache import Lookup, ProviderCache
from keepwarm.engine.calls import Role
from keepwarm.engine.conversations import Conversation, IdlePeriod, Move, SeenRequest, Session
from keepwarm.engine.entries import Entry
from keepwarm.engine.protocol import RequestStarted
from keepwarm.engine.reasons import Reason, Why
from keepwarm.engine.roles import purpose_of
from keepwarm.learning.idle_times import FollowUps
from keepwarm.wire.sender import Purpose

MOST_KEPT = 2000
"""Of released conversations, which can still explain a late return, and of empty sessions."""
_MOST_PROGRAMS = 1000


class Placement(NamedTuple):
    role: Role
    session: Session
    conversation: Conversation | None = None
    """The one that it continues, or that a side request branches from."""
    period: IdlePeriod | None = None
    """The one that it begins. A side request begins none."""
    predecessor: IdlePeriod | None = None
    """What it most plausibly continues, perhaps in another conversation."""
    remembered: Entry | None = None
    """Failing that, the entry of a turn that it repeats."""


class Tracker:
    def __init__(self, name: str, cache: ProviderCache) -> None:
        self.sessions: dict[str, Session] = {}
        self.conversations: dict[str, Conversation] = {}
        self._ids = (f"{name}-{number}" for number in count(1))
        self._unnamed = Session(name)
        self._ancestry = Ancestry(cache)
        self._follow_ups: FIFOCache[Hashable, FollowUps] = FIFOCache(_MOST_PROGRAMS)
        self._swept_at = 0
        """How many sessions and conversations there were after the last sweep."""

    def session(self, name: str) -> Session:
        if name not in self.sessions:
            self._sweep()
            self.sessions[name] = Session(name)
        return self.sessions[name]

    def place(
        self, event: RequestStarted, request: SeenRequest | None, lookup: Lookup | None
    ) -> Placement:
        """Gives a request its role and, if it is a turn, makes it its conversation's capture."""
        origin = event.origin
        session = self.session(origin.session) if origin.session else self._unnamed
        session.agent, session.ended = origin.agent or session.agent, False
        session.project = origin.project or session.project
        session.started = event.started if session.started is None else session.started
        if not (request and lookup):
            return Placement(Role.NOT_INSPECTED if event.no_probe else Role.SIDE, session)
        if request.outline.tools and origin.session and not (session.uses_tools or origin.subagent):
            # What came before the first request with tools was a title or a quota check.
            session.uses_tools = True
            for earlier in list(session.conversations.values()):
                self.forget(earlier)

        found = self._ancestry.predecessor(request, session, lookup)
        conversation = found.continued
        session = conversation.session if conversation else session
        purpose = purpose_of(request, event.purpose, session, conversation)
        if purpose is Purpose.COMPACTION:
            return Placement(Role.SIDE, session)
        if purpose is Purpose.SIDE:
            return Placement(Role.SIDE, session, conversation, remembered=found.remembered)
        period = IdlePeriod(request, request.started)
        if conversation is None:
            return self._open(period, session, found)
        conversation.requests = conversation.requests + 1 if found.repeats_it else 1
        self._follow_ups_of(request).note(conversation.requests)
        period.replaced = conversation.period
        self.recapture(conversation, period, request)
        return Placement(conversation.role, session, conversation, period, period.replaced)

    def return_chance(self, conversation: Conversation) -> float:
        """Returns a share of the usual chance, which is low for a script that seldom asks twice."""
        is_new = conversation.requests == 1
        return self._follow_ups_of(conversation.request).chance if is_new else 1.0

    def recapture(
        self, conversation: Conversation, period: IdlePeriod, request: SeenRequest
    ) -> None:
        """Makes this its idle period, and this the request to replay."""
        self._ancestry.remove(conversation)
        conversation.period, period.request = period, request
        self._ancestry.add(conversation)

    def roll_back(self, conversation: Conversation, failed: IdlePeriod) -> None:
        """Takes back a turn that failed, so that the one before it is the one to replay."""
        if conversation.period is not failed:  # A later turn is in flight, or has succeeded.
            later = conversation.period
            while later.replaced and later.replaced is not failed:
                later = later.replaced
            later.replaced = later.replaced and failed.replaced
        elif failed.replaced and conversation.id in self.conversations:
            conversation.awaits_retry = True
            self.recapture(conversation, failed.replaced, failed.replaced.request)
        else:
            self.forget(conversation)

    def release_other_routes(self, main: Conversation) -> None:
        """Releases what a turn that succeeded has left behind at other providers."""
        for other in _on_other_routes(main.session, main.request):
            release(other, "the agent moved to another provider")

    def retire(self, subagent: Conversation) -> None:
        """Ends one that was only guessed to be a subagent. What goes on from it is the main one."""
        self._ancestry.remove(subagent)
        release(subagent, "the subagent has finished")
        subagent.period.watched_s = None

    def release_superseded(self, recalled: Iterable[Entry]) -> None:
        """Releases each conversation whose sender has since had a turn in another process."""
        turns = {(one.scope, one.sketch.clues.sender): one for one in recalled if one.sketch}
        for conversation in self.conversations.values() if turns else ():
            request, own = conversation.request, conversation.request.sketch
            turn = own and turns.get((request.prompt.scope, own.clues.sender))
            if not (request.origin.named and own and turn and turn.sketch and turn.unprobed):
                continue
            if turn.sketch.prompt != own.prompt and turn.unprobed.at > request.started:
                release(conversation, "the session went on in another terminal")

    def forget(self, conversation: Conversation) -> None:
        if self.conversations.pop(conversation.id, None) is None:
            return
        self._ancestry.remove(conversation)
        release(conversation, "the conversation is over")
        session, origin = conversation.session, conversation.request.origin
        del session.conversations[conversation.id]
        if not (session.conversations or origin.session):
            del self.sessions[session.name]

    def _follow_ups_of(self, request: SeenRequest) -> FollowUps:
        program = request.origin.account, request.origin.agent, request.prompt.target.cache
        return self._follow_ups.setdefault(program, FollowUps())

    def _open(self, period: IdlePeriod, session: Session, found: Predecessor) -> Placement:
        request, origin, id_ = period.request, period.request.origin, next(self._ids)
        if not origin.session:
            session = self.sessions[id_] = Session(
                id_, origin.agent, origin.project, period.started
            )
        has_main = origin.named and conversation_of(origin, session)
        role = Role.SUBAGENT if origin.subagent or has_main else Role.MAIN
        kin = None
        if role is Role.MAIN:
            kin = next(iter(_on_other_routes(session, request)), found.kin)
        conversation = Conversation(id_, session, role, period)
        session.conversations[id_] = self.conversations[id_] = conversation
        self._ancestry.add(conversation)
        self._follow_ups_of(request).note(1)
        self._sweep()
        before = kin.period if kin else None
        return Placement(role, session, conversation, period, before, found.remembered)

    def _sweep(self) -> None:
        """Forgets the oldest of what is over, but only now and then, since it looks at all."""
        if len(self.conversations) + len(self.sessions) < self._swept_at + MOST_KEPT // 10:
            return
        released = [one for one in self.conversations.values() if not one.request.capture]
        for conversation in sorted(released, key=lambda one: one.period.started)[:-MOST_KEPT]:
            self.forget(conversation)
        empty = [one for one in self.sessions.values() if not one.conversations]
        for session in empty[:-MOST_KEPT]:
            del self.sessions[session.name]
        self._swept_at = len(self.conversations) + len(self.sessions)


def release(conversation: Conversation, because: str) -> None:
    conversation.period.move(Move.RELEASE, Reason(Why.RELEASED, because))


def _on_other_routes(session: Session, request: SeenRequest) -> list[Conversation]:
    """Returns the main conversations that a request leaves behind, if its session is named."""
    route, others = request.prompt.target.route, session.conversations.values()
    mains = (c for c in others if c.role is Role.MAIN) if request.origin.named else ()
    return [c for c in mains if c.request.prompt.target.route != route]
