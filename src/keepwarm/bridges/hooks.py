"""The one set of endpoints for all that runs inside an agent: hooks, status lines and extensions.

Those pass on what the agent says, and decide nothing. Each call carries all that it needs, so a
proxy that has just been restarted answers as well as the one before it. A body may be a hook's
input as the agent wrote it. With no session in it, it speaks of the session that was last used.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import msgspec
from cachetools import FIFOCache

from keepwarm.bridges.claude.mod import ModBridge
from keepwarm.bridges.keepalive import KeepaliveCommand
from keepwarm.bridges.pi import PiBridge
from keepwarm.control.choices import Question
from keepwarm.control.hook import session_in
from keepwarm.control.status import SessionStatus
from keepwarm.control.words import (
    CHEAPER,
    LARGE_TOKENS,
    expiry_warning,
    last_call,
    main_conversation,
    one_line,
    resume_line,
    resume_warning,
)
from keepwarm.engine.protocol import Signal
from keepwarm.server.control import Control
from keepwarm.server.endpoints import Endpoints, name_in, read_as
from keepwarm.server.gate import Refusal
from keepwarm.text import printable
from keepwarm.wire.document import Json, as_object, as_text
from keepwarm.wire.sender import LONGEST_NAME

_Answer: TypeAlias = dict[str, Any]
_Answerer: TypeAlias = Callable[[str, Json], Awaitable[_Answer]]
"""It is given the session that the body names, if any, and the body."""

POLL_S = 1.0
"""A countdown moves once in this time."""
_MOST_REMEMBERED = 1000


class _Message(msgspec.Struct):
    signal: Signal | None = None
    text: str = ""
    reports: list[dict[str, Any]] = []
    answers: list[str | None] = []


def agent_endpoints(control: Control) -> Endpoints:
    return _Hooks(control).endpoints()


class _Hooks:
    def __init__(self, control: Control) -> None:
        self._control, self._command = control, KeepaliveCommand(control)
        self._news = asyncio.Event()
        """Set when a poll has something to collect."""
        self._pi, self._mod = PiBridge(control, self._news), ModBridge(control, self._news)
        self._in_front = "", "", ""
        """The session and model that the agent's line last showed, and the model then captured."""
        self._warned: FIFOCache[str, int] = FIFOCache(_MOST_REMEMBERED)
        """By conversation, how many requests it had made when it was last warned of."""

    def endpoints(self) -> Endpoints:
        shared: dict[str, _Answerer] = {
            "signal": _nothing_more,
            "poll": self._on_poll,
            "command": self._on_command,
            "complete": self._on_complete,
            "line": self._on_line,
            "call": self._mod.call,
            "change": self._mod.change,
            "background": self._mod.background,
            "probe": self._on_probe,
            "idle_compaction": self._mod.idle_compaction,
        }
        shared["reports"] = partial(self._on_reports, shared)
        pi = self._pi
        of_pi = {"hello": pi.hello, "attach": pi.attach, "token": pi.token, "warmer": pi.warmer}
        # The first part of a path says who calls.
        handlers: Endpoints = {
            f"{{caller:{callers}}}/{name}": partial(self._handle, answerer)
            for callers, answerers in (("agent|pi", shared), ("pi", of_pi))
            for name, answerer in answerers.items()
        }
        handlers[f"signal/{{signal:{'|'.join(Signal)}}}"] = partial(self._handle, _nothing_more)
        return handlers

    def line(self, session: str, *, on_a_login: bool = False) -> str:
        """On a login, `on` and `off` say nothing of what is to come."""
        status = self._control.glance(session)
        if not (main_conversation(status) or (status and status["hold_stopped"])):
            if resumed := self._control.resumed_turn(session):
                turn, left_s = resumed
                return resume_line(turn.tokens, turn.miss_cost, left_s)
            if on_a_login:
                return one_line(None, enabled=True)
        return one_line(status, self._control.settings.enabled)

    def warning(self, session: str) -> str:
        """What a prompt into this session's expired cache costs. Said once in an idle period."""
        if (turn := self._control.expired_turn(session)) and self._control.settings.warn:
            is_news, self._warned[session] = session not in self._warned, 0
            return resume_warning(turn.tokens, turn.miss_cost) if is_news else ""
        return self._once(session, expiry_warning)

    def _once(self, session: str, words: Callable[[SessionStatus], str]) -> str:
        """Returns these words if `warn` is on and they have not been said in this idle period."""
        status = self._control.glance(session)
        if not (status and (main := main_conversation(status)) and self._control.settings.warn):
            return ""
        key = f"{words.__name__} {main['conversation']}"
        if said := "" if self._warned.get(key) == main["requests"] else words(status):
            self._warned[key] = main["requests"]
        return said

    async def _handle(self, answerer: _Answerer, body: Json) -> _Answer:
        """Any call may bring a signal. Its answer is empty, since that could enter a prompt."""
        session = printable(session_in(body) or as_text(body.get("session")), LONGEST_NAME)
        if session and (signal := read_as(_Message, body).signal):
            self._control.signal(session, signal, name_in(body, "agent_id"))
        return await answerer(session, body)

    async def _on_reports(self, answerers: dict[str, _Answerer], _: str, body: Json) -> _Answer:
        """Takes many of the mod's calls in order, and answers with what the next are to carry."""
        known: _Answer = {"direct": body.get("direct"), "why_idle": ""}
        for report in read_as(_Message, body).reports:
            if report.get("what") == "introduce":
                known |= await self._mod.introduce("", report)
            elif not known["why_idle"]:
                with suppress(Refusal, KeyError):  # A mod of another release may say other things.
                    await self._handle(answerers[report["what"]], report | known)
        return known

    async def _on_poll(self, session: str, body: Json) -> _Answer:
        """An extension listens on no port, so whatever is wanted of it waits for this call."""
        self._note_state(session, body)
        has_news = self._pi.tokens.wanted() or self._mod.probes.waiting(session)
        if not has_news:
            self._news.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), POLL_S)
        is_login = as_object(body.get("direct")).get("login") is True
        compacts = session in self._control.to_compact
        self._control.to_compact.discard(session)
        return {
            "compact": compacts,
            "notification": self._once(session, last_call) if body.get("away") is True else "",
            "footer": self._why_unrouted(body) or self.line(session, on_a_login=is_login),
            "warning": self.warning(session),
            "tokens": self._pi.tokens.wanted(),
            "probes": self._mod.probes.collect(session),
        }

    async def _on_probe(self, session: str, body: Json) -> _Answer:
        self._note_state(session, body)
        return {"go": await self._mod.may_probe(body)}

    async def _on_line(self, session: str, body: Json) -> _Answer:
        """`known` and `idle_s` let `status --line` choose among proxies."""
        session = session if "model" in body else session or self._control.last_used()
        status, settings = self._control.glance(session), self._control.settings
        conversation = main_conversation(status)
        if "model" in body:
            self._note_in_front(session, as_text(body["model"]))
        turn = self._control.expired_turn(session)
        is_large = turn.tokens >= LARGE_TOKENS if turn else status and expiry_warning(status)
        return {
            "line": self.line(session) + (f"; {CHEAPER}" if settings.warn and is_large else ""),
            "known": status is not None,
            "idle_s": conversation and conversation["idle_s"],
        }

    async def _on_command(self, session: str, body: Json) -> _Answer:
        message, session = read_as(_Message, body), session or self._control.last_used()
        unrouted = self._why_unrouted(body)
        said = await self._command.obey(message.text, message.answers, session, unrouted)
        if isinstance(said, Question):
            return {"question": said}
        text = "\n".join(notice.text for notice in said)
        return {"ok": said[0].level == "info", "text": text, "notices": said}

    async def _on_complete(self, _: str, body: Json) -> _Answer:
        return {"items": self._command.completions(read_as(_Message, body).text)}

    def _note_state(self, session: str, body: Json) -> None:
        if model := as_text(body.get("model")):
            self._note_in_front(session, model)
            self._mod.note_state(session, body)

    def _note_in_front(self, session: str, model: str) -> None:
        """Few agents report /new, /resume or /model, but each tells its status line."""
        conversation = main_conversation(self._control.glance(session))
        captured = conversation["model"] if conversation else ""
        (left, old_model, old_capture), self._in_front = self._in_front, (session, model, captured)
        if left and left != session:
            self._control.signal(left, Signal.EXITED)
        elif left and model != old_model and old_capture in ("", captured):
            # The line can lag behind the first request to the new model, which must stay captured.
            self._control.signal(left, Signal.MODEL_CHANGED)

    def _why_unrouted(self, body: Json) -> str:
        return self._pi.why_unrouted(body) if body.get("caller") == "pi" else ""


async def _nothing_more(_: str, __: Json) -> _Answer:
    return {}
