"""How a rescue is credited, and what a probe can still save.

One rule serves both. A probe is worth only the tokens that would otherwise expire, and a rescue is
the tokens that a real request read, less those that the shadow cache would have given it.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from keepwarm.engine.calls import Basis, Call
from keepwarm.engine.conversations import IdlePeriod, Placement, Unsettled
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.protocol import Command, Share, Target
from keepwarm.engine.shadow import Arrival, CacheView, Match, ShadowCache, ShadowEntry
from keepwarm.learning.lessons import Lesson, WarmOpening
from keepwarm.money import Money
from keepwarm.wire.prefixes import shared_length
from keepwarm.wire.usage import Usage

_SIZING_ERROR = 1.25
"""A prefix's tokens are guessed from its bytes."""


class Credit(NamedTuple):
    saved: Money = 0
    unverified: Money = 0
    tokens: int = 0
    basis: Basis = Basis.VERIFIED
    probed_by: str = ""

    def add_to(self, call: Call) -> None:
        if self.saved or self.unverified:
            call.saved += self.saved
            call.unverified += self.unverified
            call.rescued_tokens += self.tokens
            call.basis, call.probed_by = call.basis or self.basis, self.probed_by


class Accounting:
    def __init__(self, profile: Callable[[Target], CacheProfile]) -> None:
        self.shadow = ShadowCache()
        self._profile = profile

    def arrival(self, view: CacheView, at: float) -> Arrival:
        return Arrival(view, at, self.shadow.matches(view))

    def credit(
        self, call: Call, arrival: Arrival, placement: Placement, profile: CacheProfile
    ) -> list[Lesson]:
        """Give a real request what probes saved it. Returns what it shows of other people's use."""
        usage, period, before = call.usage, placement.period, placement.predecessor
        unsettled: list[Unsettled] = []
        if before:
            unsettled, before.unsettled = before.unsettled, []
        if usage is None or usage.cached is None:
            if period:
                period.leave_unsettled(*unsettled, Unsettled(arrival, answered=True, billed=True))
            return []
        first = usage.passes[0] if usage.passes else usage  # Later passes read what it left.
        for earlier in unsettled:
            self._settle(earlier, arrival, first, profile).add_to(call)
        if arrival.is_probed:
            # A request that ended while this one ran has had the credit for what they share.
            real = [m for m in self.shadow.matches(arrival.view) if not m.entry.probed_by]
            arrival = arrival._replace(matches=arrival.matches + real)
        self._rescue(arrival, profile, first.prompt, first.cached or 0).add_to(call)
        return self._opening_lesson(arrival, profile, first)

    def _settle(
        self, unsettled: Unsettled, later: Arrival, usage: Usage, profile: CacheProfile
    ) -> Credit:
        """The credit of a request that showed no usage, judged by what the next one read."""
        earlier, read = unsettled.arrival, usage.cached or 0
        prompt = usage.prompt * earlier.view.prefixes.sizes[-1] // later.view.prefixes.sizes[-1]
        if not unsettled.answered:
            if read <= _most_readable(later, usage.prompt):
                return Credit()  # Nothing shows that it reached the cache.
            self.note_request(earlier, profile, 0)
        if not (unsettled.billed and earlier.is_probed):
            return Credit()
        # A miss soon after it shows that the entry was gone; a later one shows nothing.
        if later.at - earlier.at > profile.lifetime_s or not _goes_on_from(earlier, later):
            read = prompt
        credit = self._rescue(earlier, profile, prompt, min(read, prompt))
        return credit._replace(basis=Basis.ESTIMATED)

    def _rescue(self, arrival: Arrival, profile: CacheProfile, prompt: int, read: int) -> Credit:
        """Stretch by stretch, since a prompt's parts can differ in tier and in their last use."""
        view, at, _ = arrival
        if not profile.known.renews or not arrival.is_probed:
            return Credit()
        given = arrival.readable(prompt)
        tiers = [(view.prefixes.tokens_at(end, prompt), tier) for end, tier in view.ends.items()]
        warm_anyway = self._warm_anyway(view, profile, prompt)
        edges = {warm_anyway, read, *(tokens for tokens, _ in (*given, *tiers))}
        credit = Credit()
        for start, end in pairwise(sorted(edge for edge in edges if warm_anyway <= edge <= read)):
            entries = [entry for tokens, entry in given if tokens >= end]
            probes = [entry for entry in entries if entry.probed_by and entry.at <= at]
            if not probes:
                break
            probe = max(probes, key=lambda entry: self._expiry(entry, profile))
            share, basis = self._share(probe, entries, at, profile)
            tier = next((tier for tokens, tier in tiers if tokens >= end), tiers[-1][1])
            worth = round((end - start) * profile.premium(prompt, tier) * share)
            if worth:
                credit = Credit(
                    credit.saved + worth * (basis is not None),
                    credit.unverified + worth * (basis is None),
                    credit.tokens + round((end - start) * share),
                    basis or credit.basis,
                    probe.probed_by,
                )
        return credit

    def at_risk(self, period: IdlePeriod, profile: CacheProfile) -> int:
        """The tokens of an idle conversation that expire with its entry, and no later."""
        if not period.cacheable:
            return 0
        own_s = profile.lifetime_s
        after = period.last_use + own_s + profile.margin_s(own_s)
        view, safe = period.view, self._warm_anyway(period.view, profile, period.tokens)
        for tokens, entry in self.arrival(view, after).readable(period.tokens):
            if self._expiry(entry, profile) > after:
                safe = max(safe, tokens)
        return max(0, period.cacheable - safe)

    def read_anyway(
        self, arrival: Arrival, last_use: float, profile: CacheProfile, prompt: int
    ) -> int:
        """The tokens that a request could owe to something else than the entry used then."""
        tier = profile.target.cache.tier
        others = [n for n, one in arrival.readable(prompt) if one.at > last_use or one.tier != tier]
        return max([self._warm_anyway(arrival.view, profile, prompt), *others])

    def _opening_lesson(
        self, arrival: Arrival, profile: CacheProfile, usage: Usage
    ) -> list[Lesson]:
        """What a request reads with none of the user's entries alive, other people keep warm."""
        view, at, matches = arrival
        read, rules = usage.cached or 0, profile.target.rules
        if any(self._expiry(match.entry, profile) >= at for match in matches):
            return []
        expired = _most_readable(arrival, usage.prompt)
        is_own = read > _opening_tokens(view, usage.prompt) * _SIZING_ERROR + rules.block
        if is_own or rules.is_hit(read, expired or usage.prompt):
            return []  # That speaks of a longer lifetime, or of a time before keepwarm ran.
        opening = view.prefixes.keys[0]
        worth_noting = read or profile.known.warm_tokens(opening)
        return [WarmOpening(profile.target.cache, opening, read)] if worth_noting else []

    def note_request(self, arrival: Arrival, profile: CacheProfile, tokens: int) -> list[Command]:
        view, at, matches = arrival
        alive = self._alive(arrival, profile)
        real = [match for match in alive if not match.entry.probed_by]
        used = _keeping_tiers(view, real)
        added = self.shadow.use(used, at, tokens, profile.stated_s)
        dropped = self.shadow.drop_contained(matches, added[-1]) if added else []
        if view.lookback is not None:
            added += self._renew_found(used, alive, at)
        return [Share(added, dropped)] if added else []

    def note_probe(self, period: IdlePeriod, profile: CacheProfile, call: Call) -> list[Command]:
        at = call.started
        alive = self._alive(self.arrival(period.view, at), profile)
        used = _keeping_tiers(period.view, alive)
        added = self.shadow.use(used, at, period.cacheable, profile.stated_s, call.session)
        return [Share(added, [])] if added else []

    def _alive(self, arrival: Arrival, profile: CacheProfile) -> list[Match]:
        return [one for one in arrival.matches if self._expiry(one.entry, profile) >= arrival.at]

    def _renew_found(self, used: CacheView, alive: list[Match], at: float) -> list[ShadowEntry]:
        """A read renews what it found: between its markers, or at one but of another tier."""
        renewed = []
        for probed in (False, True):
            found = [match for match in alive if bool(match.entry.probed_by) == probed]
            longest = max((length for length, _ in found), default=0)
            for length, entry in found:
                if used.ends.get(length) != entry.tier and length in (longest, *used.ends):
                    renewed += self.shadow.renew(entry, at)
        return renewed

    def _share(
        self, probe: ShadowEntry, entries: list[ShadowEntry], at: float, profile: CacheProfile
    ) -> tuple[float, Basis | None]:
        """The chance that a read was due to this probe alone. No basis means unverified."""
        gaps_s = {probe.tier: math.inf}
        for entry in entries:
            if not entry.probed_by:
                gaps_s[entry.tier] = min(gaps_s.get(entry.tier, math.inf), max(0.0, at - entry.at))
        gap_s, age_s, own = (
            gaps_s.pop(probe.tier),
            at - probe.at,
            self._at_tier(probe.tier, profile),
        )
        share = 1.0
        for tier, other_gap_s in gaps_s.items():
            other = self._at_tier(tier, profile)
            share *= other.belief.rescued_share(other_gap_s, 0.0)
        if not own.belief.known:
            return share * (gap_s > age_s), None
        basis = Basis.DOCUMENTED if own.rests_on_documents(gap_s) else Basis.VERIFIED
        return share * own.belief.rescued_share(gap_s, age_s), basis

    def _expiry(self, entry: ShadowEntry, profile: CacheProfile) -> float:
        return entry.at + self._at_tier(entry.tier, profile).lifetime_s

    def _at_tier(self, tier: str, profile: CacheProfile) -> CacheProfile:
        """A stated lifetime is that of the last marker's tier, and so not of a longer one."""
        target = profile.target
        if tier == target.cache.tier:
            return profile
        lifetimes = target.rules.lifetimes
        is_longer = lifetimes.get(tier, 0) > lifetimes.get(target.cache.tier, 0)
        route = "" if is_longer or target.rules.is_long(target.cache.tier) else target.route
        return self._profile(replace(target, route=route, cache=target.cache._replace(tier=tier)))

    @staticmethod
    def _warm_anyway(view: CacheView, profile: CacheProfile, prompt: int) -> int:
        seen = profile.known.warm_tokens(view.prefixes.keys[0])
        return seen and min(seen, round(_opening_tokens(view, prompt) * _SIZING_ERROR))


def _keeping_tiers(view: CacheView, alive: list[Match]) -> CacheView:
    """An entry's tier is set when it is written. A marker on what is only read cannot change it."""
    tiers = {length: entry.tier for length, entry in alive if length == entry.length}
    if not tiers or view.lookback is None:
        return view
    read = max(tiers)
    short = tiers[read] == view.ends[max(view.ends)]
    kept = {end: tiers.get(end, tiers[read] if short else tier) for end, tier in view.ends.items()}
    return replace(view, ends={e: kept[e] if e <= read else t for e, t in view.ends.items()})


def _most_readable(arrival: Arrival, prompt: int) -> int:
    return max((tokens for tokens, _ in arrival.readable(prompt)), default=0)


def _goes_on_from(earlier: Arrival, later: Arrival) -> bool:
    probed = max(match.length for match in earlier.matches if match.entry.probed_by)
    return shared_length(earlier.view.prefixes.keys, later.view.prefixes.keys) >= probed


def _opening_tokens(view: CacheView, prompt: int) -> int:
    """All that strangers could share: the tools, the system prompt and the first message."""
    return view.prefixes.tokens_at(view.prefixes.message_ends[0], prompt)
