"""Chat completions: Kimi, OpenAI and nearly every other server."""

from keepwarm.wire.dialect import TRANSPORT, Dialect, ProbeSupport, Recipe, ReplyFacts
from keepwarm.wire.document import Document, Json, as_object, as_objects, as_text
from keepwarm.wire.usage import Usage, count, required_count


class Chat(Dialect):
    name = "chat"
    endpoint = "/chat/completions"
    history_field = "messages"
    system_field = None
    cap_fields = ("max_tokens", "max_completion_tokens")

    def take_facts(self, message: Json, facts: ReplyFacts) -> None:
        facts.id = facts.id or as_text(message.get("id"))
        facts.model = facts.model or as_text(message.get("model"))
        for choice in as_objects(message.get("choices"))[:1]:
            facts.merge_usage(choice.get("usage"))  # Kimi's place for it in a stream.
            if reason := as_text(choice.get("finish_reason")):
                facts.finish_reason = reason
            if reason == "tool_calls" or _said(choice).get("tool_calls"):
                facts.wants_tool = True
        facts.merge_usage(message.get("usage") or message.get("usageMetadata"))
        if "timings" in message:
            facts.merge_usage({"timings": message["timings"]})
        if as_object(message.get("base_resp")).get("status_code"):  # MiniMax fails with a 200.
            facts.error = {"message": message["base_resp"].get("status_msg")}

    def usage(self, fields: Json) -> Usage:
        if "prompt_tokens" not in fields and "timings" in fields:
            # llama.cpp streams its own counts even when the client asked for no usage.
            cached = count(fields, "timings.cache_n")
            fresh = required_count(fields, "timings.prompt_n")
            return Usage(fresh + (cached or 0), cached, count(fields, "timings.predicted_n") or 0)
        written = count(
            fields,
            "prompt_tokens_details.cache_write_tokens",
            "prompt_tokens_details.cache_creation_input_tokens",
            "prompt_tokens_details.created_cache_tokens",
            "cache_creation_input_tokens",
        )
        return Usage(
            prompt=required_count(fields, "prompt_tokens", "promptTokenCount"),
            cached=count(
                fields,
                "prompt_tokens_details.cached_tokens",
                "cached_tokens",
                "prompt_cache_hit_tokens",
                "cache_read_input_tokens",
                "cachedContentTokenCount",
                "timings.cache_n",
            ),
            output=count(fields, "completion_tokens", "candidatesTokenCount") or 0,
            written=written or 0,
            reasoning=count(fields, "completion_tokens_details.reasoning_tokens"),
        )

    def answer_in(self, message: Json) -> str:
        choices = as_objects(message.get("choices"))[:1]
        return "".join(as_text(_said(choice).get("content")) for choice in choices)

    def is_stateful(self, request: Document) -> bool:
        return False

    def has_server_tools(self, request: Document, tool_types: frozenset[str]) -> bool:
        searches = request.get("web_search_options") is not None or request.get("enable_search")
        return bool(searches or tool_types - {"", "function", "custom"})

    def recipe(self, request: Document, support: ProbeSupport, maxoutput: int) -> Recipe:
        caps = self.lowered_caps(request, maxoutput) or {support.chat_cap_field: maxoutput}
        choices = request.get("n")
        tokens = max(caps.values()) * (choices if type(choices) is int and choices > 1 else 1)
        if support.chat_stores:
            return Recipe({**caps, "store": False}, TRANSPORT, tokens)
        return Recipe({**caps}, (*TRANSPORT, "store"), tokens)


def _said(choice: Json) -> Json:
    return as_object(choice.get("delta") or choice.get("message"))
