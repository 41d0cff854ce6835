"""One answered request: everything that a dialect needs to write the response."""

from dataclasses import dataclass

from keepwarm.simulator.answer import Answer
from keepwarm.simulator.cache import Visit
from keepwarm.simulator.prompt import Json
from keepwarm.simulator.rules import Rules


@dataclass(frozen=True)
class Turn:
    request: Json
    rules: Rules
    id: str
    created: int
    prompt_tokens: int
    visit: Visit
    answer: Answer

    @property
    def written(self) -> dict[str, int]:
        """The tokens written to each tier, as far as the provider tells."""
        told = self.rules.reports_writes and self.rules.cache_fields != "none"
        return {tier: tokens if told else 0 for tier, tokens in self.visit.written.items()}

    @property
    def written_tokens(self) -> int:
        return sum(self.written.values())
