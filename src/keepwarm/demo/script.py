"""A made-up agent's requests."""

from dataclasses import dataclass, field
from typing import NamedTuple

from keepwarm.wire.document import Json
from keepwarm.wire.request import BYTES_PER_TOKEN

_LINE = "def renew(entry, now): return entry.touch(now) if entry.alive(now) else None\n"
_QUESTION_TOKENS = 1500


class Seller(NamedTuple):
    """A simulated provider, and the route to it."""

    route: str
    """Also the simulator's style, and whose rules and prices keepwarm applies."""
    model: str
    lifetime_s: float
    miss_rate: float = 0.0


class Step(NamedTuple):
    at: float
    session: str
    path: str
    user_agent: str
    body: Json | None
    """None when the user quits the agent."""


@dataclass
class Visit:
    """One session. Change its fields between requests, as a user or an agent would."""

    session: str
    seller: Seller
    user_agent: str
    at: float
    model: str
    system: str = "You are a careful coding agent."
    effort: str = "high"
    tools: list[str] = field(default_factory=lambda: ["bash", "read", "edit"])
    history: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)

    def ask(self, after_s: float, tokens: int = _QUESTION_TOKENS) -> None:
        self.at += after_s
        if self.history:
            self.history.append("Done. What next?")
        code = _LINE * (tokens * BYTES_PER_TOKEN // len(_LINE))
        self.history.append(f"Turn {len(self.steps) + 1} of {self.session}. Review this:\n{code}")
        is_messages = self.seller.route == "anthropic"
        endpoint = "messages" if is_messages else "chat/completions"
        self._add(endpoint, self._messages_body() if is_messages else self._chat_body())

    def quit(self, after_s: float) -> None:
        self.at += after_s
        self._add("", None)

    def _add(self, endpoint: str, body: Json | None) -> None:
        path = f"/{self.seller.route}/v1/{endpoint}"
        self.steps.append(Step(self.at, self.session, path, self.user_agent, body))

    def _turns(self) -> list[Json]:
        roles = ("user", "assistant")
        return [{"role": roles[n % 2], "content": text} for n, text in enumerate(self.history)]

    def _chat_body(self) -> Json:
        schemas = [{"name": name, "parameters": {"type": "object"}} for name in self.tools]
        return {
            "model": self.model,
            "messages": [{"role": "system", "content": self.system}, *self._turns()],
            "tools": [{"type": "function", "function": schema} for schema in schemas],
            "reasoning_effort": self.effort,
            "max_tokens": 8000,
        }

    def _messages_body(self) -> Json:
        *earlier, last = self._turns()
        marked = {"type": "text", "text": last["content"], "cache_control": {"type": "ephemeral"}}
        return {
            "model": self.model,
            "system": self.system,
            "messages": [*earlier, {**last, "content": [marked]}],
            "tools": [{"name": name, "input_schema": {"type": "object"}} for name in self.tools],
            "output_config": {"effort": self.effort},
            "max_tokens": 8000,
        }
