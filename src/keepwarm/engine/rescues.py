"""What probes saved a real request: what it read, less what the shadow cache had for it."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from keepwarm.engine.cache import Lookup, ProviderCache, opening_reads
from keepwarm.engine.calls import Basis, Call
from keepwarm.engine.entries import Entry
from keepwarm.engine.profile import CacheProfile
from keepwarm.money import Money
from keepwarm.wire.prefixes import shared_length
from keepwarm.wire.usage import Usage

_FEW_STRAYS = 0.02


class Unsettled(NamedTuple):
    """A request that showed no usage. The next one that does will settle its credit."""

    lookup: Lookup
    answered: bool
    billed: bool
    """If it reached the model. An error is not billed, but a reply that was lost is."""


class Credit(NamedTuple):
    """For one span of a prompt's tokens."""

    amount: Money
    """Below zero where probes cost the request something."""
    tokens: int
    basis: Basis
    is_verified: bool
    entry: Entry

    def add_to(self, call: Call) -> None:
        if self.is_verified:
            call.saved += self.amount
        else:
            call.unverified += self.amount
        call.rescued_tokens += self.tokens
        call.basis = call.basis or self.basis
        call.probed_by = self.entry.probed_by


def credits_for(
    lookup: Lookup,
    usage: Usage,
    unsettled: Iterable[Unsettled],
    cache: ProviderCache,
    profile: CacheProfile,
) -> list[Credit]:
    """Returns the credits of a request, and of those before it that showed no usage."""
    usage = usage.passes[0] if usage.passes else usage  # Later passes read what it left.
    found = [one for each in unsettled for one in _settled(each, lookup, usage, cache, profile)]
    return found + _credits(_caught_up(lookup, cache), profile, usage.prompt, usage.cached or 0)


def estimated_credits(lookup: Lookup, cache: ProviderCache, profile: CacheProfile) -> list[Credit]:
    """Returns the credits of a side request that showed no usage, sized by a counted entry."""
    prefixes = lookup.prompt.prefixes
    counted = [(n, one.tokens) for n, one in lookup.matches if n == one.length and one.tokens]
    if not (lookup.probed_by and counted):
        return []
    length, tokens = max(counted)
    tokens = tokens * prefixes.size // prefixes.size_at(length)
    read = lookup.alive(profile, tokens, lookup.at)
    return _unseen(_caught_up(lookup, cache), profile, tokens, read)


def _unseen(lookup: Lookup, profile: CacheProfile, tokens: int, read: int) -> list[Credit]:
    """Credits a read that no reply has shown. It is unverified where reads miss for no reason."""
    found = [one._replace(basis=Basis.ESTIMATED) for one in _credits(lookup, profile, tokens, read)]
    is_steady = profile.belief.stray_given(0) < _FEW_STRAYS
    return found if is_steady else [one._replace(is_verified=False) for one in found]


def _caught_up(lookup: Lookup, cache: ProviderCache) -> Lookup:
    """A request that ended while this one ran has had the credit for what they share."""
    since = cache.look_up(lookup.prompt, lookup.at).matches if lookup.probed_by else []
    real = [(n, replace(one, probed_by="")) for n, one in since if one.shadow]
    return lookup._replace(matches=lookup.matches + real) if real else lookup


def _settled(
    unsettled: Unsettled, later: Lookup, usage: Usage, cache: ProviderCache, profile: CacheProfile
) -> list[Credit]:
    earlier, read = unsettled.lookup, usage.cached or 0
    tokens = usage.prompt * earlier.prompt.prefixes.size // later.prompt.prefixes.size
    if not unsettled.answered:
        if read <= later.most_readable(usage.prompt):
            return []  # Nothing shows that it reached the cache.
        cache.note_request(earlier, profile, None)
    if not (unsettled.billed and earlier.probed_by):
        return []
    # A miss soon after it shows that the entry was gone; a later one shows nothing.
    probed = max(length for length, entry in earlier.matches if entry.probed_by)
    goes_on = shared_length(earlier.prompt.prefixes.keys, later.prompt.prefixes.keys) >= probed
    is_telling = goes_on and later.at - earlier.at <= profile.lifetime_s
    alive = earlier.alive(profile, tokens, earlier.at)
    return _unseen(earlier, profile, tokens, min(read, alive) if is_telling else alive)


def _credits(lookup: Lookup, profile: CacheProfile, tokens: int, read: int) -> list[Credit]:
    """Returns a credit for each span, since a prompt's parts can differ in tier and last use."""
    prompt, at, _ = lookup
    if not profile.known.renews or not lookup.probed_by:
        return []
    readable = lookup.readable(tokens)
    tiers = [(prompt.prefixes.tokens_at(end, tokens), tier) for end, tier in prompt.ends.items()]
    strangers = opening_reads(prompt, profile, tokens)
    free = strangers[-1]  # As long as they are at it, they keep this much warm.
    edges = {*strangers, read, *(edge for edge, _ in (*readable, *tiers))}
    found = []
    for start, end in pairwise(sorted(edge for edge in edges if edge >= free)):
        entries = [entry for edge, entry in readable if edge >= end]
        probed = [entry for entry in entries if entry.probed_by and entry.at <= at]
        if not probed:
            break
        entry = max(probed, key=lambda one: profile.expires(one.real))
        share, basis = _owed_to(entry, entries, at, profile)
        if end > read:
            share = -1.0 if _was_forfeited(entries, at, profile) else 0.0
        elif end <= max(strangers):  # Nothing shows whether they kept it warm this time too.
            share, basis = share * sum(kept < end for kept in strangers) / len(strangers), None
        tier = next((tier for edge, tier in tiers if edge >= end), tiers[-1][1])
        if amount := round((end - start) * profile.premium(tokens, tier) * share):
            rescued = round((end - start) * max(0, share))
            found.append(Credit(amount, rescued, basis or Basis.VERIFIED, basis is not None, entry))
    return found


def _owed_to(
    probed: Entry, entries: list[Entry], at: float, profile: CacheProfile
) -> tuple[float, Basis | None]:
    """Returns the chance that a read was due to probes alone, and its basis if it has one."""
    gaps_s = {probed.tier: math.inf}
    for use in filter(None, (entry.unprobed for entry in entries)):
        gaps_s[use.tier] = min(gaps_s.get(use.tier, math.inf), max(0.0, at - use.at))
    gap_s, age_s, own = gaps_s.pop(probed.tier), at - probed.at, profile.at_tier(probed.tier)
    share = math.prod(profile.at_tier(t).belief.rescued_share(s, 0.0) for t, s in gaps_s.items())
    if not own.belief.known:
        return share if gap_s > age_s else 0.0, None
    basis = Basis.DOCUMENTED if own.rests_on_documents(gap_s) else Basis.VERIFIED
    return share * own.belief.rescued_share(gap_s, age_s), basis if own.can_verify(gap_s) else None


def _was_forfeited(entries: list[Entry], at: float, profile: CacheProfile) -> bool:
    """A probe that keeps a short-lived entry warm can stop it being written for longer."""
    unprobed = filter(None, (entry.unprobed for entry in entries))
    really_alive = any(profile.expires(entry.real) >= at for entry in entries)
    return not really_alive and any(profile.expires(use) >= at for use in unprobed)
