"""A script of real request bodies, played against the simulator on a virtual clock.

Each process has its own inspection and engine, and they share what proxies share through the
ledger. The truth is the simulator's own bill, for the same script with probes and without.
"""

import json
import math
from dataclasses import dataclass, field
from decimal import Decimal
from heapq import heappop, heappush
from itertools import count

from multidict import CIMultiDict, CIMultiDictProxy

from keepwarm.control.spec import ProxySpec, Route
from keepwarm.engine import protocol
from keepwarm.engine.calls import Role
from keepwarm.engine.engine import Engine
from keepwarm.money import to_usd
from keepwarm.server.exchange import Exchange
from keepwarm.server.inspect import Inspection
from keepwarm.server.probe import probe_body
from keepwarm.simulator import SimulatedProvider
from keepwarm.store.keys import build_settings
from keepwarm.wire.endpoints import dialect_at
from keepwarm.wire.reply import read_reply

PATHS = {"anthropic": "/v1/messages", "kimi": "/v1/chat/completions"}
MODELS = {"anthropic": "claude-sonnet-4-6", "kimi": "kimi-k3"}


@dataclass
class Sent:
    at: float
    body: dict
    process: str = "one"
    headers: dict = field(default_factory=dict)
    takes: float = 2.0
    fate: str = "answered"
    """Or `esc`, where the user stops the reply; `refused`; or `lost`, after the model read it."""


@dataclass
class Exit:
    at: float
    process: str = "one"


def text(label, tokens):
    return (f"{label} " * (4 * tokens // (len(label) + 1) + 1))[: 4 * tokens]


def prompt(style, messages, system="", *, system_ttl="5m", marked=-1, **fields):
    """`messages` are texts, the user's first. Claude's are marked as its agents mark them."""
    turns = [{"role": ("user", "assistant")[n % 2], "content": m} for n, m in enumerate(messages)]
    body = {"model": MODELS[style], "max_tokens": 1000, "stream": True, **fields}
    if style == "kimi":
        opening = [{"role": "system", "content": system}] * bool(system)
        return {**body, "messages": opening + turns, "stream_options": {"include_usage": True}}
    turns[marked]["content"] = [block(turns[marked]["content"], "5m")]
    return {**body, "system": [block(system, system_ttl)] * bool(system), "messages": turns}


def block(words, ttl=None):
    marker = {"cache_control": {"type": "ephemeral", "ttl": ttl}} if ttl else {}
    return {"type": "text", "text": words, **marker}


def in_session(name, purpose=""):
    return {"x-keepwarm-session": name, "x-keepwarm-purpose": purpose}


class Workday:
    def __init__(self, style, settings, switches, lessons=()):
        self.provider = SimulatedProvider(style, **switches)
        self.calls, self.lessons, self.engines = [], list(lessons), {}
        self._settings, self._path = build_settings(settings), PATHS[style]
        self._inspections, self._entries = {}, {}
        self._pending, self._ids, self.now = [], count(), 0.0

    def play(self, script, until):
        for step in script:
            heappush(self._pending, (step.at, next(self._ids), step.process, step))
        while True:
            due = min(self.engines, key=lambda name: self.engines[name].wakeup_at, default=None)
            wakeup_at = self.engines[due].wakeup_at if due else math.inf
            at = min(wakeup_at, self._pending[0][0] if self._pending else math.inf)
            if at > until:
                self.now = until
                return self
            self.now = max(self.now, at)
            if at == wakeup_at:
                self._tell(due, protocol.Wakeup())
            else:
                self._take(*heappop(self._pending)[2:])

    @property
    def probes(self):
        return [call for call in self.calls if call.role is Role.PROBE]

    @property
    def requests(self):
        return [call for call in self.calls if call.role is not Role.PROBE]

    def shown(self, process="one"):
        engine = self.engines[process]
        sessions = (engine.status(name, self.now) for name in engine.sessions())
        return [conversation for session in sessions for conversation in session["conversations"]]

    def _take(self, process, step):
        if isinstance(step, Sent):
            self._send(step)
        elif isinstance(step, Exit):
            for session in self.engines[process].sessions() if process in self.engines else ():
                self._tell(process, protocol.Signalled(session, protocol.Signal.EXITED))
        else:
            self._tell(process, step)

    def _send(self, sent):
        if sent.process not in self.engines:
            self.engines[sent.process] = Engine(self._settings, sent.process)
            self._inspections[sent.process] = Inspection(ProxySpec((), {}))
            known = protocol.Recalled(list(self.lessons), list(self._entries.values()))
            self._tell(sent.process, known)
        route, body = Route("up", "https://provider.example"), json.dumps(sent.body).encode()
        headers = CIMultiDictProxy(CIMultiDict({"x-api-key": "sk-made-up", **sent.headers}))
        exchange = Exchange(
            route, route.url + self._path, dialect_at(self._path), headers, [body], self.now
        )
        inspection, id_ = self._inspections[sent.process], next(self._ids)
        self._tell(sent.process, inspection.request(id_, exchange, self._settings, ""))
        exchange.status = 429 if sent.fate == "refused" else 200
        if sent.fate != "refused":
            answer = self.provider.post(self._path, body, self.now)
            assert answer.status == 200, answer.body
            exchange.reply = answer.chunks[:1] if sent.fate == "esc" else answer.chunks
            if sent.fate == "esc":
                self.provider.abort(answer, self.now + sent.takes)
        if sent.fate == "lost":
            exchange.status = None
        finished = protocol.RequestFinished(id_, inspection.reply(id_, exchange))
        heappush(self._pending, (self.now + sent.takes, id_, sent.process, finished))

    def _tell(self, process, event):
        for command in self.engines[process].handle(event, self.now):
            news = None
            match command:
                case protocol.SendProbe(id_, capture, _, plain):
                    answer = self.provider.post(
                        self._path, probe_body(capture, plain=plain), self.now
                    )
                    reply = read_reply(capture.dialect, answer.status, {}, answer.body, 0)
                    finished = protocol.ProbeFinished(id_, reply)
                    heappush(self._pending, (self.now + 1, next(self._ids), process, finished))
                case protocol.SettleProbe(_, call) | protocol.RecordRequest(call):
                    self.calls.append(call)
                case protocol.Remember(lesson):
                    self.lessons.append(lesson)
                    news = protocol.Recalled([lesson])
                case protocol.Share(entries, _):
                    self._entries |= {entry.id: entry for entry in entries}
                    news = protocol.Recalled([], entries)
            for other, engine in self.engines.items():
                if news and other != process:
                    engine.handle(news, self.now)


@dataclass
class Verdict:
    """In dollars."""

    day: Workday
    unprobed_bill: float
    true_net: float
    spent: float
    reported_net: float

    @property
    def error(self):
        """As a share of what was truly saved plus what was spent."""
        turnover = self.true_net + 2 * self.spent
        return abs(self.reported_net - self.true_net) / turnover if turnover else 0.0


def judged(script, *, switches=None, lessons=(), after_s=7200, **settings):
    style = "kimi" if script[0].body["model"] == MODELS["kimi"] else "anthropic"
    typed = {"enabled": "true", "mode": "fixed", "cap": "0"}
    typed |= {key.replace("__", "."): str(value) for key, value in settings.items()}
    end = max(step.at for step in script) + after_s
    probed = Workday(style, typed, switches or {}, lessons).play(script, end)
    unprobed = Workday(style, {**typed, "enabled": "false"}, switches or {}).play(script, end)
    spent = sum(call.cost for call in probed.probes)
    saved = sum(call.saved for call in probed.requests)
    true_net = Decimal(unprobed.provider.bill - probed.provider.bill)
    bill = float(unprobed.provider.bill)
    return Verdict(probed, bill, float(true_net), to_usd(spent), to_usd(saved - spent))
