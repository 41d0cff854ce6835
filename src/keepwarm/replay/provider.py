"""The provider in a replay: one entry for each conversation, and the bill for their uses."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

from keepwarm.money import Money
from keepwarm.providers.bills import Price
from keepwarm.replay.trace import Recording, TraceRow

PROBE_TRAVEL_S = 5.0
"""A probe must leave at least this long before its entry expires."""
_ROUNDING_S = 1e-5  # So that a gap of exactly one lifetime hits on any clock.


@dataclass(frozen=True, slots=True)
class Cache:
    """One model's cache as it truly is. The engine learns about each `model` separately."""

    model: str
    price: Price
    lifetime_s: float
    stated_s: float | None = None
    """The lifetime that the engine is told, if any."""
    stray_share: float = 0.0
    """The share of uses that miss although the entry is alive."""


class TrueEntry:
    """One conversation's cache entry, and its input bill with and without the probes."""

    def __init__(self, recording: Recording, cache: Cache, probe_output_tokens: int = 16) -> None:
        self.recording, self.cache = recording, cache
        self.saved = self.spent = self.probed_tokens = self.rescued_tokens = 0
        self.probe_times_s: list[float] = []
        self._output_tokens, self._tokens, self._used_s = probe_output_tokens, 0, -math.inf
        self._draws: dict[str, random.Random] = {}

        self.unprobed_bill = self.expiry = 0
        self.reads: list[tuple[int, int]] = []
        """The tokens that each request reads with no probes, and if its entry is alive."""
        requested_s = -math.inf
        for start_s, _, tokens, reusable, _, _, logged in recording.rows:
            cold, warm = logged or (0, reusable * self._lucky("request"))
            read = warm if self.alive(start_s - requested_s) else cold
            price = cache.price.at(tokens)
            self.unprobed_bill += read * price.read + (tokens - read) * price.write
            if self.reads and read < reusable:
                self.expiry += (reusable - read) * (price.write - price.read)
            self.reads.append((read, warm))
            requested_s = start_s
        self._to_come = iter(self.reads)

    def request(self, row: TraceRow, reads: tuple[int, int] | None = None) -> int:
        """Credits what probes saved a request, and returns the tokens that it read.

        A caller that skips rows must give each one's `reads`.
        """
        unprobed, warm = reads or next(self._to_come)
        read = warm if self.alive(row.t_start_s - self._used_s) else unprobed
        if rescued := read - unprobed:
            price = self.cache.price.at(row.prompt_tokens)
            self.saved += rescued * (price.write - price.read)
            self.rescued_tokens += rescued
        self._tokens, self._used_s = row.prompt_tokens, row.t_start_s
        return read

    def probe(self, t_s: float, travel_s: float = PROBE_TRAVEL_S) -> bool:
        """Bill a probe. Returns whether it hit; if not, it has written the entry anew."""
        hit = self._lucky("probe") and self.alive(t_s - self._used_s + travel_s)
        self.spent += self.probe_price(hit)
        self.probed_tokens += self._tokens
        self.probe_times_s.append(t_s)
        self._used_s = t_s
        return hit

    def probe_price(self, hit: bool = True) -> Money:
        price = self.cache.price.at(self._tokens)
        rate = price.read if hit else price.write
        return self._tokens * rate + self._output_tokens * price.output

    def alive(self, age_s: float) -> bool:
        return age_s <= self.cache.lifetime_s + _ROUNDING_S

    def _lucky(self, use: str) -> bool:
        """Requests draw apart from probes, so the same ones miss whatever the policy."""
        if not self.cache.stray_share:
            return True
        if use not in self._draws:
            self._draws[use] = random.Random(f"{use} {self.recording.session}")
        return self._draws[use].random() >= self.cache.stray_share


@dataclass(slots=True)
class Result:
    entries: Sequence[TrueEntry]
    """One for each conversation, in the order given."""
    ledger_saved: Money = 0
    """What the engine credited itself. `saved` is the truth, which only a replay can know."""
    ledger_unverified: Money = 0
    cut_off: int = 0
    """The idle periods in which the mode was still probing when the replay stopped counting."""

    @property
    def unprobed_bill(self) -> Money:
        """The input bill with no probes. Real requests' output is the same either way."""
        return sum(entry.unprobed_bill for entry in self.entries)

    @property
    def expiry(self) -> Money:
        """The part of `unprobed_bill` that a cache which never missed would not have charged."""
        return sum(entry.expiry for entry in self.entries)

    @property
    def probes(self) -> int:
        return sum(len(entry.probe_times_s) for entry in self.entries)

    @property
    def spent(self) -> Money:
        return sum(entry.spent for entry in self.entries)

    @property
    def saved(self) -> Money:
        return sum(entry.saved for entry in self.entries)

    @property
    def net(self) -> Money:
        return self.saved - self.spent

    @property
    def bill(self) -> Money:
        return self.unprobed_bill - self.net

    @property
    def ledger_net(self) -> Money:
        return self.ledger_saved - self.spent

    @property
    def net_share(self) -> float:
        return self.net / self.unprobed_bill if self.unprobed_bill else 0.0

    @property
    def worse_off_share(self) -> float:
        worse_off = sum(entry.spent > entry.saved for entry in self.entries)
        return worse_off / len(self.entries) if self.entries else 0.0
