"""The ledger's totals for this proxy's sessions, at hand for a status line that cannot wait."""

from collections.abc import Iterable, Mapping

from cachetools import LRUCache

from keepwarm.store.rows import Row, Sums, added, sums_of

_MOST_KEPT = 20_000


class Totals:
    """Each row counts at once, and the ledger's own word then replaces the sum."""

    def __init__(self) -> None:
        self.stale: set[str] = set()
        """The sessions to read from the ledger again."""
        self.started: LRUCache[str, float] = LRUCache(_MOST_KEPT)
        """On the engine's clock. A resumed session began before this proxy knew of it."""
        self._sessions: LRUCache[str, Sums] = LRUCache(_MOST_KEPT)
        self._conversations: LRUCache[str, Sums] = LRUCache(_MOST_KEPT)
        self.culprits: LRUCache[tuple[str, str], str] = LRUCache(_MOST_KEPT)
        """By conversation and cause, that of the latest such miss."""
        self._at_reset: LRUCache[str, Sums] = LRUCache(_MOST_KEPT)

    def of_session(self, name: str) -> Sums:
        return self._sessions.get(name, Sums()).less(self._at_reset.get(name, Sums()))

    def of_conversation(self, id_: str) -> Sums:
        return self._conversations.get(id_, Sums())

    def add(self, row: Row) -> None:
        sums = sums_of(row)
        for kept, key in ((self._sessions, row.session), (self._conversations, row.conversation)):
            kept[key] = added((kept.get(key, Sums()), sums))
        if row.cause:
            self.culprits[row.conversation, row.cause] = row.culprit
        self.stale.add(row.session)

    def correct(self, stored: Mapping[str, Sums]) -> None:
        """Takes the ledger's sums, except for sessions that have had a row since it was read."""
        self._sessions.update({name: stored[name] for name in stored.keys() - self.stale})

    def reset(self, session: str, conversations: Iterable[str]) -> None:
        self._at_reset[session] = self._sessions.get(session, Sums())
        self.stale.add(session)  # A reading that is under way still has the old cap.
        for id_ in conversations:
            self._conversations.pop(id_, None)
