"""Everything that is decided before the first call. Its hash is printed with the plan."""

import hashlib
import json
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import Meta

from keepwarm.lab import prefix
from keepwarm.money import Money
from keepwarm.providers.bills import RATES, Price
from keepwarm.providers.catalog import Rules
from keepwarm.wire.dialect import Recipe
from keepwarm.wire.document import Document

FORMAT = 4
"""Of the bundles that are written. Every earlier one is still read."""
MOST_CALLS = 400
SHORTEST_AGE_S, LONGEST_AGE_S = 0.01, 86_400.0
PREFIX_SLOT = "{prefix}"

DialectName: TypeAlias = Literal["chat", "messages", "responses"]
Age: TypeAlias = Annotated[float, Meta(ge=SHORTEST_AGE_S, le=LONGEST_AGE_S)]
Count: TypeAlias = Annotated[int, Meta(ge=1, le=MOST_CALLS)]


class Frozen(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field=None):
    """A part of the bundle's format."""


class ControlDesign(Frozen, frozen=True, tag_field="experiment", tag="control"):
    repeat: Count = 1


class LifetimeDesign(Frozen, frozen=True, tag_field="experiment", tag="lifetime"):
    min_age_s: Age = 60.0
    max_age_s: Age = 7200.0
    max_calls: Count = 100


class RenewalDesign(Frozen, frozen=True, tag_field="experiment", tag="renewal"):
    lifetime_s: Age
    pairs: Count = 8


class RequestEdit(Frozen, frozen=True):
    """What one call, such as keepwarm's own probe, changes in the request."""

    sets: dict[str, Any]
    drops: tuple[str, ...]

    @property
    def output_cap(self) -> int:
        caps = (cap for name, cap in self.sets.items() if name.startswith("max_"))
        return max((cap for cap in caps if isinstance(cap, int)), default=0)


class SmokeDesign(Frozen, frozen=True, tag_field="experiment", tag="smoke", omit_defaults=True):
    edits: dict[str, RequestEdit] = {}
    """By role, the further calls that this route's rules call for."""
    turn_reaches: bool | None = None
    """Whether keepwarm expects the long turn to read the first request's entry."""
    no_probe: str = ""
    """Why keepwarm sends none here. Only the cache itself is then checked."""


Design: TypeAlias = ControlDesign | LifetimeDesign | RenewalDesign | SmokeDesign


class LabStep(Frozen, frozen=True):
    """One call to make. Steps of the same sample have the same salt."""

    sample: str
    role: str
    marker: str = prefix.FIXED


class PriceSnapshot(Frozen, frozen=True):
    model: str
    source: str
    taken: str
    usd_per_million_tokens: dict[str, Decimal]

    @classmethod
    def of(cls, price: Price, model: str, taken: str) -> "PriceSnapshot":
        rates = {name: Decimal(getattr(price, name)) / 10**6 for name in RATES}
        return cls(model, price.source, taken, rates)

    @property
    def price(self) -> Price:
        return Price.from_usd(self.usd_per_million_tokens, self.source)


class Reading(Frozen, frozen=True):
    """How usage is read. It is frozen here because keepwarm's provider data can change."""

    block_tokens: int
    absent_means_zero: bool

    @property
    def rules(self) -> Rules:
        return Rules(block=self.block_tokens, absent_means_zero=self.absent_means_zero)


class Protocol(Frozen, frozen=True):
    format: int
    keepwarm: str
    frozen_at: str
    design: Design
    simulated: bool
    url: str
    provider: str
    subscription: bool
    dialect: DialectName
    model: str
    salt: str
    prefix_tokens: int
    template_sha256: str
    request: dict[str, Any]
    """The body of every call but a probe, with a slot for the prefix."""
    probe: RequestEdit | None
    output_cap: int
    prompt_cache_key: str | None
    expected_answer: str
    pause_s: float
    attempts_per_call: Literal[1]
    reading: Reading
    price: PriceSnapshot | None
    budget_usd: Decimal | None

    @property
    def experiment(self) -> str:
        return str(self.design.__struct_config__.tag)

    @property
    def place(self) -> str:
        return "the embedded simulator" if self.simulated else self.url

    @property
    def sha256(self) -> str:
        return sha256(pretty(self))

    def prefix_for(self, step: LabStep, template: str) -> str:
        salt = sha256(f"{self.salt} {step.sample}".encode())[:16]
        return prefix.filled(template, salt, step.marker)

    @property
    def _further_edits(self) -> dict[str, RequestEdit]:
        return self.design.edits if isinstance(self.design, SmokeDesign) else {}

    def edit_for(self, role: str) -> RequestEdit | None:
        return self.probe if role == "probe" else self._further_edits.get(role)

    def body_for(self, step: LabStep, template: str) -> bytes:
        request = json.dumps(self.request).encode()
        if edit := self.edit_for(step.role):
            request = Recipe(edit.sets, edit.drops, edit.output_cap).apply(Document(request))
        # The prefix comes last among the fields that hold text of the user's choosing.
        before, _, after = request.rpartition(json.dumps(PREFIX_SLOT).encode())
        return before + json.dumps(self.prefix_for(step, template)).encode() + after

    def highest_call_cost(self, prompt_tokens: int = 0) -> Money | None:
        """That of a miss which uses its whole cap. A tokenizer may count more than was planned."""
        if self.price is None:
            return None
        price = self.price.price
        tokens = max(prompt_tokens + 16, self.prefix_tokens * 3 // 2)
        cap = max([self.output_cap, *(edit.output_cap for edit in self._further_edits.values())])
        return tokens * max(price.input, price.write, price.read) + cap * price.output


def pretty(value: object) -> bytes:
    """JSON as it stands in a bundle."""
    return json.dumps(msgspec.to_builtins(value), indent=2).encode() + b"\n"


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
