"""A script of real request bodies, played against the simulator on a virtual clock.

Each process has its own inspection and engine, and they share a real ledger, as
proxies do. The truth is the simulator's own bill, for the same script with probes and without.
"""

import json
import math
import random
import tempfile
import time
from dataclasses import dataclass, field, replace
from heapq import heappop, heappush
from itertools import count
from pathlib import Path
from typing import NamedTuple

from multidict import CIMultiDict, CIMultiDictProxy

from keepwarm.control.spec import ProxySpec, Route
from keepwarm.engine import protocol
from keepwarm.engine.calls import Role
from keepwarm.engine.engine import Engine
from keepwarm.money import to_usd
from keepwarm.server.events import Inspection
from keepwarm.server.exchange import Exchange
from keepwarm.server.probe import probe_body
from keepwarm.server.status import session_status
from keepwarm.server.totals import Totals
from keepwarm.simulator import SimulatedProvider
from keepwarm.store.keys import build_settings
from keepwarm.store.ledger import Ledger
from keepwarm.store.rows import row_of
from keepwarm.wire.endpoints import dialect_at
from keepwarm.wire.reply import read_reply

PATHS = {"anthropic": "/v1/messages", "kimi": "/v1/chat/completions"}
MODELS = {"anthropic": "claude-sonnet-4-6", "kimi": "kimi-k3"}
PER_TOKEN = {"route.up.provider": "per-token"}
KEY, PLAIN_URL = "sk-made-up", "https://provider.example"
CLOUD_URL = "https://made-up.services.ai.azure.com/anthropic"


@dataclass
class Sent:
    at: float
    body: dict
    process: str = "one"
    headers: dict = field(default_factory=dict)
    takes: float = 2.0
    fate: str = "answered"
    """Or `esc`, where the user stops the reply; `refused`; or `lost`, after the model read it."""
    key: str = KEY
    """Each has a cache of its own, except on a cloud."""
    is_side: bool = False
    """The truth, whatever the request says."""
    wants_tool: bool = False


@dataclass
class Outside:
    """A request that keepwarm never sees. It uses the cache, but is on someone else's bill."""

    at: float
    body: dict
    key: str = KEY
    process: str = ""


class Weather(NamedTuple):
    """What a live provider adds. The same requests miss, whether or not probes are sent."""

    stray_share: float = 0.0
    slowest_probe_s: float = 1.0
    """A probe takes from one second to this long, and a quarter of the excess is its upload."""


CALM = Weather()


class _Arrival(NamedTuple):
    probe: protocol.SendProbe
    key: str
    body: bytes
    ends_at: float


@dataclass
class Exit:
    at: float
    process: str = "one"


@dataclass
class Told:
    """An order or a signal. It is dropped if its process has had no request yet."""

    at: float
    event: object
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


class _Process:
    def __init__(self, name, settings):
        self.engine, self.inspection = Engine(settings, name), Inspection(ProxySpec((), {}))
        self.totals, self.reservations = Totals(), {}
        self.lessons_read = self.entries_read = 0


class Workday:
    def __init__(self, style, settings, switches, lessons=(), url=PLAIN_URL, weather=CALM):
        self._weather = weather
        self.provider = SimulatedProvider(style, **switches)
        self.providers = {KEY: self.provider}
        self.calls, self.lessons, self.engines = [], list(lessons), {}
        self.tokens_read = []
        """By each request of a turn that was answered, in the provider's own count."""
        self._settings, self._path = build_settings(PER_TOKEN | settings), PATHS[style]
        self._style, self._switches, self._route = style, switches, Route("up", url)
        self._folder = tempfile.TemporaryDirectory()
        self.ledger, self._epoch = Ledger(Path(self._folder.name, "ledger.db")), time.time()
        with self.ledger.database.reading() as db:
            self._db = db
        self._db.execute("PRAGMA synchronous = OFF")
        self.ledger.remember(self.lessons)
        self._processes, self._pending, self._ids, self.now = {}, [], count(), 0.0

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

    def bypass(self, script):
        """Sends the script's requests straight to the provider, as if keepwarm were not there."""
        for step in sorted(script, key=lambda step: step.at):
            self.now = step.at
            if isinstance(step, Outside):
                self._take("", step)
            elif isinstance(step, Sent) and step.fate != "refused":
                self._deliver(step, json.dumps(step.body).encode())
        return self

    @property
    def probes(self):
        return [call for call in self.calls if call.role is Role.PROBE]

    @property
    def requests(self):
        return [call for call in self.calls if call.role is not Role.PROBE]

    @property
    def bill(self):
        return sum(provider.bill for provider in self.providers.values())

    def booked(self, column):
        """In dollars, from the ledger's totals."""
        return to_usd(
            self._db.execute(f"SELECT coalesce(sum({column}), 0) FROM totals").fetchone()[0]
        )

    def sessions(self, process="one"):
        own = self._processes[process]
        running = [session for session in own.engine.sessions.values() if not session.ended]
        own.totals.stale.update(session.name for session in running)
        self._catch_up(process)
        return [session_status(own.engine, own.totals, session, self.now) for session in running]

    def shown(self, process="one"):
        return [one for session in self.sessions(process) for one in session["conversations"]]

    def _take(self, process, step):
        if isinstance(step, Sent):
            self._send(step)
        elif isinstance(step, Outside):
            provider = self._provider_for(step.key)
            answer = self._post(provider, step.body)
            provider.bill -= answer.usd
        elif isinstance(step, _Arrival):
            self._answer(process, *step)
        elif process not in self.engines:
            return
        elif isinstance(step, Exit):
            for session in list(self.engines[process].sessions):
                self._tell(process, protocol.Signalled(session, protocol.Signal.EXITED))
        else:
            self._tell(process, step.event if isinstance(step, Told) else step)

    def _provider_for(self, key):
        key = key if self._route.url == PLAIN_URL else KEY
        if key not in self.providers:
            self.providers[key] = SimulatedProvider(self._style, **self._switches)
        return self.providers[key]

    def _post(self, provider, body):
        if share := self._weather.stray_share:
            is_stray = random.Random(f"stray {self.now}").random() < share
            provider.cache.rules = replace(provider.rules, miss_rate=float(is_stray))
        return provider.post(self._path, body, self.now)

    def _deliver(self, sent, body):
        provider = self._provider_for(sent.key)
        answer = self._post(provider, body)
        assert answer.status == 200, answer.body
        if sent.fate == "esc":
            provider.abort(answer, self.now + sent.takes)
        return answer

    def _send(self, sent):
        if sent.process not in self.engines:
            self._processes[sent.process] = _Process(sent.process, self._settings)
            self.engines[sent.process] = self._processes[sent.process].engine
        route, body = self._route, json.dumps(sent.body).encode()
        headers = CIMultiDictProxy(CIMultiDict({"x-api-key": sent.key, **sent.headers}))
        exchange = Exchange(
            route, route.url + self._path, dialect_at(self._path), headers, [body], self.now
        )
        inspection, id_ = self._processes[sent.process].inspection, next(self._ids)
        self._tell(sent.process, inspection.request(id_, exchange, self._settings, ""))
        exchange.status = 429 if sent.fate == "refused" else 200
        if sent.fate != "refused":
            answer = self._deliver(sent, body)
            self.tokens_read += [answer.cached_tokens] * (not sent.is_side)
            exchange.reply = answer.chunks[:1] if sent.fate == "esc" else answer.chunks
        if sent.fate == "lost":
            exchange.status = None
        reply = replace(inspection.reply(exchange), wants_tool=sent.wants_tool)
        finished = protocol.RequestFinished(id_, reply)
        finished.list_price = inspection.hosts.learn(id_, finished.reply)
        heappush(self._pending, (self.now + sent.takes, id_, sent.process, finished))

    def _tell(self, process, event):
        self._catch_up(process)
        self._obey(process, event)

    def _catch_up(self, process):
        own, ledger = self._processes[process], self.ledger
        lessons, own.lessons_read = ledger.recall(own.lessons_read, not_from=process)
        entries, own.entries_read = ledger.shared(own.entries_read, process)
        if lessons or entries:
            moved = [entry.moved(-self._epoch) for entry in entries]
            self._obey(process, protocol.Recalled(lessons, moved))
        if not own.reservations:
            stale, own.totals.stale = own.totals.stale, set()
            for session in stale:
                sums, against_cap, _ = ledger.session_totals(session)
                own.totals.correct({session: sums})
                self._obey(process, protocol.Spent(session, against_cap, sums.saved))

    def _obey(self, process, event):
        own = self._processes[process]
        for command in own.engine.handle(event, self.now):
            match command:
                case protocol.SendProbe():
                    self._probe(process, command)
                case protocol.SettleProbe(id_, call):
                    self.ledger.settle(*own.reservations.pop(id_), self._noted(process, call))
                case protocol.RecordRequest(call):
                    self.ledger.record([self._noted(process, call)])
                case protocol.Remember(lesson):
                    self.lessons.append(lesson)
                    self.ledger.remember([lesson], process)
                case protocol.CacheChanged(entries, dropped):
                    self.ledger.share([one.moved(self._epoch) for one in entries], dropped, process)

    def _noted(self, process, call):
        self.calls.append(call)
        row = row_of(call, self._epoch + call.started, process)
        self._processes[process].totals.add(row)
        return row

    def _probe(self, process, probe):
        row = row_of(probe.call, self._epoch + self.now, process)
        limits = self._settings.under_hold() if probe.held else self._settings
        row_id = self.ledger.reserve(row._replace(extra=probe.miss_surcharge), limits)
        if not isinstance(row_id, int):
            self._obey(process, protocol.ProbeWithheld(probe.id, row_id))
            return
        self._processes[process].reservations[probe.id] = row_id, row
        takes = random.Random(f"probe {self.now}").uniform(1, self._weather.slowest_probe_s)
        body = probe_body(probe.capture, plain=probe.plain)
        arrival = _Arrival(probe, probe.capture.headers["x-api-key"], body, self.now + takes)
        heappush(self._pending, (self.now + (takes - 1) / 4, next(self._ids), process, arrival))

    def _answer(self, process, probe, key, body, ends_at):
        answer = self._post(self._provider_for(key), body)
        reply = read_reply(probe.capture.dialect, answer.status, {}, answer.body, 0)
        finished = protocol.ProbeFinished(probe.id, reply)
        heappush(self._pending, (ends_at, next(self._ids), process, finished))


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


def judged(
    script, *, switches=None, lessons=(), after_s=7200, url=PLAIN_URL, weather=CALM, **settings
):
    """Unless the settings say otherwise: `fixed`, with no cap on a session."""
    style = "kimi" if script[0].body["model"] == MODELS["kimi"] else "anthropic"
    typed = {"enabled": "true", "mode": "fixed", "cap": "0"}
    typed |= {key.replace("__", "."): str(value) for key, value in settings.items()}
    end, switches = max(step.at for step in script) + after_s, switches or {}
    probed = Workday(style, typed, switches, lessons, url, weather).play(script, end)
    unprobed = Workday(style, typed, switches, (), url, weather).bypass(script)
    true_net = float(unprobed.bill - probed.bill)
    spent, net = probed.booked("spent"), probed.booked("saved - spent")
    return Verdict(probed, float(unprobed.bill), true_net, spent, net)
