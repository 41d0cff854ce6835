"""Claude Code's transcripts: JSONL, with one line for each block of an answer."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, to_builtins
from msgspec.structs import astuple

from keepwarm.agents.claude.counts import uncached
from keepwarm.agents.configuration import agent_folder, table, text
from keepwarm.agents.logs import (
    LoggedCall,
    LogReading,
    Omission,
    Payer,
    PrefixChange,
    Thread,
    Timestamp,
    Tokens,
    ending,
)
from keepwarm.providers.catalog import BUILT_IN_ROUTES
from keepwarm.wire.document import Unreadable
from keepwarm.wire.endpoints import DIALECTS
from keepwarm.wire.usage import Conditions, Usage

_TYPES = {"user", "api-request", "system", "assistant"}
_MISS_REASONS: dict[str, PrefixChange] = {
    "tools_changed": "tools",
    "system_changed": "system",
    "messages_changed": "history",
}
_conditions = cache(Conditions.named)
_KEY_VARIABLES = (
    *("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    *("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"),
)


class _ClaudeWrites(Struct, gc=False):
    ephemeral_5m_input_tokens: Tokens = 0
    ephemeral_1h_input_tokens: Tokens = 0


class _ClaudeUsage(Struct, gc=False):
    input_tokens: Tokens
    output_tokens: Tokens
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None
    cache_creation: _ClaudeWrites | None = None
    speed: str | None = None
    service_tier: str | None = None
    inference_geo: str | None = None
    iterations: list[dict[str, Any]] | None = None


class _ClaudeMessage(Struct, gc=False):
    id: str = ""
    model: str = ""
    usage: _ClaudeUsage | None = None
    stop_reason: str | None = None
    diagnostics: Any = None


class _ClaudeLine(Struct, rename="camel", gc=False):
    type: str
    timestamp: Timestamp
    cwd: str | None = None
    is_sidechain: bool = False
    agent_id: str | None = None
    id: str | None = None
    subtype: str | None = None
    message: _ClaudeMessage | None = None
    request_ref: str | None = None
    request_id: str | None = None
    prompt_cache_requested: str | None = None
    effort: str | float | None = None


@dataclass
class _ClaudeThread:
    """The lines of the main agent, or of one subagent."""

    payer: Payer
    base_url: str
    folder: str | None = None
    calls: list[LoggedCall] = field(default_factory=list)
    places: dict[tuple[str, str | None], int] = field(default_factory=dict)
    """Where the latest call with each reply's and request's id stands."""
    last_input: float | None = None
    change: PrefixChange | None = None

    def add(
        self, line: _ClaudeLine, message: _ClaudeMessage, whole: Usage, asked: float | None
    ) -> None:
        end, logged = line.timestamp.timestamp(), message.usage
        assert logged
        usage = whole.last_pass if whole.passes else whole
        prompt_tokens = usage.prompt
        request = line.request_ref or line.request_id
        place = self.places.get((message.id, request))
        if place is not None and self._continues(self.calls[place], prompt_tokens):
            if not prompt_tokens:
                return
            earlier = self.calls[place]
            start, change, key = earlier.start, earlier.change, earlier.key
        else:
            place = self.places[message.id, request] = len(self.calls)
            key = f"{message.id} {request or end}"
            # Not every version logs its requests. One follows its input at once.
            start, change = asked or self.last_input or end, self.change
            self.last_input = self.change = None
        if message.diagnostics and not change:
            change = _MISS_REASONS.get(text(message.diagnostics, "cache_miss_reason", "type"))
        tier, written_long = _tier(usage, line.prompt_cache_requested)
        call = LoggedCall(
            provider=None,
            model=message.model,
            start=start,
            duration=end - start,
            prompt_tokens=prompt_tokens,
            cached_tokens=usage.cached or 0,
            written_tokens=usage.written,
            written_long_tokens=written_long,
            output_tokens=usage.output,
            ended_with=ending(message.stop_reason),
            # A login serves only Anthropic's own names for its own models.
            payer=self.payer if message.model.startswith("claude") else "key",
            url=self.base_url
            or (BUILT_IN_ROUTES["anthropic"] if "claude" in message.model else ""),
            conditions=_conditions(logged.speed, logged.service_tier, logged.inference_geo),
            passes=whole.passes,
            tier=tier,
            effort=str(line.effort) if line.effort else None,
            change=change,
            key=key,
        )
        self.calls[place : place + 1] = [call]

    def _continues(self, earlier: LoggedCall, prompt_tokens: int) -> bool:
        """A tool's result may stand between an answer's blocks, but their prompt is the same."""
        counts = {earlier.prompt_tokens, prompt_tokens} - {0}
        return self.last_input is None or len(counts) < 2


def files() -> Iterable[Path]:
    return _folder().glob("projects/**/*.jsonl")


def read(path: Path, reading: LogReading) -> Iterator[Thread]:
    payer, base_url = _payer(reading), text(variables(reading), "ANTHROPIC_BASE_URL")
    threads: defaultdict[tuple[bool, str | None], _ClaudeThread] = defaultdict(
        lambda: _ClaudeThread(payer, base_url)
    )
    asked: dict[str | None, float] = {}
    for line in reading.records(path, _ClaudeLine, _TYPES):
        thread, message = threads[line.is_sidechain, line.agent_id], line.message
        thread.folder = thread.folder or line.cwd
        match line.type:
            case "assistant" if message and message.id and (usage := _usage(message.usage)):
                thread.add(line, message, usage, asked.get(line.request_ref))
            case "assistant":
                reading.omit(Omission.DAMAGED)
            case "user":
                thread.last_input = line.timestamp.timestamp()
            case "api-request" if line.id:
                asked[line.id] = line.timestamp.timestamp()
            case "system" if line.subtype in ("compact_boundary", "microcompact_boundary"):
                thread.change = "compaction"
    for (is_sidechain, _), thread in threads.items():
        yield "subagent" if is_sidechain else "main", thread.folder, thread.calls


@cache
def variables(reading: LogReading) -> dict[str, Any]:
    """The environment, under what Claude Code's settings add to it."""
    state, settings = _files(reading)
    return {**os.environ, **table(state, "env"), **table(settings, "env")}


def _folder() -> Path:
    return agent_folder("CLAUDE_CONFIG_DIR", ".claude")


def _usage(logged: _ClaudeUsage | None) -> Usage | None:
    """The reader of live replies is slow, so it gets only those that took other passes."""
    if logged is None:
        return None
    if logged.iterations and [each.get("type") for each in logged.iterations] != ["message"]:
        try:
            return DIALECTS["messages"].usage(to_builtins(logged))
        except Unreadable:
            return None
    short, long = astuple(logged.cache_creation) if logged.cache_creation else (0, 0)
    cached, written = logged.cache_read_input_tokens, logged.cache_creation_input_tokens
    written = short + long if written is None else written
    prompt = uncached(logged.input_tokens, cached or 0, written) + (cached or 0) + written
    counts = prompt, cached, logged.output_tokens, written, min(long, written)
    return Usage(*counts, names_write_tiers=short + long == written > 0)


def _tier(usage: Usage, requested: str | None) -> tuple[Literal["5m", "1h"] | None, int]:
    """The tier of the prompt's end, and the tokens written for an hour, which always come first."""
    if usage.names_write_tiers or usage.written_long:
        return "5m" if usage.written > usage.written_long else "1h", usage.written_long
    if requested == "1h":
        return "1h", usage.written
    return "5m" if requested == "5m" else None, 0


def _files(reading: LogReading) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns Claude Code's state, and its user's settings."""
    state = reading.settings(agent_folder("CLAUDE_CONFIG_DIR", "") / ".claude.json")
    return state, reading.settings(_folder() / "settings.json")


@cache
def _payer(reading: LogReading) -> Payer:
    """Transcripts do not say who paid, so this is how Claude Code is set up now."""
    (state, settings), env = _files(reading), dict(variables(reading))
    keys = table(state, "customApiKeyResponses")
    if keys.get("rejected") and not keys.get("approved"):
        env.pop("ANTHROPIC_API_KEY", None)
    has_key = any(text(env, name) not in ("", "0") for name in _KEY_VARIABLES)
    if has_key or settings.get("apiKeyHelper") or state.get("primaryApiKey"):
        return "key"
    if billing := text(state, "oauthAccount", "billingType"):
        return "login" if "subscription" in billing else "key"
    has_login = state.get("oauthAccount") or env.get("CLAUDE_CODE_OAUTH_TOKEN")
    if has_login or "claudeAiOauth" in reading.settings(_folder() / ".credentials.json"):
        return "login"
    return "key" if keys.get("approved") else "unknown"
