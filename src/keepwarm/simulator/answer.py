"""What the simulated model says: some reasoning, then a line of text or one tool call.

A prompt that contains ``USE_TOOL `sleep 5` `` makes it call the shell tool, and one that contains
`Reply with exactly: WORD` makes it say that word.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from itertools import cycle, islice, takewhile
from typing import Any

from keepwarm.simulator.billing import MeteredPass, tariff_for
from keepwarm.simulator.cache import CacheUse
from keepwarm.simulator.prompt import (
    BYTES_PER_TOKEN,
    Dialect,
    Json,
    blocks_of,
    items_of,
    text_of,
)
from keepwarm.simulator.rules import SimulatedRules

_EXACT = re.compile(r"(?:reply|answer) with (?:exactly|only):? +([\w-]+)", re.IGNORECASE)
_TEMPLATE = re.compile(r"<template>\n(## .+\n)")
_USE_TOOL = re.compile(r"USE_TOOL(?: +`(?P<command>[^`]+)`| +(?P<name>[\w.-]+) +(?=\{))?")
_SHELLS = ("bash", "shell", "shell_command", "exec_command", "exec", "run_shell_command")
_PRICED_OPTIONS = {"kimi": (), "anthropic": ("speed", "inference_geo"), "openai": ("service_tier",)}
# Codex's `exec` tool runs a script. This one reaches the shell, and waits for it to finish.
_CODEX_SCRIPT = """// @exec: {"yield_time_ms": 600000}
let run = await tools.exec_command({cmd: COMMAND});
while (run.session_id) run = await tools.write_stdin({session_id: run.session_id});
text(run.output)"""
_REPLY = "Simulated reply"
_THOUGHT = ("Let ", "me m", "ull ", "it o", "ver. ")


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str
    custom: bool = False
    """A custom tool takes free text instead of JSON."""
    namespace: str | None = None


@dataclass(frozen=True)
class Answer:
    """Reasoning and text are lists of tokens; a stream sends one in each event."""

    reasoning: list[str]
    text: list[str]
    call: ToolCall | None
    tokens: int
    capped: bool


def answer(
    body: Json, dialect: Dialect, rules: SimulatedRules, cap: int | None, number: int
) -> Answer:
    asked = _newest_user_text(items_of(body, dialect))
    call = _tool_call(asked, body, dialect)
    text = [] if call else _tokens(_words(asked, number))
    thought = rules.reasoning_tokens if _reasons(body, rules) else 0
    # The one extra token closes the reasoning or the message, and is billed but never shown.
    needed = thought + len(_tokens(call.arguments) if call else text) + 1
    tokens = needed if cap is None else min(cap, needed)
    shown = max(0, tokens - 1)
    return Answer(
        reasoning=list(islice(cycle(_THOUGHT), min(thought, shown))),
        text=text[: max(0, shown - thought)],
        call=call if tokens == needed else None,
        tokens=tokens,
        capped=tokens < needed,
    )


def _words(asked: str, number: int) -> str:
    if exact := _EXACT.search(asked):
        return exact[1]
    if "<summary>" in asked:  # Claude Code asks again for one that lacks these tags.
        return f"<summary>{_REPLY} {number}.</summary>"
    # opencode refuses a summary that has no heading of its template.
    heading = _TEMPLATE.search(asked)
    return f"{heading[1] if heading else ''}{_REPLY} {number}."


def _tokens(text: str) -> list[str]:
    return [text[at : at + BYTES_PER_TOKEN] for at in range(0, len(text), BYTES_PER_TOKEN)]


def _reasons(body: Json, rules: SimulatedRules) -> bool:
    thinking = (body.get("thinking") or {}).get("type")
    effort = body.get("reasoning_effort") or (body.get("reasoning") or {}).get("effort")
    if thinking == "disabled" or effort == "none":
        return False
    return rules.vendor != "anthropic" or thinking is not None


def _newest_user_text(items: list[Json]) -> str:
    """The user's words since the model last spoke, or nothing once a tool has answered."""
    turn = list(takewhile(lambda item: item.get("role") != "assistant", reversed(items)))[::-1]
    texts: list[str] = []
    for item in turn:
        blocks = blocks_of(item)
        if (
            item.get("role") == "tool"
            or item.get("type", "").endswith("_call_output")
            or any(block.get("type") == "tool_result" for block in blocks)
        ):
            return ""
        if item.get("type") == "compaction":
            texts = []
        if item.get("role") == "user":
            texts += filter(None, map(text_of, blocks))
    # A compacted history keeps old prompts, and after them the model's summary.
    return "\n".join(texts).rpartition(_REPLY)[2]


def _tool_call(asked: str, body: Json, dialect: Dialect) -> ToolCall | None:
    wish = _USE_TOOL.search(asked)
    if not wish:
        return None
    offered = list(body.get("tools") or [])
    for item in items_of(body, dialect):
        if item.get("type") == "additional_tools":
            offered += item["tools"]
    tools = {tool["name"].lower(): tool for tool in _flattened(offered, None)}
    names = [wish["name"].lower()] if wish["name"] else _SHELLS
    tool = next((tools[name] for name in names if name in tools), None)
    if tool is None:
        return None

    custom = tool.get("type") == "custom"
    command = wish["command"] or "echo hi"
    if wish["name"]:
        given = _leading_object(asked[wish.end() :])
        if given is None:
            return None
        arguments = str(given.get("input", "")) if custom else json.dumps(given)
    elif custom:
        arguments = _CODEX_SCRIPT.replace("COMMAND", json.dumps(command))
    else:
        arguments = json.dumps(_shell_arguments(tool, command))
    return ToolCall(tool["name"], arguments, custom, tool["namespace"])


def _flattened(tools: list[Json], namespace: str | None) -> Iterator[Json]:
    for tool in tools:
        if tool.get("type") == "namespace":
            inner = None if tool["name"] == "functions" else tool["name"]
            yield from _flattened(tool["tools"], inner)
        elif "name" in (described := tool.get("function", tool)):
            yield {**described, "namespace": namespace}


def _leading_object(text: str) -> Json | None:
    # opencode quotes a prompt that comes from its command line, and escapes the quotes inside.
    for spelling in (text, text.replace('\\"', '"')):
        try:
            return dict(json.JSONDecoder().raw_decode(spelling)[0])
        except ValueError:
            continue
    return None


def _shell_arguments(tool: Json, command: str) -> Json:
    schema = tool.get("parameters") or tool.get("input_schema")
    schema = schema if isinstance(schema, dict) else {}
    properties = schema.get("properties", {})
    arguments: dict[str, Any] = {
        name: "simulated" if properties.get(name, {}).get("type") == "string" else None
        for name in schema.get("required", [])
    }
    name = "cmd" if "cmd" in properties else "command"
    as_words = properties.get(name, {}).get("type") == "array"
    return {**arguments, name: ["sh", "-c", command] if as_words else command}


@dataclass(frozen=True)
class Completion:
    """A call that reached the model: what it said, and what is billed for it."""

    request: Json
    rules: SimulatedRules
    id: str
    created: int
    prompt_tokens: int
    visit: CacheUse
    answer: Answer

    @cached_property
    def passes(self) -> list[MeteredPass]:
        """A later pass reads what the first one read or wrote. The last one gives the answer."""
        cached, (short, long) = self.visit.cached, self.visit.written.values()
        uncached = self.prompt_tokens - cached - short - long
        passes = [MeteredPass(uncached, cached, short, long)]
        if not self.answer.capped:
            passes += [MeteredPass(uncached, cached + short + long)] * (self.rules.passes - 1)
        return [*passes[:-1], replace(passes[-1], output=self.answer.tokens)]

    @cached_property
    def used(self) -> MeteredPass:
        return sum(self.passes, MeteredPass())

    def told(self, used: MeteredPass) -> MeteredPass:
        """As much of `used` as the provider's usage admits to."""
        if self.rules.cache_fields == "none":
            return MeteredPass(used.prompt, output=used.output)
        if not self.rules.reports_writes:
            return MeteredPass(used.uncached + used.written, used.cached, output=used.output)
        return used

    @property
    def searches(self) -> int:
        if not self.rules.searches or not self.answer.tokens:
            return 0
        kinds = (str(tool.get("type")) for tool in self.request.get("tools") or [])
        return self.rules.searches if any(kind.startswith("web_search") for kind in kinds) else 0

    @property
    def options(self) -> dict[str, str]:
        """What the request chose that changes its rates. The reply repeats it."""
        names = _PRICED_OPTIONS[self.rules.vendor]
        return {name: str(self.request[name]) for name in names if self.request.get(name)}

    @cached_property
    def usd(self) -> Decimal:
        tariff = self.rules.tariff or tariff_for(self.request["model"], self.rules.vendor)
        options = [*self.options.values(), str(self.request.get("endpoint"))]
        return tariff.charge(self.used, options, self.searches)
