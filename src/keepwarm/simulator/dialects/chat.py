"""Chat completions."""

from collections.abc import Iterator

from keepwarm.simulator.answer import Completion
from keepwarm.simulator.prompt import Json


def whole(turn: Completion) -> Json:
    answer = turn.answer
    message: Json = {"role": "assistant", "content": "".join(answer.text)}
    if reasoning := _shown_reasoning(turn):
        message["reasoning_content"] = "".join(reasoning)
    if answer.call:
        message["tool_calls"] = [_tool_call(turn, answer.call.name, answer.call.arguments)]
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(turn)}
    return {**_envelope(turn, "chat.completion"), "choices": [choice], "usage": _usage(turn)}


def events(turn: Completion) -> Iterator[Json]:
    envelope = _envelope(turn, "chat.completion.chunk")

    def chunk(delta: Json, **fields: object) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": None, **fields}
        return {**envelope, "choices": [choice]}

    yield chunk({"role": "assistant", "content": ""})
    yield from (chunk({"reasoning_content": token}) for token in _shown_reasoning(turn))
    yield from (chunk({"content": token}) for token in turn.answer.text)
    if call := turn.answer.call:
        yield chunk({"tool_calls": [{"index": 0, **_tool_call(turn, call.name, "")}]})
        yield chunk({"tool_calls": [{"index": 0, "function": {"arguments": call.arguments}}]})
    # Kimi also puts usage inside the last choice, asked or not.
    inner = {"usage": _usage(turn)} if turn.rules.vendor == "kimi" else {}
    yield chunk({}, finish_reason=_finish_reason(turn), **inner)
    if (turn.request.get("stream_options") or {}).get("include_usage"):
        yield {**envelope, "choices": [], "usage": _usage(turn)}


def _envelope(turn: Completion, kind: str) -> Json:
    model = turn.request["model"]
    names = {"id": f"chatcmpl-{turn.id}", "object": kind, "model": model}
    return {**names, "created": turn.created, **turn.options}


def _shown_reasoning(turn: Completion) -> list[str]:
    return [] if turn.rules.vendor == "openai" else turn.answer.reasoning


def _tool_call(turn: Completion, name: str, arguments: str) -> Json:
    function = {"name": name, "arguments": arguments}
    return {"id": f"call_{turn.id}", "type": "function", "function": function}


def _finish_reason(turn: Completion) -> str:
    return "length" if turn.answer.capped else "tool_calls" if turn.answer.call else "stop"


def _usage(turn: Completion) -> Json:
    rules, told = turn.rules, turn.told(turn.used)
    cached = told.cached
    usage: Json = {
        "prompt_tokens": told.prompt,
        "completion_tokens": turn.answer.tokens,
        "total_tokens": told.prompt + turn.answer.tokens,
        "completion_tokens_details": {"reasoning_tokens": len(turn.answer.reasoning)},
    }
    details: Json = {}
    if cached or rules.zero_when_cold:
        if rules.cache_fields in ("both", "top"):
            usage["cached_tokens"] = cached
        if rules.cache_fields in ("both", "nested"):
            details["cached_tokens"] = cached
    if told.written and rules.cache_fields != "top":
        details["cache_write_tokens"] = told.written
    return {**usage, "prompt_tokens_details": details} if details else usage
