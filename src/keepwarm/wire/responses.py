"""Responses: OpenAI's newer format, and the only one that Codex speaks."""

from keepwarm.wire.dialect import TRANSPORT, Dialect, ProbeSupport, Recipe, ReplyFacts
from keepwarm.wire.document import Document, Json, as_object, as_objects, as_text
from keepwarm.wire.usage import Usage, count, required_count

_CLIENT_TOOLS = frozenset(
    {"", "function", "custom", "namespace", "local_shell", "apply_patch", "tool_search"}
)
_CLIENT_CALLS = ("function_call", "custom_tool_call", "local_shell_call", "apply_patch_call")
_SMALLEST_CAP = 16


class Responses(Dialect):
    name = "responses"
    endpoint = "/responses"
    history_field = "input"
    system_field = "instructions"
    cap_fields = ("max_output_tokens",)

    def take_facts(self, message: Json, facts: ReplyFacts) -> None:
        whole = as_object(message.get("response")) or message
        facts.id = facts.id or as_text(whole.get("id"))
        facts.model = facts.model or as_text(whole.get("model"))
        facts.merge_usage(whole.get("usage"))
        items = as_objects(whole.get("output")) or [as_object(message.get("item"))]
        facts.wants_tool |= any(item.get("type") in _CLIENT_CALLS for item in items)
        status = as_text(whole.get("status"))
        if status == "failed" or message.get("type") == "response.failed":
            facts.error = as_object(whole.get("error"))
        elif status in ("completed", "incomplete"):
            cut_short = as_text(as_object(whole.get("incomplete_details")).get("reason"))
            facts.finish_reason = cut_short or status

    def usage(self, fields: Json) -> Usage:
        long = count(fields, "input_tokens_details.cache_write_tokens_details.ttl_12h_tokens") or 0
        return Usage(
            prompt=required_count(fields, "input_tokens"),
            cached=count(fields, "input_tokens_details.cached_tokens"),
            output=count(fields, "output_tokens") or 0,
            written=count(fields, "input_tokens_details.cache_write_tokens") or long,
            written_long=long,
            reasoning=count(fields, "output_tokens_details.reasoning_tokens"),
        )

    def answer_in(self, message: Json) -> str:
        if message.get("type") == "response.output_text.delta":
            return as_text(message.get("delta"))
        return "".join(
            as_text(block.get("text"))
            for item in as_objects(message.get("output"))
            for block in as_objects(item.get("content"))
            if block.get("type") == "output_text"
        )

    def is_stateful(self, request: Document) -> bool:
        return bool(request.get("conversation") or request.get("previous_response_id"))

    def has_server_tools(self, request: Document, tool_types: frozenset[str]) -> bool:
        return bool(tool_types - _CLIENT_TOOLS)

    def recipe(self, request: Document, support: ProbeSupport, maxoutput: int) -> Recipe:
        cap = max([_SMALLEST_CAP, *self.lowered_caps(request, maxoutput).values()])
        # An absent `store` means true here.
        plain = Recipe({"max_output_tokens": cap, "store": False}, (*TRANSPORT, "background"), cap)
        if not support.prewarm:
            return plain
        # The cap stays on a prewarm, in case a gateway ignores it.
        options = {**as_object(request.get("prompt_cache_options")), "prewarm": True}
        return Recipe({**plain.values, "prompt_cache_options": options}, plain.drop, 0, plain)
