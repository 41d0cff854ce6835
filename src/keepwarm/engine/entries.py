"""The entries of the cache model, indexed by prefix and bounded in size."""

from array import array
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from keepwarm.engine.sketches import Sketch
from keepwarm.wire.hashing import combined
from keepwarm.wire.prefixes import shared_length

MOST_STEPS = 2_000_000
"""Of all entries together, which is about 16 MB."""
_STEPS_AN_ENTRY = 100
_SWEEP_EVERY_S = 60.0
_NEIGHBOURS = 8


class Use(NamedTuple):
    tier: str
    at: float


class Entry(Struct, frozen=True, array_like=True, gc=False):
    """A stored format: add fields at the end, with defaults."""

    scope: int
    """Whose cache it is in, and the model."""
    settings: int
    """Zero within the head, which a change of effort or the like leaves readable."""
    key: int
    length: int
    tokens: int
    """Zero where no reply counted just this prefix."""
    path: bytes
    """The keys of its own prefixes, where the cache can give back a part of an entry."""
    tier: str
    at: float
    kept_s: float
    """How long it is remembered, which is well past its lifetime."""
    probed_by: str = ""
    """The session whose probes made its two last uses differ."""
    shadow: Use | None = None
    is_sure: bool = True
    """False after a call that may or may not have renewed it."""
    is_bet: bool = True
    """False if the user ordered all of those probes."""
    lifetime_s: float = 0.0
    """As believed at its last use. It only ranks the entries when some must go."""
    sketch: Sketch | None = None
    """Of the turn that ends here, until a later turn goes on from it."""

    @property
    def id(self) -> int:
        return combined(self.scope, self.settings, self.key)

    @property
    def real(self) -> Use:
        return Use(self.tier, self.at)

    @property
    def unprobed(self) -> Use | None:
        """The last use that it would have without probes, or None if it would not exist."""
        return self.shadow or (None if self.probed_by else self.real)

    @property
    def keys(self) -> "memoryview[int]":
        return memoryview(self.path).cast("q")

    def moved(self, by_s: float) -> "Entry":
        """Returns it with its times on another clock."""
        shadow = self.shadow and Use(self.shadow.tier, self.shadow.at + by_s)
        return replace(self, at=self.at + by_s, shadow=shadow)

    def merged(self, news: "Entry") -> "Entry":
        """Returns it with news that may come in any order. For each clock the later use counts."""
        one, other = news.unprobed, self.unprobed
        shadow = other if one is None or (other and other.at > one.at) else one
        latest = news if news.at >= self.at else self
        merged = replace(latest, shadow=shadow, tokens=news.tokens or self.tokens)
        was_read = news.at < self.at <= news.at + news.lifetime_s
        is_plain = not (self.path or self.probed_by or news.probed_by)
        if was_read and is_plain and news.tier != self.tier:
            # The later call knew nothing of the earlier, but a live entry keeps its tier.
            shadow, kept_s = Use(news.tier, self.at), max(news.kept_s, self.kept_s)
            return replace(
                merged, tier=news.tier, lifetime_s=news.lifetime_s, kept_s=kept_s, shadow=shadow
            )
        return merged


class Entries:
    def __init__(self) -> None:
        self.dropped_alive = 0
        self.recalled: set[int] = set()
        """The ids of those that only other processes have used."""
        self._entries: dict[int, Entry] = {}
        self._ending: dict[int, dict[int, list[int]]] = {}
        """By scope and key, the ids of the entries that end there."""
        self._passing: dict[tuple[int, int], list[int]] = {}
        """The latest few that pass each landmark, which finds a partial match without a search."""
        self._clued: dict[int, int] = {}
        """For each clue, the id of the latest entry whose sketch has it."""
        self._steps = 0
        self._swept = float("-inf")

    def get(self, id_: int) -> Entry | None:
        return self._entries.get(id_)

    def with_clue(self, clue: int) -> Entry | None:
        return self._entries.get(self._clued.get(clue, 0))

    def along(self, scope: int, keys: "array[int]", *, partly: bool) -> list[tuple[int, Entry]]:
        """Returns the entries that begin a prompt, or `partly` do, with the length they share."""
        ending = self._ending.get(scope, {})
        lengths = {i: self._entries[i].length for key in ending.keys() & keys for i in ending[key]}
        for landmark in _landmarks(keys) if partly else ():
            for id_ in self._passing.get((scope, landmark), ()):
                if id_ not in lengths:
                    lengths[id_] = shared_length(keys, self._entries[id_].keys)
        return [(length, self._entries[id_]) for id_, length in lengths.items()]

    def add(self, entry: Entry) -> Entry:
        """Returns it as merged with what was known of it."""
        id_ = entry.id
        if old := self._entries.get(id_):
            entry = old.merged(entry)
            self.remove(id_)
        self._entries[id_] = entry
        self._ending.setdefault(entry.scope, {}).setdefault(entry.key, []).append(id_)
        for landmark in _landmarks(entry.keys):
            neighbours = self._passing.setdefault((entry.scope, landmark), [])
            neighbours[:] = *neighbours[1 - _NEIGHBOURS :], id_
        for clue in filter(None, entry.sketch.clues if entry.sketch else ()):
            if (rival := self.with_clue(clue)) is None or rival.at <= entry.at:
                self._clued[clue] = id_
        self._steps += _steps_of(entry)
        return entry

    def remove(self, id_: int) -> None:
        entry = self._entries.pop(id_)
        self._steps -= _steps_of(entry)
        self.recalled.discard(id_)
        for clue in entry.sketch.clues if entry.sketch else ():
            if self._clued.get(clue) == id_:
                del self._clued[clue]
        ending = self._ending[entry.scope]
        ending[entry.key].remove(id_)
        if not ending[entry.key]:
            del ending[entry.key]
        if not ending:
            del self._ending[entry.scope]
        for landmark in _landmarks(entry.keys):
            neighbours = self._passing.get((entry.scope, landmark), [])
            if id_ in neighbours:
                neighbours.remove(id_)
            if not neighbours:
                self._passing.pop((entry.scope, landmark), None)

    def trim(self, now: float) -> None:
        """Drops old entries. At the bound dead ones go first, and probed ones last."""
        if now - self._swept > _SWEEP_EVERY_S:
            self._swept = now
            for id_ in [id_ for id_, one in self._entries.items() if one.at + one.kept_s < now]:
                self.remove(id_)
        if self._steps <= MOST_STEPS:
            return

        def rank(entry: Entry) -> tuple[bool, bool, float]:
            is_alive = now <= entry.at + entry.lifetime_s
            return is_alive, bool(entry.probed_by), entry.at

        for entry in sorted(self._entries.values(), key=rank):
            if self._steps <= MOST_STEPS * 0.9:  # With room to spare, since ranking sorts them all.
                break
            if now <= entry.at + entry.lifetime_s:
                self.dropped_alive += 1
            self.remove(entry.id)


def _landmarks(keys: "array[int] | memoryview[int]") -> Iterator[int]:
    """Yields the keys after 1, 2, 4, 8 and so on steps."""
    return (keys[2**power - 1] for power in range(len(keys).bit_length()))


def _steps_of(entry: Entry) -> int:
    sketched = len(entry.sketch.lines) // 8 if entry.sketch else 0
    return _STEPS_AN_ENTRY + len(entry.keys) + sketched
