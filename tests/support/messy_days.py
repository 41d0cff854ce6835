"""Seeded working days, with everything that makes one request depend on another."""

import math
import random
from itertools import count

from keepwarm.engine.protocol import Background, Hold, Signal, Signalled
from keepwarm.simulator import SimulatedProvider
from tests.support.workday import (
    CLOUD_URL,
    KEY,
    PATHS,
    PLAIN_URL,
    Exit,
    Outside,
    Sent,
    Told,
    Weather,
    in_session,
    judged,
    prompt,
    text,
)

MISHAPS = ("fork", "rewind", "retry", "esc", "compaction", "resume", "hold", "subagent", "clear")
TROUBLES = ("outsiders", "strays", "slow", "background")
BACKGROUND = ("delegate", "delegate", "task", "task", "wake_up", "server")
SIDE_ASKS = (text("Suggest what I type next.", 300), text("Recap for my return.", 60))


class _Terminal:
    def __init__(self, day, system, ttl, at, key, history=None):
        self.day, self.system, self.ttl, self.at, self.key = day, system, ttl, at, key
        self.process, self.session = day.name("process"), day.name("session")
        self.says = day.random.choice(("nothing", "its session", "its turns", *["purposes"] * 2))
        self.history = history or [day.words(200, 8000)]
        self.reply, self.servers = day.words(20, 600), []

    def work(self, turns):
        draw = self.day.random
        self.send()
        for _ in range(turns):
            self.idle(self._idle_s())
            getattr(self, draw.choice(MISHAPS) if draw.random() < 0.4 else "turn")()
            if self.day.has_background and draw.random() < 0.12:
                getattr(self, draw.choice(BACKGROUND))()
        if draw.random() < 0.5:
            self.day.script.append(Exit(self.at + draw.uniform(1, 600), self.process))

    def send(self, messages=None, purpose="", fate="answered", agent="", wants_tool=False):
        system = f"{agent} {self.system}" if self.day.has_background and agent else self.system
        body = prompt(self.day.style, messages or self.history, system, system_ttl=self.ttl)
        headers = self._headers(purpose) | ({"x-keepwarm-agent": agent} if agent else {})
        takes = self.day.random.uniform(1, 25)
        if self.says == "its turns" and not (purpose or agent):
            self._tell(self.at - 0.01, Signalled(self.session, Signal.TURN_STARTED))
            self._tell(self.at + takes + 0.01, Signalled(self.session, Signal.SETTLED))
        sent = Sent(
            self.at, body, self.process, headers, takes, fate, self.key, wants_tool=wants_tool
        )
        self.day.script.append(sent)
        self.at += takes + self.day.random.uniform(0.1, 3)

    def idle(self, seconds):
        """Meanwhile the agent may ask things of its own, at any moment."""
        draw, messages = self.day.side_random, [*self.history, self.reply]
        delays = draw.uniform(0, 30), draw.uniform(0, min(seconds, 600))
        for ask, delay in zip(SIDE_ASKS, delays, strict=True):
            marked = draw.choice((-2, -2, -1))
            if self.day.has_sides and draw.random() < 0.6 and delay < seconds - 3:
                body = prompt(
                    self.day.style,
                    [*messages, ask],
                    self.system,
                    system_ttl=self.ttl,
                    marked=marked,
                )
                headers = self._headers("side" if self.says == "purposes" else "")
                side = Sent(
                    self.at + delay, body, self.process, headers, key=self.key, is_side=True
                )
                self.day.script.append(side)
        self.at += seconds

    def turn(self, fate="answered", wants_tool=False):
        self.history = [*self.history, self.reply, self.day.words(20, 4000)]
        self.reply = self.day.words(20, 600)
        self.send(fate=fate, wants_tool=wants_tool)

    def fork(self):
        _Terminal(self.day, self.system, self.ttl, self.at, self.key, self.history).branch()
        self.at += self._idle_s()
        self.turn()

    def branch(self):
        for _ in range(self.day.random.randint(1, 8)):
            self.turn()
            self.at += self.day.random.uniform(5, 200)

    def rewind(self):
        self.history = self.history[: max(1, len(self.history) - 2 * self.day.random.randint(1, 3))]
        self.turn()

    def retry(self):
        self.turn(self.day.random.choice(("refused", "lost")))
        self.send()

    def esc(self):
        self.turn("esc")
        self.at += self.day.random.uniform(2, 60)
        self.turn()

    def compaction(self):
        self.send([*self.history, self.reply, "Sum it all up."], "compaction")
        self.clear()

    def clear(self):
        self.history = [self.day.words(200, 3000)]
        self.send()

    def resume(self):
        self.day.script.append(Exit(self.at - 0.05, self.process))
        self.process = self.day.name("process")
        self.turn()

    def hold(self):
        self.turn()
        for_s = self.day.random.uniform(600, 2700)
        self._tell(self.at, Hold(self.session, self.at + for_s))
        self.idle(for_s * self.day.random.uniform(0.3, 1.1))
        self.turn()

    def subagent(self):
        self.turn()
        self.send([self.day.words(500, 3000)], agent=self.day.name("agent"))

    def delegate(self):
        """A subagent works, in the foreground or not, and its answer wakes the parent."""
        draw, agent = self.day.random, self.day.name("agent")
        self.turn(wants_tool=draw.random() < 0.3)
        messages, ends = [self.day.words(500, 3000)], self.at + self._work_s()
        while self.at < ends:
            self.send(messages, agent=agent, wants_tool=True)
            messages = [*messages, self.day.words(20, 300), self.day.words(20, 1000)]
            self.at += min(draw.lognormvariate(4.2, 1), 600)
        self.send(messages, agent=agent)
        self.turn()

    def task(self):
        self._wait(self._work_s(), [self.day.name("task")], math.inf)

    def wake_up(self):
        after_s = self.day.random.uniform(60, 3600)
        self._wait(after_s, [], self.at + after_s)

    def server(self):
        """It never ends, so it wakes nobody."""
        self.servers.append(self.day.name("server"))
        self._tell_background([], math.inf)

    def _wait(self, seconds, tasks, wakes_at):
        self._tell_background(tasks, wakes_at)
        self.at += seconds
        self.turn()
        self._tell_background([], math.inf)

    def _tell_background(self, tasks, wakes_at):
        """Only some agents can."""
        if self.says in ("its turns", "purposes"):
            self._tell(self.at, Background(self.session, [*self.servers, *tasks], wakes_at))

    def _work_s(self):
        """Eight minutes at the median, and over half an hour one time in ten."""
        return min(self.day.random.lognormvariate(6.2, 1), 2 * 3600)

    def _headers(self, purpose):
        return {} if self.says == "nothing" else in_session(self.session, purpose)

    def _tell(self, at, event):
        self.day.script.append(Told(at, event, self.process))

    def _idle_s(self):
        """Mostly seconds, now and then minutes, and sometimes an hour."""
        draw = self.day.random
        return min(draw.lognormvariate(4.6, 1.6), 3 * 3600) + 1


class MessyDay:
    """Of `sides` and the `TROUBLES`, only background work changes what else happens in it."""

    def __init__(self, seed, turns=12, *, sides=True, troubles=()):
        self.random, self.side_random = random.Random(seed), random.Random(f"sides {seed}")
        self._numbers, self.script, self.has_sides = count(), [], sides
        self.has_background = "background" in troubles
        self.style = self.random.choice(("anthropic", "kimi"))
        on_cloud = self.style == "anthropic" and self.random.random() < 0.4
        self.url = CLOUD_URL if on_cloud else PLAIN_URL
        projects = [self.words(3000, 25_000) for _ in range(2)]
        openings = []
        for _ in range(self.random.randint(2, 4)):
            # A folder's name at the end of the system prompt makes two terminals part in mid-block.
            system = self.random.choice(projects) + self.random.choice(("", self.name(" folder")))
            ttl, key = self.random.choice(("5m", "5m", "1h")), self.random.choice((KEY, KEY, "two"))
            _Terminal(self, system, ttl, self.random.uniform(0, 1800), key).work(turns)
            openings.append((system, ttl, key))
        draw = random.Random(f"troubles {seed}")
        stray_share, slowest_s = draw.choice((0.01, 0.05, 0.1, 0.2)), draw.uniform(5, 40)
        self.weather = Weather(
            stray_share if "strays" in troubles else 0.0, slowest_s if "slow" in troubles else 1.0
        )
        if "outsiders" in troubles:
            self.script += self._outsider(draw, *draw.choice(openings))
        self.script.sort(key=lambda step: not isinstance(step, Sent))

    def _outsider(self, draw, system, ttl, key):
        """A terminal without keepwarm, which works all day, for a while, or now and then."""
        end = max(step.at for step in self.script)
        habit = draw.choice(("all day", "a while", "now and then"))
        at = 0.0
        if habit == "a while":
            at, end = sorted((draw.uniform(0, end), draw.uniform(0, end)))
        while at < end:
            body = prompt(self.style, [f"Outside at {at}."], system, system_ttl=ttl)
            yield Outside(at, body, key)
            at += draw.expovariate(1 / 600) if habit == "now and then" else draw.uniform(20, 280)

    def judged(self, mode):
        """With the default limits."""
        settings = {"mode": mode, "cap": "", "route__up__lifetime": "5m"}
        return judged(self.script, url=self.url, weather=self.weather, **settings)

    def expired_returns(self, verdict):
        """The turns that read under nine tenths of what a cache that forgets nothing would give."""
        sent = [step for step in self.script if isinstance(step, Sent) and step.fate != "refused"]
        providers, could_read = {}, []
        for step in sorted(sent, key=lambda step: step.at):
            key = step.key if self.url == PLAIN_URL else KEY
            if key not in providers:
                providers[key] = SimulatedProvider(self.style, lifetime=1e9, long_lifetime=1e9)
            if not step.is_side:
                could_read.append(
                    providers[key].post(PATHS[self.style], step.body, 0).cached_tokens
                )
        pairs = zip(verdict.day.tokens_read, could_read, strict=True)
        return sum(read < 0.9 * most for read, most in pairs)

    def name(self, kind):
        return f"{kind}-{next(self._numbers)}"

    def words(self, fewest, most):
        return text(self.name("words"), self.random.randint(fewest, most))
