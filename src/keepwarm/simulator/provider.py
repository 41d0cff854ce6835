"""The simulator's core: a request and the time in, a reply out. No socket and no clock."""

import hashlib
import json
import math
import secrets
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from keepwarm.simulator.answer import Completion, answer
from keepwarm.simulator.cache import CacheUse, PrefixCache
from keepwarm.simulator.dialects import chat, messages, responses
from keepwarm.simulator.errors import ApiError, check_fields, output_cap
from keepwarm.simulator.prompt import Dialect, Json, Segment, pieces_of, read_prompt
from keepwarm.simulator.rules import SimulatedRules, rules_for

_DIALECTS: dict[str, Dialect] = {
    "/chat/completions": "chat",
    "/messages": "messages",
    "/messages/count_tokens": "messages",
    "/responses": "responses",
}
_WRITERS = {"chat": chat, "messages": messages, "responses": responses}
_THREAD_LIFETIME = 300.0


@dataclass
class SimulatedReply:
    """A response, and the true token counts behind it, whatever its usage admits to."""

    status: int
    chunks: list[bytes]
    """One for each event of a stream; otherwise just one."""
    headers: dict[str, str] = field(default_factory=lambda: {"Content-Type": "application/json"})
    prompt_tokens: int = 0
    output_tokens: int = 0
    visit: CacheUse = field(default_factory=CacheUse)
    usd: Decimal = Decimal(0)
    """What the call added to the bill."""
    ends_at: float = math.inf

    @property
    def body(self) -> bytes:
        return b"".join(self.chunks)

    @property
    def streamed(self) -> bool:
        return self.headers["Content-Type"] != "application/json"

    @property
    def cached_tokens(self) -> int:
        return self.visit.cached

    @property
    def written_tokens(self) -> int:
        return sum(self.visit.written.values())


@dataclass
class _OpenThread:
    """A message that can be continued, once."""

    history: tuple[Segment, ...]
    tools: Any
    started: float
    continued: bool = False


class SimulatedProvider:
    def __init__(self, style: str = "kimi", **switches: Any) -> None:
        self.cache = PrefixCache(rules_for(style, **switches))
        self.bill = Decimal(0)
        """USD for every call so far, whether or not its client waited for the end."""
        self._in_flight: list[SimulatedReply] = []
        self._stored: dict[bytes, SimulatedReply] = {}
        self._threads: dict[str, _OpenThread] = {}
        self._answered = 0
        # Agents store ids in their history, so a restarted simulator must not repeat them.
        self._id_prefix = secrets.token_hex(4)

    @property
    def rules(self) -> SimulatedRules:
        return self.cache.rules

    def post(self, path: str, body: bytes | Json, now: float) -> SimulatedReply:
        """Answer a request that started at `now`, in seconds on any clock."""
        dialect = dialect_of(path)
        try:
            request = json.loads(body) if isinstance(body, bytes) else body
            if path.endswith("/client_configs"):
                return json_reply(self._lifetime_estimate())
            if dialect is None:
                raise ApiError("No such endpoint", 404)
            if not isinstance(request["model"], str):
                raise ApiError("model must be a string")
            if path.endswith("/count_tokens"):
                tokens = read_prompt(request, dialect, self.rules, ()).tokens
                return json_reply({"input_tokens": tokens})
            return self._admit(request, dialect, now)
        except ApiError as refusal:
            return refused(refusal, path)
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
            # The readers take the documented shapes for granted; any other shape ends up here.
            return refused(ApiError(f"The request is malformed: {error!r}"), path)

    def get(self, path: str) -> SimulatedReply:
        if not path.endswith("/models"):
            return refused(ApiError("No such endpoint", 404), path)
        common = {"object": "model", "type": "model", "created": 0, "context_length": 1_048_576}
        models = [{"id": name, "display_name": name, **common} for name in self.rules.models]
        return json_reply({"object": "list", "data": models, "has_more": False})

    def finish(self, reply: SimulatedReply, now: float) -> None:
        """Say when a reply's last byte left, or will. Until then its call is in flight."""
        reply.ends_at = now
        if self.rules.clock_from_end:
            reply.visit.restart_clock(now)

    def abort(self, reply: SimulatedReply, now: float) -> None:
        """Say that the client left in mid-reply. The call stays on the bill."""
        self.finish(reply, now)
        if not self.rules.keeps_aborted:
            self.cache.forget(reply.visit)

    def _admit(self, request: Json, dialect: Dialect, now: float) -> SimulatedReply:
        """What stands before the model: a gateway's store, and the limit on calls in flight."""
        rules, key = self.rules, b""
        if rules.stores_replies:
            key = hashlib.sha256(json.dumps([dialect, request]).encode()).digest()
            if first := self._stored.get(key):
                return SimulatedReply(first.status, first.chunks, dict(first.headers))
        self._in_flight = [reply for reply in self._in_flight if reply.ends_at > now]
        if 0 < rules.concurrency <= len(self._in_flight):
            raise ApiError(f"Too many requests: the concurrency limit is {rules.concurrency}", 429)

        reply = self._complete(request, dialect, now)
        self.bill += reply.usd
        if rules.concurrency:
            self._in_flight.append(reply)
        if rules.stores_replies:
            self._stored[key] = reply
        return reply

    def _complete(self, request: Json, dialect: Dialect, now: float) -> SimulatedReply:
        rules = self.rules
        if not request.get("input" if dialect == "responses" else "messages"):
            raise ApiError("The request has no messages")
        cap = output_cap(request, dialect, rules)
        thread = self._thread_continued_by(request, now)
        if thread:
            request = {"tools": thread.tools, **request}
        prompt = read_prompt(request, dialect, rules, thread.history if thread else ())
        check_fields(request, prompt, rules)
        said = answer(request, dialect, rules, cap, self._answered + 1)
        if said.capped and dialect == "chat" and rules.cap_reached_fails:
            raise ApiError("Could not finish: max_tokens or model output limit was reached")

        self._answered += 1
        renew = rules.renews and (cap != 0 or rules.prewarm_renews)
        visit = self.cache.visit(prompt, now, renew=renew)
        turn_id = f"{self._id_prefix}{self._answered:04}"
        turn = Completion(request, rules, turn_id, int(now), prompt.tokens, visit, said)
        if thread:
            thread.continued = True
        if request.get("thread"):
            message = messages.whole(turn)
            spoken = pieces_of({"role": "assistant", "content": message["content"]}, rules)
            history = tuple(Segment(piece.data) for piece in (*prompt.pieces, *spoken))
            self._threads[message["id"]] = _OpenThread(history, request.get("tools"), now)
        return _written(turn, dialect)

    def _thread_continued_by(self, request: Json, now: float) -> _OpenThread | None:
        self._threads = {
            name: thread
            for name, thread in self._threads.items()
            if now - thread.started < _THREAD_LIFETIME
        }
        asked = request.get("thread") or {}
        if asked.get("type") != "continue":
            return None
        thread = self._threads.get(asked["previous_message_id"])
        if thread is None:
            raise ApiError("thread_not_found: the thread is unknown or has expired", 404)
        if thread.continued:
            raise ApiError("thread_already_continued: a message can be continued only once")
        return thread

    def _lifetime_estimate(self) -> Json:
        estimate = {"cache_duration": round(self.rules.lifetime), "min_tokens_to_hint": 100_000}
        config = {"version": 1, "config": dict.fromkeys(self.rules.models, estimate)}
        return {"name": "estimated_cache_duration", "config": config}


def dialect_of(path: str) -> Dialect | None:
    return next((dialect for end, dialect in _DIALECTS.items() if path.endswith(end)), None)


def json_reply(body: Json, status: int = 200) -> SimulatedReply:
    return SimulatedReply(status, [json.dumps(body).encode()])


def refused(refusal: ApiError, path: str) -> SimulatedReply:
    return json_reply(refusal.body(dialect_of(path)), refusal.status)


def frame(event: Json) -> bytes:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, separators=(',', ':'))}\n\n".encode()


def _written(turn: Completion, dialect: Dialect) -> SimulatedReply:
    writer = _WRITERS[dialect]
    if turn.request.get("stream"):
        done = [b"data: [DONE]\n\n"] if dialect == "chat" else []
        chunks = [*map(frame, writer.events(turn)), *done]
        reply = SimulatedReply(200, chunks, {"Content-Type": "text/event-stream"})
    else:
        reply = json_reply(writer.whole(turn))
    told = turn.told(turn.used)
    if turn.rules.vendor == "kimi" and told.written:
        reply.headers["Msh-Usage-Cache-Write-Tokens-5m"] = str(told.written_short)
        reply.headers["Msh-Usage-Cache-Write-Tokens-1h"] = str(told.written_long)
    reply.prompt_tokens, reply.output_tokens = turn.prompt_tokens, turn.answer.tokens
    reply.visit, reply.usd = turn.visit, turn.usd
    return reply
