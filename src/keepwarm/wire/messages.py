"""Messages: Anthropic's format, which Kimi and others also serve."""

from keepwarm.wire.dialect import TRANSPORT, Dialect, ProbeSupport, Recipe, ReplyFacts
from keepwarm.wire.document import Document, Json, as_object, as_objects, as_text
from keepwarm.wire.usage import Usage, count, required_count

_CLIENT_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "memory_")


class Messages(Dialect):
    name = "messages"
    endpoint = "/messages"
    history_field = "messages"
    system_field = "system"
    system_roles = ()
    cap_fields = ("max_tokens",)

    def take_facts(self, message: Json, facts: ReplyFacts) -> None:
        whole = as_object(message.get("message")) or message
        facts.id = facts.id or as_text(whole.get("id"))
        facts.model = facts.model or as_text(whole.get("model"))
        facts.merge_usage(whole.get("usage"))
        ending = as_object(message.get("delta")) or whole
        if reason := as_text(ending.get("stop_reason")):
            facts.finish_reason = reason
            facts.wants_tool = reason in ("tool_use", "pause_turn")

    def usage(self, fields: Json) -> Usage:
        cached = count(fields, "cache_read_input_tokens")
        short = count(fields, "cache_creation.ephemeral_5m_input_tokens") or 0
        long = count(fields, "cache_creation.ephemeral_1h_input_tokens") or 0
        written = count(fields, "cache_creation_input_tokens")
        written = short + long if written is None else written
        return Usage(
            # Here `input_tokens` leaves out what was read and written.
            prompt=required_count(fields, "input_tokens") + (cached or 0) + written,
            cached=cached,
            output=count(fields, "output_tokens") or 0,
            written=written,
            written_long=min(long, written),
            reasoning=count(fields, "output_tokens_details.thinking_tokens"),
        )

    def answer_in(self, message: Json) -> str:
        blocks = as_objects(message.get("content")) or [
            as_object(message.get("delta") or message.get("content_block"))
        ]
        return "".join(as_text(block.get("text")) for block in blocks)

    def is_stateful(self, request: Document) -> bool:
        return request.get("thread") is not None or request.get("compaction") is not None

    def has_server_tools(self, request: Document, tool_types: frozenset[str]) -> bool:
        hosted = any(kind and not kind.startswith(_CLIENT_TOOLS) for kind in tool_types)
        return hosted or bool(request.get("mcp_servers"))

    def recipe(self, request: Document, support: ProbeSupport, maxoutput: int) -> Recipe:
        cap = support.messages_cap
        if cap is None:
            cap = self.lowered_caps(request, maxoutput).get("max_tokens", maxoutput)
        plain = Recipe({"max_tokens": cap or 1}, TRANSPORT, cap or 1)
        if cap or _must_answer(request):
            return plain
        return Recipe({"max_tokens": 0}, TRANSPORT, 0, fallback=plain)

    def error(self, message: str) -> Json:
        return {"type": "error", "error": {"type": "api_error", "message": message}}


def _must_answer(request: Document) -> bool:
    """Anthropic refuses a cap of zero together with a forced tool or an output format."""
    forced = as_object(request.get("tool_choice")).get("type") in ("any", "tool")
    return forced or bool(as_object(request.get("output_config")).get("format"))
