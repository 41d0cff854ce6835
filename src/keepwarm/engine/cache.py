"""The one model of the provider's cache: what a prompt can read, and what a call changes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from keepwarm.engine.calls import Target
from keepwarm.engine.entries import Entries, Entry, Use
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.sketches import Sketch
from keepwarm.wire.hashing import combined
from keepwarm.wire.outline import Change, Outline, Section
from keepwarm.wire.prefixes import Prefixes

SIZING_ERROR = 1.25
"""A prefix's tokens are guessed from its bytes."""
OTHER_CACHE = "the route or the cache tier"
_NEARLY_ALL = 0.97
_LATEST_READS = 3
_LIFETIMES_KEPT, _USUAL_LIFETIME_S, _LONGEST_KEPT_S = 12, 1800.0, 86400.0
"""A documented lifetime is only a minimum, so an entry is remembered well past it."""
_RESUMED_WITHIN_S = 7 * 86400.0
_CLOCKS_DIFFER_S = 5.0
_PARTITIONS = ("prompt_cache_key", "cache_salt")


@dataclass(frozen=True, slots=True)
class Prompt:
    """A prompt as its provider's cache sees it."""

    target: Target
    outline: Outline
    prefixes: Prefixes
    scope: int
    settings: int
    ends: dict[int, str]
    """The lengths at which it writes entries, shortest first, each with its tier."""
    lookback: int | None
    """None where any shared prefix is read. Else only whole entries are, this near a marker."""
    reach: dict[int, int]
    """For each of the `ends`, the shortest prefix that it looks back to."""

    @classmethod
    def of(cls, target: Target, outline: Outline) -> "Prompt":
        prefixes, cache, rules = outline.prefixes, target.cache, target.rules
        apart = [digest for name, digest in outline.settings if name in _PARTITIONS]
        scope = xxh3_64_intdigest(repr((target.owner, cache.upstream, cache.model, apart)).encode())
        ends = rules.entry_ends(prefixes, cache.tier)
        lookback = rules.lookback_in(prefixes)
        reach = {n: prefixes.reach(n, lookback, rules.positions) for n in ends} if lookback else {}
        settings = combined(*(digest for _, digest in outline.settings))
        return cls(target, outline, prefixes, scope, settings, ends, lookback, reach)

    @property
    def id(self) -> int:
        return combined(self.scope, self.settings, self.prefixes.keys[-1])

    @property
    def opening(self) -> int:
        """The id of the least that a stranger's prompt must share with it to keep any warm."""
        first = next(iter(self.ends))
        length = first if self.lookback and first <= self.prefixes.head else 1
        return combined(self.scope, self.prefixes.keys[length - 1])

    @property
    def lacks_marker(self) -> bool:
        """Whether it needs a marker and has none. Its entry then only records what was sent."""
        return self.target.rules.markers == "required" and not self.prefixes.markers

    @property
    def cached_length(self) -> int:
        return next(reversed(self.ends))

    @property
    def cached_size(self) -> int:
        return self.prefixes.size_at(self.cached_length)

    @property
    def ends_at_marker(self) -> bool:
        is_required = self.target.rules.markers == "required"
        return is_required or self.cached_length < len(self.prefixes.keys)

    def reaches(self, length: int) -> bool:
        return self.lookback is None or any(n <= length <= end for end, n in self.reach.items())

    def settings_at(self, length: int) -> int:
        return self.settings if length > self.prefixes.head else 0

    def whole_blocks(self, tokens: int) -> int:
        """Returns how many of so many leading tokens the cache can give back."""
        rules = self.target.rules
        return tokens - tokens % (rules.block or 1) if tokens >= rules.minimum else 0

    def change_from(self, earlier: "Prompt") -> Change | None:
        """Returns the first difference in what the earlier prompt cached, up to its last marker."""
        cached, keys = earlier.cached_length, self.prefixes.keys
        repeats = keys[cached - 1 : cached] == earlier.prefixes.keys[cached - 1 : cached]
        skips_history = self.lookback is not None and repeats
        change = self.outline.change_from(earlier.outline, skips_history=skips_history)
        if change is None and self.target.cache != earlier.target.cache:
            return Change(Section.SETTINGS, None, OTHER_CACHE)
        return change

    def out_of_reach(self, earlier: "Prompt") -> str | None:
        """Returns why it cannot read an earlier request's last entry, although it repeats it."""
        if self.reaches(earlier.cached_length):
            return None
        if earlier.cached_length > self.cached_length:
            return "its last marker stands before that of the earlier request"
        if self.target.rules.positions == "messages":
            return "no breakpoint looks back as far as the earlier request's last"
        return f"no marker stands within {self.lookback} blocks of the earlier request's last"


class Lookup(NamedTuple):
    """The entries, dead or alive, that a prompt could reach at one moment."""

    prompt: Prompt
    at: float
    matches: list[tuple[int, Entry]]
    """Each with the length that it could give."""

    @property
    def probed_by(self) -> str:
        """The session whose probes have renewed one of the entries, or else nothing."""
        return next((entry.probed_by for _, entry in self.matches if entry.probed_by), "")

    @property
    def longest(self) -> int:
        """The longest prefix that it could read, if nothing had expired."""
        return max((length for length, _ in self.matches), default=0)

    def has_live_entry(self, profile: CacheProfile) -> bool:
        return any(profile.expires(entry.real) >= self.at for _, entry in self.matches)

    def readable(self, prompt_tokens: int) -> list[tuple[int, Entry]]:
        """Returns the tokens that each entry could give, by a reply's count where there was one."""
        prompt, readable = self.prompt, []
        counted = {n: one.tokens for n, one in self.matches if n == one.length and one.tokens}
        for length, entry in self.matches:
            tokens = counted.get(length) or prompt.prefixes.tokens_at(length, prompt_tokens)
            readable.append((prompt.whole_blocks(min(tokens, prompt_tokens)), entry))
        return readable

    def with_probe(self, by: str) -> "Lookup":
        """Returns it as if a probe that was still in flight had renewed its longest entry."""
        longest, matches = self.longest, []
        for length, entry in self.matches:
            probed = replace(entry, at=self.at, shadow=entry.unprobed, probed_by=by)
            matches.append((length, probed if length == longest and not entry.probed_by else entry))
        return self._replace(matches=matches)

    def most_readable(self, prompt_tokens: int) -> int:
        return max((tokens for tokens, _ in self.readable(prompt_tokens)), default=0)

    def last_use(self) -> Entry | None:
        """Returns the entry that sets this prompt's clock: the latest that holds nearly all of it.

        One of another tier does not, since it is not this prompt's lifetime that it runs by.
        """
        prompt, tier = self.prompt, self.prompt.target.cache.tier
        least = _NEARLY_ALL * prompt.cached_size
        holding = (
            entry
            for length, entry in self.matches
            if length == prompt.cached_length
            or (entry.tier == tier and prompt.prefixes.size_at(length) >= least)
        )
        return max(holding, key=lambda entry: entry.at, default=None)

    def alive(self, profile: CacheProfile, prompt_tokens: int, at: float) -> int:
        """Returns the tokens that the prompt could read at that time, if nothing else were sent."""
        readable = self.readable(prompt_tokens)
        alive = [tokens for tokens, entry in readable if profile.expires(entry.real) > at]
        return max([warm_for_all(self.prompt, profile, prompt_tokens), *alive])

    def owed_to_others(self, last_use: float, profile: CacheProfile, prompt_tokens: int) -> int:
        """Returns the tokens that a call could read even if the entry used then had expired."""
        tier, readable = self.prompt.target.cache.tier, self.readable(prompt_tokens)
        others = [tokens for tokens, one in readable if one.at > last_use or one.tier != tier]
        return max([warm_for_all(self.prompt, profile, prompt_tokens), *others])


class ProviderCache:
    def __init__(self) -> None:
        self.entries = Entries()

    def look_up(self, prompt: Prompt, at: float) -> Lookup:
        found = self.entries.along(prompt.scope, prompt.prefixes.keys, partly=not prompt.lookback)
        matches = []
        for length, entry in found:
            if entry.settings != prompt.settings_at(entry.length):
                length = min(length, prompt.prefixes.head) if entry.path else 0
            if length and prompt.reaches(length):
                matches.append((length, entry))
        return Lookup(prompt, at, matches)

    def caught_up(self, lookup: Lookup) -> Lookup:
        """Returns the lookup with the uses that began before it, but have only ended since."""
        since = self.look_up(lookup.prompt, lookup.at).matches
        return lookup._replace(matches=lookup.matches + [m for m in since if m[1].at <= lookup.at])

    def own_part(self, lookup: Lookup) -> Lookup:
        """Returns the lookup less other processes' entries, so a rerun is judged the same."""
        recalled = self.entries.recalled
        return lookup._replace(matches=[m for m in lookup.matches if m[1].id not in recalled])

    def note_request(
        self,
        lookup: Lookup,
        profile: CacheProfile,
        read: int | None,
        cached: int = 0,
        sketch: Sketch | None = None,
        is_resumable: bool = False,
    ) -> tuple[list[Entry], list[int]]:
        """Moves both clocks for a real request. Returns the changed entries and the dropped ids.

        It `read` so many tokens, if its reply said so, and left so many `cached`, if known. A turn
        leaves its `sketch` on its last entry, and a side request moves that of the turn there.
        """
        if read and lookup.prompt.lookback and not lookup.has_live_entry(profile):
            lookup = self.caught_up(lookup)  # What it read keeps the tier that it was written with.
        at, real = lookup.at, self._used(lookup, profile, read)
        is_stray = read == 0 and lookup.has_live_entry(profile)  # So it would be without probes.
        shadow = real if is_stray or not lookup.probed_by else _used_without_probes(lookup, profile)
        earlier, changed = dict(_whole(lookup)), []
        if not sketch and earlier and max(earlier) > lookup.prompt.prefixes.head:
            turn = earlier[max(earlier)]
            if real.get(lookup.prompt.cached_length) == turn.tier:  # Or the turn's may outlive it.
                sketch, is_resumable = turn.sketch, turn.kept_s == _RESUMED_WITHIN_S
        for length in sorted({*real, *shadow}):
            old = earlier.get(length)
            if length in real:
                entry = self._entry(lookup, profile, length, real[length], cached, read)
            else:
                entry = earlier[length]
            unprobed = Use(shadow[length], at) if length in shadow else old and old.unprobed
            prober = "" if unprobed == entry.real else lookup.probed_by
            is_bet = old.is_bet if old else True
            entry = replace(entry, shadow=unprobed, probed_by=prober, is_bet=is_bet)
            if length == lookup.prompt.cached_length:
                kept_s = _RESUMED_WITHIN_S if is_resumable else entry.kept_s
                entry = replace(entry, sketch=sketch, kept_s=kept_s)
            elif old and not _is_same_sender(old.sketch, sketch):
                entry = _with_sketch_of(old, entry)
            changed.append(self.entries.add(entry))
        dropped = self._drop_contained(lookup, changed[-1])
        self.entries.trim(at)
        return changed, dropped

    def note_probe(
        self, lookup: Lookup, profile: CacheProfile, read: int, cached: int, by: str, is_bet: bool
    ) -> list[Entry]:
        """Moves only the real clock, for a probe. Returns the changed entries."""
        is_bet = is_bet or any(one.probed_by and one.is_bet for _, one in _whole(lookup))
        used = self._used(lookup, profile, read).items()
        entries = (self._entry(lookup, profile, *each, cached, read) for each in used)
        kept = (_with_sketch_of(self.entries.get(one.id), one) for one in entries)
        return [self.entries.add(replace(one, probed_by=by, is_bet=is_bet)) for one in kept]

    def note_compaction(self, entry: Entry | None) -> list[Entry]:
        """Marks the turn that ends with this entry as one that the next will not repeat."""
        if not (entry and entry.sketch):
            return []
        return [self.entries.add(replace(entry, sketch=replace(entry.sketch, compacted=True)))]

    def note_doubt(self, lookup: Lookup) -> None:
        """Marks the entries of a call that may or may not have reached the cache."""
        for _, entry in _whole(lookup):
            self.entries.add(replace(entry, is_sure=False))

    def recall(self, entries: Iterable[Entry], now: float) -> None:
        """Adds other processes' entries, but none dated before the system's clock was set back."""
        for entry in entries:
            if entry.at <= now + _CLOCKS_DIFFER_S:
                is_own = self.entries.get(entry.id) and entry.id not in self.entries.recalled
                self.entries.add(entry)
                if not is_own:
                    self.entries.recalled.add(entry.id)
        self.entries.trim(now)

    def _used(self, lookup: Lookup, profile: CacheProfile, read: int | None) -> dict[int, str]:
        """Returns the lengths whose real clocks a call restarts. Its read outranks our belief."""
        most = float("inf") if read is None else read * SIZING_ERROR + profile.target.rules.block
        alive = {
            length: entry.tier
            for length, entry in _whole(lookup)
            if (read and entry.tokens == read)
            or (read != 0 and entry.tokens <= most and profile.expires(entry.real) >= lookup.at)
        }
        return _restarted(lookup.prompt, alive, profile)

    @staticmethod
    def _entry(
        lookup: Lookup, profile: CacheProfile, length: int, tier: str, cached: int, read: int | None
    ) -> Entry:
        prompt, own = lookup.prompt, profile.at_tier(tier)
        kept_s = min(_LIFETIMES_KEPT * (own.stated_s or _USUAL_LIFETIME_S), _LONGEST_KEPT_S)
        return Entry(
            prompt.scope, prompt.settings_at(length), prompt.prefixes.keys[length - 1], length,
            tokens=cached if length == prompt.cached_length else 0,
            path=b"" if prompt.lookback else prompt.prefixes.keys.tobytes(),
            tier=tier, at=lookup.at, kept_s=kept_s,
            is_sure=read is not None, lifetime_s=own.lifetime_s,
        )  # fmt: skip

    def _drop_contained(self, lookup: Lookup, new: Entry) -> list[int]:
        """Where parts of an entry can be read, a conversation needs only its latest."""
        dropped = []
        for _, seen in _whole(lookup) if new.path else ():
            old = self.entries.get(seen.id)
            if old and old.length < new.length and old.tier == new.tier and old.at <= lookup.at:
                self.entries.remove(old.id)
                dropped.append(old.id)
        return dropped


def opening_reads(prompt: Prompt, profile: CacheProfile, prompt_tokens: int) -> list[int]:
    """Returns the tokens that strangers were seen to keep warm in such prompts, oldest first."""
    if not (seen := profile.known.openings.get(prompt.opening)):
        return [0]
    most = round(opening_tokens(prompt, prompt_tokens) * SIZING_ERROR)
    return [min(tokens, most) for tokens in seen]


def warm_for_all(prompt: Prompt, profile: CacheProfile, prompt_tokens: int) -> int:
    """Returns the tokens that strangers keep warm now. One stray miss does not disprove it."""
    return max(opening_reads(prompt, profile, prompt_tokens)[-_LATEST_READS:])


def opening_tokens(prompt: Prompt, prompt_tokens: int) -> int:
    """Returns all that strangers could share: tools, system prompt and first message."""
    return prompt.prefixes.tokens_at(prompt.prefixes.message_ends[0], prompt_tokens)


def _restarted(prompt: Prompt, alive: dict[int, str], profile: CacheProfile) -> dict[int, str]:
    """Returns the prefixes whose clocks a call restarts by the provider's rules, with their tiers.

    It renews the longest live entry and those at its own markers, and writes the missing ones. A
    live entry keeps its tier. A marker inside what was read is free, so it cannot outlast that.
    """
    if not alive or prompt.lookback is None:
        return prompt.ends
    read, rules = max(alive), profile.target.rules
    tiers = {read: alive[read]}
    for end, tier in prompt.ends.items():
        is_capped = end < read and rules.is_long(tier) and not rules.is_long(alive[read])
        tiers[end] = alive.get(end, alive[read] if is_capped else tier)
    return tiers


def _used_without_probes(lookup: Lookup, profile: CacheProfile) -> dict[int, str]:
    """Returns the lengths whose clocks a request restarts in the shadow cache."""
    uses = ((length, entry.unprobed) for length, entry in _whole(lookup))
    alive = {n: use.tier for n, use in uses if use and profile.expires(use) >= lookup.at}
    return _restarted(lookup.prompt, alive, profile)


def _is_same_sender(one: Sketch | None, other: Sketch | None) -> bool:
    return bool(one and other and one.clues.sender == other.clues.sender)


def _with_sketch_of(old: Entry | None, new: Entry) -> Entry:
    return replace(new, sketch=old.sketch, kept_s=old.kept_s) if old and old.sketch else new


def _whole(lookup: Lookup) -> list[tuple[int, Entry]]:
    return [(length, entry) for length, entry in lookup.matches if length == entry.length]
