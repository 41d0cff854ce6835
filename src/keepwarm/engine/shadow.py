"""The shadow cache: the provider's cache as it would be with no probes.

It holds the prefixes that real requests used, and apart from them those that probes used. It knows
nothing of sessions or processes, because the provider does not. Whether an entry still lives is
not decided here: each keeps its tier and its last use, and the caller asks what it believes.
"""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from keepwarm.learning.lessons import CacheId
from keepwarm.providers.catalog import Rules
from keepwarm.wire.outline import Outline
from keepwarm.wire.prefixes import Prefixes, shared_length

MOST_STEPS = 2_000_000
"""Of all entries together, which is about 16 MB. The oldest go first."""
_STEPS_AN_ENTRY = 100
_LIFETIMES_KEPT = 12
"""A documented lifetime is only a minimum, so an entry is remembered well past it."""
_USUAL_LIFETIME_S, _LONGEST_KEPT_S = 1800.0, 86400.0
_SWEEP_EVERY_S = 60.0
_NEIGHBOURS = 8
_PARTITIONS = ("prompt_cache_key", "cache_salt")


class ShadowEntry(Struct, frozen=True, array_like=True, gc=False):
    """A stored format: add fields at the end, with defaults."""

    scope: int
    """The account, the upstream and the model."""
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
    probed_by: str = ""
    """The session whose probe this was; empty for a real request."""

    @property
    def id(self) -> int:
        tier = xxh3_64_intdigest(self.tier.encode())
        return hash((self.scope, self.settings, self.key, tier, bool(self.probed_by)))

    @property
    def keys(self) -> "memoryview[int]":
        return memoryview(self.path).cast("q")

    def moved(self, by_s: float) -> "ShadowEntry":
        """From one clock to another."""
        return replace(self, at=self.at + by_s)


class Match(NamedTuple):
    """What one entry could give a prompt."""

    length: int
    entry: ShadowEntry


@dataclass(frozen=True, slots=True)
class CacheView:
    """One prompt, as its provider's cache sees it."""

    scope: int
    settings: int
    prefixes: Prefixes
    ends: dict[int, str]
    """The lengths at which it writes entries, shortest first, each with its tier."""
    lookback: int | None
    """None where any shared prefix is read. Else only whole entries are, this near a marker."""
    block: int
    minimum: int

    @classmethod
    def of(cls, account: str, cache: CacheId, rules: Rules, outline: Outline) -> "CacheView":
        prefixes = outline.prefixes
        apart = [digest for name, digest in outline.settings if name in _PARTITIONS]
        scope = xxh3_64_intdigest(repr((account, cache.upstream, cache.model, apart)).encode())
        marked = rules.markers != "ignored" and prefixes.markers
        ends = {len(prefixes.keys): cache.tier}
        if marked:
            ends = {length: rules.tier("", ttl) for length, ttl in prefixes.markers.items()}
        whole = marked or (rules.markers != "optional" and rules.lookback)
        lookback = (rules.lookback or len(prefixes.keys)) if whole else None
        settings = hash(tuple(digest for _, digest in outline.settings))
        return cls(scope, settings, prefixes, ends, lookback, rules.block, rules.minimum)

    def reaches(self, length: int) -> bool:
        if self.lookback is None:
            return True
        blocks, end = self.prefixes.blocks, next((end for end in self.ends if end >= length), 0)
        return bool(end) and blocks[end - 1] - blocks[length - 1] < self.lookback

    def out_of_reach(self, earlier: "CacheView") -> str | None:
        """Why it cannot read an earlier request's last entry, although it repeats that prefix."""
        last = max(earlier.ends)
        if self.reaches(last):
            return None
        if last > max(self.ends):
            return "its last marker stands before that of the earlier request"
        return f"no marker stands within {self.lookback} blocks of the earlier request's last"

    def settings_at(self, length: int) -> int:
        return self.settings if length > self.prefixes.head else 0


class Arrival(NamedTuple):
    """A call, and the entries that it could have read as it began."""

    view: CacheView
    at: float
    matches: list[Match]

    @property
    def is_probed(self) -> bool:
        return any(match.entry.probed_by for match in self.matches)

    def readable(self, prompt_tokens: int) -> list[tuple[int, ShadowEntry]]:
        """The tokens that each entry can give, by a reply's count where there was one."""
        view, readable = self.view, []
        counted = {
            n: entry.tokens for n, entry in self.matches if n == entry.length and entry.tokens
        }
        for length, entry in self.matches:
            tokens = counted.get(length) or view.prefixes.tokens_at(length, prompt_tokens)
            tokens = min(tokens, prompt_tokens) if tokens >= view.minimum else 0
            readable.append((tokens - tokens % (view.block or 1), entry))
        return readable


class ShadowCache:
    def __init__(self) -> None:
        self._entries: dict[int, ShadowEntry] = {}
        """By id, in the order in which they were added."""
        self._ending: dict[int, dict[int, list[int]]] = {}
        """By scope and key, the ids of the entries that end there."""
        self._passing: dict[tuple[int, int], list[int]] = {}
        """The latest few that pass each landmark, which finds a partial match without a search."""
        self._steps = 0
        self._swept = float("-inf")

    def __len__(self) -> int:
        return len(self._entries)

    def matches(self, view: CacheView) -> list[Match]:
        keys, ending = view.prefixes.keys, self._ending.get(view.scope, {})
        found = [(keys.index(key) + 1, ending[key]) for key in ending.keys() & keys]
        lengths = {id_: length for length, ids in found for id_ in ids}
        if view.lookback is None:
            for landmark in _landmarks(keys):
                for id_ in self._passing.get((view.scope, landmark), ()):
                    if id_ not in lengths:
                        lengths[id_] = shared_length(keys, self._entries[id_].keys)
        matches = []
        for id_, shared in lengths.items():
            entry, length = self._entries[id_], shared
            if entry.settings != view.settings_at(entry.length):
                length = min(shared, view.prefixes.head) if entry.path else 0
            if length and view.reaches(length):
                matches.append(Match(length, entry))
        return matches

    def use(
        self,
        view: CacheView,
        at: float,
        tokens: int,
        lifetime_s: float | None,
        probed_by: str = "",
    ) -> list[ShadowEntry]:
        """Note a call that read or wrote this prompt, `tokens` of which are cached if known."""
        keys, last = view.prefixes.keys, max(view.ends)
        path = keys.tobytes() if view.lookback is None else b""
        kept_s = min(_LIFETIMES_KEPT * (lifetime_s or _USUAL_LIFETIME_S), _LONGEST_KEPT_S)
        entries = [
            ShadowEntry(
                view.scope, view.settings_at(length), keys[length - 1], length,
                tokens if length == last else 0, path, tier, at,
                kept_s if tier == view.ends[last] else _LONGEST_KEPT_S, probed_by,
            )
            for length, tier in view.ends.items()
        ]  # fmt: skip
        return [entry for entry in entries if self.add(entry)]

    def renew(self, entry: ShadowEntry, at: float) -> list[ShadowEntry]:
        renewed = replace(entry, at=at)
        return [renewed] if self.add(renewed) else []

    def add(self, entry: ShadowEntry) -> bool:
        """False if a later use of it is already known."""
        id_ = entry.id
        if old := self._entries.get(id_):
            if old.at > entry.at:
                return False
            entry = replace(entry, tokens=entry.tokens or old.tokens)
            self._remove(id_)
        self._entries[id_] = entry
        self._ending.setdefault(entry.scope, {}).setdefault(entry.key, []).append(id_)
        for landmark in _landmarks(entry.keys):
            neighbours = self._passing.setdefault((entry.scope, landmark), [])
            neighbours[:] = *neighbours[1 - _NEIGHBOURS :], id_
        self._steps += _steps_of(entry)
        self._trim(entry.at)
        return True

    def drop_contained(self, matches: list[Match], new: ShadowEntry) -> list[int]:
        """Where parts of an entry can be read, a conversation needs only its latest. Gives ids."""
        contained = [
            id_
            for length, old in matches
            if new.path
            and length == old.length < new.length
            and (old.tier, old.probed_by) == (new.tier, new.probed_by)
            and self._entries.get(id_ := old.id, new).at == old.at <= new.at
            and id_ in self._entries
        ]
        for id_ in contained:
            self._remove(id_)
        return contained

    def _trim(self, now: float) -> None:
        if now - self._swept > _SWEEP_EVERY_S:
            self._swept = now
            for id_ in [id_ for id_, one in self._entries.items() if one.at + one.kept_s < now]:
                self._remove(id_)
        while self._steps > MOST_STEPS:
            self._remove(next(iter(self._entries)))

    def _remove(self, id_: int) -> None:
        entry = self._entries.pop(id_)
        self._steps -= _steps_of(entry)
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


def _landmarks(keys: "array[int] | memoryview[int]") -> Iterator[int]:
    """The keys after 1, 2, 4, 8 and so on steps."""
    return (keys[2**power - 1] for power in range(len(keys).bit_length()))


def _steps_of(entry: ShadowEntry) -> int:
    return _STEPS_AN_ENTRY + len(entry.keys)
