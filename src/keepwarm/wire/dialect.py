"""What a wire format must be able to say. Each format has a module of its own.

A probe changes the output cap and the transport fields, and nothing else. Thinking, tools and
the rest are part of the cache's key: a probe without them would keep a different entry warm.
"""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from keepwarm.text import printable
from keepwarm.wire.document import Document, Json, as_object, as_objects, as_text
from keepwarm.wire.usage import Conditions, Usage, charge_in, tool_uses_in, unknown_counts

TRANSPORT = ("stream", "stream_options")
_KNOWN_EVERYWHERE = frozenset({"server_tool_use", "total_tokens", "cache_discount"})
_LATEST_TIME = 10**10
_EVICTS = re.compile(rb'"evict_on_complete"\s*:\s*true')


class ProbeSupport(NamedTuple):
    """What a provider is documented to accept in a probe."""

    chat_cap_field: str
    chat_stores: bool
    roomy_chat_cap: int
    messages_cap: int | None
    prewarm: bool
    silent_read_renews: bool


@dataclass(frozen=True, slots=True)
class Recipe:
    """The edit that turns a request into its probe."""

    values: dict[str, object]
    drop: tuple[str, ...]
    output_tokens: int
    """The most that the probe can be billed for its output."""
    fallback: "Recipe | None" = None
    """A plainer probe, for a host that refuses this one."""

    def apply(self, document: Document) -> bytes:
        return document.splice(self.values, self.drop)


@dataclass(frozen=True, slots=True)
class NoProbe:
    why: str


@dataclass(slots=True)
class ReplyFacts:
    """What the events of one reply have said so far."""

    usage: Json = field(default_factory=dict)
    nulls: set[str] = field(default_factory=set)
    """The usage fields that were given as null."""
    id: str = ""
    model: str = ""
    host: str = ""
    finish_reason: str = ""
    wants_tool: bool = False
    has_compaction: bool = False
    error: Json | None = None
    created: float | None = None
    service_tier: str = ""

    def take_heading(self, whole: Json) -> None:
        """Takes what a reply says of itself. A first event may name a tier that it only asks."""
        self.id = self.id or as_text(whole.get("id"))
        self.model = self.model or as_text(whole.get("model") or whole.get("modelVersion"))
        self.host = self.host or printable(as_text(whole.get("provider")), 40)
        self.service_tier = as_text(whole.get("service_tier")) or self.service_tier
        created = whole.get("created") or whole.get("created_at")
        if self.created is None and isinstance(created, int | float):
            in_seconds_or_ms = (created, created // 1000)
            self.created = next((at for at in in_seconds_or_ms if 0 < at < _LATEST_TIME), None)

    def merge_usage(self, fields: object) -> None:
        """Takes counts, which streams revise. The last one present wins, zero included."""
        if fields:
            self.usage.update({k: v for k, v in as_object(fields).items() if v is not None})
            self.nulls.update(k for k, v in as_object(fields).items() if v is None)


class Dialect(ABC):
    name: str
    endpoint: str
    """The end of the path that selects this dialect."""
    history_field: str
    system_field: str | None
    """Where the system prompt stands, if it is not among the first messages."""
    system_roles: tuple[str, ...] = ("system", "developer")
    cap_fields: tuple[str, ...]
    usage_fields: frozenset[str]
    """The dotted paths in a usage object that are priced, or known to need no price."""

    @abstractmethod
    def take_facts(self, message: Json, facts: ReplyFacts) -> None:
        """Take the facts from one stream event, or from a whole unstreamed reply."""

    @abstractmethod
    def usage(self, fields: Json) -> Usage:
        """Read a usage object. Raises `Unreadable` if its counts are missing or impossible."""

    @abstractmethod
    def answer_in(self, message: Json) -> str:
        """Returns the visible text in one event or whole reply. Reasoning is not visible."""

    @abstractmethod
    def is_stateful(self, request: Document) -> bool:
        """Whether the request builds on, or adds to, a conversation that the provider stores."""

    @abstractmethod
    def has_server_tools(self, request: Document, tool_types: frozenset[str]) -> bool:
        """Whether the provider itself could run, and bill, a tool while it answers."""

    @abstractmethod
    def recipe(self, request: Document, support: ProbeSupport, maxoutput: int) -> Recipe:
        """Returns the cheapest probe that generates a token, whether or not it is safe to send."""

    def silent_recipe(
        self, request: Document, support: ProbeSupport, plain: Recipe
    ) -> Recipe | None:
        """Returns the `plain` probe made to generate nothing, if the provider has a way."""
        return None

    def billed_usage(self, facts: ReplyFacts, now: float | None = None) -> Usage:
        """Returns the counts of a whole reply, with all else that it says about its price."""
        fields = facts.usage
        tier = as_text(fields.get("service_tier")) or facts.service_tier
        named = Conditions.named(fields.get("speed"), tier, fields.get("inference_geo"))
        usage = replace(
            self.usage(fields),
            tool_uses=tool_uses_in(fields),
            conditions=named._replace(
                model=printable(facts.model), at=facts.created or now, host=facts.host
            ),
            charged=charge_in(fields),
        )
        return usage.doubting(*unknown_counts(fields, self.usage_fields | _KNOWN_EVERYWHERE))

    def probe(
        self, request: Document, tool_types: frozenset[str], support: ProbeSupport, maxoutput: int
    ) -> Recipe | NoProbe:
        """Returns the cheapest probe, or the reason why there is no safe one.

        It generates a token, unless a read without one is known to renew, or nothing else is safe.
        """
        if self.is_stateful(request):
            return NoProbe("a probe would add to a thread or conversation that the provider stores")
        if _has_thinking_budget(request):
            return NoProbe("a manual thinking budget leaves no room for a small output cap")
        if _turns_caching_off(request):
            return NoProbe("the request asks for explicit caching and sets no breakpoint")
        if hazard := _replay_hazard(request):
            return NoProbe(hazard)
        plain = self.recipe(request, support, maxoutput)
        silent = self.silent_recipe(request, support, plain)
        if self.has_server_tools(request, tool_types):
            return silent or NoProbe("the provider could run, and bill, a server tool")
        return replace(silent, fallback=plain) if silent and support.silent_read_renews else plain

    def lowered_caps(self, request: Document, maxoutput: int) -> dict[str, int]:
        """Returns each cap field that the client used, at no more than `maxoutput`."""
        used = {name: request.get(name) for name in self.cap_fields}
        return {
            name: cap if type(cap) is int and 0 < cap < maxoutput else maxoutput
            for name, cap in used.items()
            if cap is not None
        }

    def error(self, message: str) -> Json:
        """Returns an error body that this dialect's clients can show."""
        return {"error": {"message": message, "type": "api_error", "param": None, "code": None}}


def _replay_hazard(request: Document) -> str:
    """What a replay would do, besides reading the prompt, whatever its output cap."""
    if request.get("fallback_credit_token"):
        return "the request redeems a fallback credit, which a replay must not present again"
    if as_object(request.get("billing_policy")).get("bill_to") not in (None, "self"):
        return "the request is billed to someone else, who has not agreed to probes"
    plugins = [p for p in as_objects(request.get("plugins")) if p.get("enabled") is not False]
    if plugins or ":online" in as_text(request.get("model")):
        return "the gateway would run, and bill, a plugin such as web search"
    if _EVICTS.search(request.body):
        return "the request asks for its cache entry to be dropped when it ends"
    if tier := Conditions.named(request.get("speed"), request.get("service_tier")).unknown_tier:
        return f"the request asks for the tier '{tier}', whose price is unknown"
    if request.get("prediction"):
        return "a predicted output is billed even where the output cap cuts it off"
    return ""


def _has_thinking_budget(request: Document) -> bool:
    thinking, reasoning = as_object(request.get("thinking")), as_object(request.get("reasoning"))
    return bool(thinking.get("budget_tokens") or reasoning.get("max_tokens"))


def _turns_caching_off(request: Document) -> bool:
    explicit = as_object(request.get("prompt_cache_options")).get("mode") == "explicit"
    return explicit and b'"prompt_cache_breakpoint"' not in request.body
