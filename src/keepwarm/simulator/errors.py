"""The requests that real providers refuse, and the shapes in which they say so."""

from itertools import pairwise

from keepwarm.simulator.prompt import Dialect, Json, RenderedPrompt
from keepwarm.simulator.rules import SimulatedRules

_MOST_MARKERS = 4
_SMALLEST_THINKING_BUDGET = 1024
_SMALLEST_OPENAI_RESPONSES_CAP = 16
_CAP_FIELDS = {
    "chat": ("max_completion_tokens", "max_tokens"),
    "messages": ("max_tokens",),
    "responses": ("max_output_tokens",),
}
# Status -> the error's type at Kimi or OpenAI, and at Anthropic.
_TYPES = {
    401: ("invalid_authentication_error", "authentication_error"),
    402: ("billing_error", "billing_error"),
    403: ("permission_denied_error", "permission_error"),
    404: ("resource_not_found_error", "not_found_error"),
    429: ("rate_limit_reached_error", "rate_limit_error"),
    500: ("server_error", "api_error"),
    503: ("server_unavailable", "api_error"),
    529: ("engine_overloaded_error", "overloaded_error"),
}


class ApiError(Exception):
    def __init__(self, message: str, status: int = 400, kind: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.kind = kind

    def body(self, dialect: Dialect | None) -> Json:
        usual = _TYPES[500] if self.status > 500 else ("invalid_request_error",) * 2
        kind = self.kind or _TYPES.get(self.status, usual)[dialect == "messages"]
        error = {"type": kind, "message": str(self)}
        return {"type": "error", "error": error} if dialect == "messages" else {"error": error}


def output_cap(body: Json, dialect: Dialect, rules: SimulatedRules) -> int | None:
    """The most tokens that the reply may have. Raises where the provider would refuse the cap."""
    if dialect == "responses" and (body.get("prompt_cache_options") or {}).get("prewarm"):
        if rules.prewarm == "refused":
            raise ApiError("Unknown parameter: 'prompt_cache_options.prewarm'.")
        if body.get("stream") or body.get("background"):
            raise ApiError("prewarm cannot be combined with stream or background")
        if rules.prewarm == "honoured":
            return 0
    name = next((name for name in _CAP_FIELDS[dialect] if body.get(name) is not None), None)
    if name is None:
        if dialect == "messages":
            raise ApiError("max_tokens: Field required")
        return None
    cap, smallest = body[name], rules.smallest_cap
    if dialect == "responses" and rules.vendor == "openai":
        smallest = max(smallest, _SMALLEST_OPENAI_RESPONSES_CAP)
    if type(cap) is not int or cap < smallest:
        raise ApiError(f"Invalid '{name}'. Expected a value >= {smallest}.")
    if cap == 0 and (conflict := _needs_output(body)):
        raise ApiError(f"max_tokens: 0 cannot be combined with {conflict}")
    budget = (body.get("thinking") or {}).get("budget_tokens")
    if budget and not rules.cap_below_budget and not _SMALLEST_THINKING_BUDGET <= budget < cap:
        raise ApiError("thinking.budget_tokens must be at least 1024 and less than max_tokens")
    return cap


def check_fields(body: Json, prompt: RenderedPrompt, rules: SimulatedRules) -> None:
    if body.get("stream_options") and not body.get("stream"):
        raise ApiError("stream_options is only allowed when stream is true")
    if "prompt_cache_retention" in body and not rules.accepts_retention:
        raise ApiError("Unsupported parameter: prompt_cache_retention")
    if "prompt_cache_breakpoint" in body and rules.vendor == "kimi":
        raise ApiError("Unsupported parameter: prompt_cache_breakpoint")
    if rules.matching != "markers":
        return
    tiers = [piece.marker for piece in prompt.pieces if piece.marker]
    if len(tiers) > _MOST_MARKERS:
        raise ApiError(f"At most {_MOST_MARKERS} blocks may have cache_control; found {len(tiers)}")
    if ("short", "long") in pairwise(tiers):
        raise ApiError("A ttl='1h' cache_control block must not come after a ttl='5m' one")


def _needs_output(body: Json) -> str | None:
    choice = body.get("tool_choice")
    conflicts = {
        "stream": body.get("stream"),
        "thinking.type: enabled": (body.get("thinking") or {}).get("type") == "enabled",
        "output_config.format": (body.get("output_config") or {}).get("format"),
        "a forced tool_choice": isinstance(choice, dict) and choice.get("type") in ("any", "tool"),
        "compaction": body.get("compaction") is not None,
    }
    return next((name for name, present in conflicts.items() if present), None)
