"""What a policy would have cost and saved."""

from collections.abc import Sequence
from dataclasses import dataclass

from keepwarm.money import Money
from keepwarm.replay.provider import Entry


@dataclass(frozen=True, slots=True)
class Result:
    entries: Sequence[Entry]
    """One for each conversation, in the order given."""
    ledger_saved: Money = 0
    """What the engine credited itself. `saved` is the truth, which only a replay can know."""
    ledger_unverified: Money = 0
    cut_off: int = 0
    """The pauses in which the mode was still probing when the replay stopped counting."""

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
