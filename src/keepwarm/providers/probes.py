"""The cheapest probe that a provider accepts, or the reason why there is no safe one.

A probe changes the output cap and the transport fields, and nothing else. Thinking, tools and
the rest are part of the cache's key: a probe without them would keep a different entry warm.
"""

from dataclasses import dataclass

from keepwarm.providers.catalog import Rules
from keepwarm.wire.document import Document, Unreadable, as_object
from keepwarm.wire.request import Request

_TRANSPORT = ("stream", "stream_options")
_SMALLEST_RESPONSES_CAP = 16


@dataclass(frozen=True, slots=True)
class Recipe:
    values: dict[str, object]
    drop: tuple[str, ...]
    output_tokens: int
    """The most that the probe can be billed for its output."""

    def apply(self, document: Document) -> bytes:
        return document.splice(self.values, self.drop)


@dataclass(frozen=True, slots=True)
class NoProbe:
    why: str


def probe_for(request: Request, rules: Rules, maxoutput: int) -> Recipe | NoProbe:
    try:
        return _probe_for(request, rules, maxoutput)
    except Unreadable as error:  # Fields outside the prompt are first decoded here.
        return NoProbe(f"one of the request's options is {error}")


def _probe_for(request: Request, rules: Rules, maxoutput: int) -> Recipe | NoProbe:
    document, dialect = request.document, request.dialect
    if dialect.is_stateful(document):
        return NoProbe("a probe would add to a thread or conversation that the provider stores")
    if _has_thinking_budget(request):
        return NoProbe("a manual thinking budget leaves no room for a small output cap")
    if rules.markers == "required" and request.marker_ttl is None:
        return NoProbe("the request has no cache_control marker, so nothing is cached")
    if _turns_caching_off(request):
        return NoProbe("the request asks for explicit caching and sets no breakpoint")
    if rules.tier(request.option_ttl, request.marker_ttl) in rules.unrenewable_tiers:
        return NoProbe("a read does not renew this cache tier")
    recipe = _RECIPES[dialect.name](request, rules, maxoutput)
    if recipe.output_tokens and dialect.has_server_tools(document, request.tool_types):
        return NoProbe("the provider could run, and bill, a server tool")
    return recipe


def _chat(request: Request, rules: Rules, maxoutput: int) -> Recipe:
    caps = _lowered_caps(request, maxoutput) or {rules.chat_cap_field: maxoutput}
    choices = request.document.get("n")
    output_tokens = max(caps.values()) * (choices if type(choices) is int and choices > 1 else 1)
    if rules.chat_stores:
        return Recipe({**caps, "store": False}, _TRANSPORT, output_tokens)
    return Recipe({**caps}, (*_TRANSPORT, "store"), output_tokens)


def _messages(request: Request, rules: Rules, maxoutput: int) -> Recipe:
    cap = rules.messages_cap
    if cap is None:
        cap = _lowered_caps(request, maxoutput).get("max_tokens", maxoutput)
    elif _must_answer(request):
        cap = max(cap, 1)
    return Recipe({"max_tokens": cap}, _TRANSPORT, cap)


def _responses(request: Request, rules: Rules, maxoutput: int) -> Recipe:
    cap = max(_SMALLEST_RESPONSES_CAP, min(_lowered_caps(request, maxoutput).values(), default=0))
    # An absent `store` means true here. The cap stays on a prewarm, in case a gateway ignores it.
    values: dict[str, object] = {"max_output_tokens": cap, "store": False}
    if rules.prewarm:
        options = as_object(request.document.get("prompt_cache_options"))
        values["prompt_cache_options"] = {**options, "prewarm": True}
    return Recipe(values, (*_TRANSPORT, "background"), 0 if rules.prewarm else cap)


_RECIPES = {"chat": _chat, "messages": _messages, "responses": _responses}


def _lowered_caps(request: Request, maxoutput: int) -> dict[str, int]:
    used = {name: request.document.get(name) for name in request.dialect.cap_fields}
    return {
        name: cap if type(cap) is int and 0 < cap < maxoutput else maxoutput
        for name, cap in used.items()
        if cap is not None
    }


def _has_thinking_budget(request: Request) -> bool:
    thinking = as_object(request.document.get("thinking"))
    reasoning = as_object(request.document.get("reasoning"))
    return bool(thinking.get("budget_tokens") or reasoning.get("max_tokens"))


def _must_answer(request: Request) -> bool:
    """Anthropic refuses a cap of zero together with a forced tool or an output format."""
    forced = as_object(request.document.get("tool_choice")).get("type") in ("any", "tool")
    return forced or bool(as_object(request.document.get("output_config")).get("format"))


def _turns_caching_off(request: Request) -> bool:
    explicit = as_object(request.document.get("prompt_cache_options")).get("mode") == "explicit"
    return explicit and b'"prompt_cache_breakpoint"' not in request.document.body
