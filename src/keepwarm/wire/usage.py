"""What a reply says about its own bill, in one shape for every dialect."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from keepwarm.money import Money, from_usd
from keepwarm.text import printable
from keepwarm.wire.document import Json, Unreadable, as_object, as_text

_HALF = Fraction(1, 2)
TIER_MULTIPLES = {"fast": Fraction(2), "priority": Fraction(2), "flex": _HALF, "batch": _HALF}
"""The speeds and service tiers that keepwarm knows, with what each usually does to a price."""
_USUAL = ("standard", "standard_only", "default", "auto", "on_demand", "global", "not_available")
_UNEXPLAINED = "unexplained"
_MOST_TOKENS = 10**9
_MOST_USD = 10_000
_TICKS_PER_USD = 10**10
_MOST_FIELDS_NAMED = 5
_NOT_COUNTS = ("time", "timings", "latency", "duration", "_ms", "per_sec", "_at", "cost")


class Conditions(NamedTuple):
    """How a call was served, as far as that bears on its price. Empty means as usual."""

    model: str = ""
    at: float | None = None
    """Unix time."""
    speed: str = ""
    service_tier: str = ""
    region: str = ""
    host: str = ""
    """Whom a router passed it to."""

    @classmethod
    def named(cls, speed: object, service_tier: object, region: object = "") -> "Conditions":
        """Reads them from the words of a request, a reply or an agent's log."""
        words = (printable(as_text(word), 40) for word in (speed, service_tier, region))
        return cls("", None, *("" if word in _USUAL else word for word in words))

    @property
    def unknown_tier(self) -> str:
        """The speed or service tier at which a call could cost anything, or else nothing."""
        tiers = filter(None, (self.speed, self.service_tier))
        return next((tier for tier in tiers if tier not in TIER_MULTIPLES), "")


@dataclass(frozen=True, slots=True)
class Usage:
    """Two are equal if they count the same."""

    prompt: int
    """The whole prompt, with what was read from the cache and written to it."""
    cached: int | None
    """None where the reply has no cache field. Whether that means zero depends on the provider."""
    output: int = 0
    """With reasoning."""
    written: int = 0
    written_long: int = 0
    """The part of `written` that went to the long-lived tier."""
    reasoning: int | None = None
    passes: "tuple[Usage, ...]" = ()
    """Where one reply took several model calls, each of them. The counts above are their sums."""
    aside: str = ""
    """Of a pass that did not answer the conversation, what it did instead, such as compaction."""
    tool_uses: tuple[tuple[str, int], ...] = ()
    """How often the provider ran each of its own tools."""
    names_write_tiers: bool = field(default=False, compare=False)
    conditions: Conditions = field(default=Conditions(), compare=False)
    charged: Money | None = field(default=None, compare=False)
    """What the reply says it cost."""
    doubts: tuple[str, ...] = field(default=(), compare=False)
    """Why a price worked out from these counts is only an estimate."""

    def __post_init__(self) -> None:
        if (self.cached or 0) > self.prompt:
            raise Unreadable(
                f"more cached tokens ({self.cached}) than prompt tokens ({self.prompt})"
            )
        if (self.cached or 0) + self.written > self.prompt or self.written_long > self.written:
            raise Unreadable("the cache reads and writes add up to more than the prompt tokens")

    @classmethod
    def inclusive(
        cls, prompt: int, cached: int | None, output: int, written: int, total: int | None = None
    ) -> "Usage":
        """Builds a usage from a prompt count that should include reads and writes.

        Some gateways let the two overlap. Others leave them out, which a `total` gives away.
        """
        if total == prompt + (cached or 0) + written + output:
            return cls(total - output, cached, output, written)
        room = prompt - (cached or 0)
        if 0 <= room < written <= prompt:
            doubt = f"{written - room:,} tokens count as both read and written; priced as read"
            return cls(prompt, cached, output, room, doubts=(doubt,))
        return cls(prompt, cached, output, written)

    def summing(self, passes: "Sequence[Usage]") -> "Usage":
        reads = [each.cached for each in passes if each.cached is not None]
        return replace(
            self,
            prompt=sum(each.prompt for each in passes),
            cached=sum(reads) if reads else None,
            output=sum(each.output for each in passes),
            written=sum(each.written for each in passes),
            written_long=sum(each.written_long for each in passes),
            passes=tuple(passes),
        )

    def doubting(self, *doubts: str) -> "Usage":
        return replace(self, doubts=(*self.doubts, *doubts)) if doubts else self

    @property
    def last_pass(self) -> "Usage":
        """The pass that saw the conversation as it now stands, and so sizes its prefix."""
        if not self.sizes_prompt and self.cached:  # A later pass may have read what one wrote.
            return replace(self, cached=None)
        return next((each for each in reversed(self.passes) if not each.aside), self)

    @property
    def did_paid_work(self) -> bool:
        """Whether more was billed than one reading of the prompt and its answer."""
        return bool(self.tool_uses) or sum(p.aside != _UNEXPLAINED for p in self.passes) > 1

    @property
    def sizes_prompt(self) -> bool:
        """Whether its count is the prompt's alone. A server tool's results also count as input."""
        return bool(self.passes) or not self.tool_uses

    @property
    def compacted(self) -> bool:
        """Whether the provider summarised the history, as it would again on a replay."""
        return any(each.aside == "compaction" for each in self.passes)

    @property
    def uncached(self) -> int:
        return self.prompt - (self.cached or 0) - self.written


def count(fields: Json, *paths: str) -> int | None:
    """Returns the token count at the first of these dotted paths that has one."""
    for path in paths:
        value = _at(fields, path)
        if value is None:
            continue
        if type(value) not in (int, float) or not isinstance(value, int | float):
            raise Unreadable(f"{path} is not a number")
        if not 0 <= value <= _MOST_TOKENS or value != int(value):
            raise Unreadable(f"{path} is not a whole number from 0 to {_MOST_TOKENS:,}")
        return int(value)
    return None


def required_count(fields: Json, *paths: str) -> int:
    value = count(fields, *paths)
    if value is None:
        raise Unreadable(f"the usage has no {paths[0]}")
    return value


def with_all_output(usage: Usage, reasoning: int | None, total: int | None) -> Usage:
    """Some providers leave reasoning out of the output count. The total shows which do.

    Whatever else the total holds is taken for input that is no part of the prompt.
    """
    usage = replace(usage, reasoning=reasoning)
    counted = usage.prompt + usage.output
    surplus = total - counted if total else 0
    if total == counted:
        return usage
    if reasoning and (surplus == reasoning or reasoning > usage.output):
        usage, surplus = replace(usage, output=usage.output + reasoning), surplus - reasoning
    if not total or not surplus:
        return usage
    doubt = f"the total is {total:,} tokens, but its parts add up to {total - surplus:,}"
    if surplus < 0:
        return usage.doubting(doubt)
    usage = usage.summing([usage, Usage(surplus, None, aside=_UNEXPLAINED)])
    return usage.doubting(f"{doubt}; the rest is priced as input")


def tool_uses_in(fields: Json) -> tuple[tuple[str, int], ...]:
    uses = as_object(fields.get("server_tool_use") or fields.get("server_side_tool_usage_details"))
    if not any(uses.values()):  # xAI's older search says only this.
        uses = {"search_source": fields.get("num_sources_used")}
    return tuple(
        (printable(name.removesuffix("_requests").removesuffix("_calls"), 60), times)
        for name in uses
        if (times := count(uses, name))
    )


def charge_in(fields: Json) -> Money | None:
    """Returns what the reply says was charged. Over a user's own key that is only a fee."""
    if type(ticks := fields.get("cost_in_usd_ticks")) is int:  # xAI
        return _dollars(Decimal(ticks) / _TICKS_PER_USD)
    charged = _dollars(_at(fields, "cost.total_cost") or fields.get("cost"))
    if charged is None or not fields.get("is_byok"):
        return charged
    upstream = _dollars(_at(fields, "cost_details.upstream_inference_cost"))
    return None if upstream is None else charged + upstream


def unknown_counts(fields: Json, known: frozenset[str]) -> Iterator[str]:
    """Yields a doubt if anything is counted under a name outside `known`, as it may be billed."""
    names = [
        path
        for name, value in fields.items()
        if name not in known and not _is_no_count(name)
        for path, inner in _one_level_down(name, value)
        if path not in known and type(inner) in (int, float) and inner and not _is_no_count(path)
    ]
    if names:
        listed = printable(", ".join(names[:_MOST_FIELDS_NAMED]))
        yield f"the usage counts {listed}, which keepwarm has no rate for"


def _one_level_down(name: str, value: object) -> list[tuple[str, object]]:
    if isinstance(value, dict):
        return [(f"{name}.{inner}", each) for inner, each in value.items()]
    return [(name, value)]


def _is_no_count(name: str) -> bool:
    return any(word in name.lower() for word in _NOT_COUNTS)


def _dollars(value: object) -> Money | None:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return None
    return from_usd(Decimal(str(value))) if 0 <= value <= _MOST_USD else None


def _at(fields: Json, path: str) -> object:
    value: object = fields
    for name in path.split("."):
        value = as_object(value).get(name)
    return value
