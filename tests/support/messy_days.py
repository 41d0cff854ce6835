"""Seeded working days, with everything that makes one request depend on another."""

import random
from itertools import count

from tests.support.workday import Exit, Sent, in_session, prompt, text

MISHAPS = ("fork", "rewind", "retry", "esc", "compaction", "resume", "aside", "subagent", "clear")


class _Terminal:
    def __init__(self, day, system, ttl, at, history=None):
        self.day, self.system, self.ttl, self.at = day, system, ttl, at
        self.process, self.session = day.name("process"), day.name("session")
        self.is_named = day.random.random() < 0.8
        self.history = history or [day.words(200, 8000)]

    def work(self, turns):
        draw = self.day.random
        self.send()
        for _ in range(turns):
            self.at += self._idle_s()
            getattr(self, draw.choice(MISHAPS) if draw.random() < 0.4 else "turn")()
        if draw.random() < 0.5:
            self.day.script.append(Exit(self.at + draw.uniform(1, 600), self.process))

    def send(self, messages=None, purpose="", fate="answered", agent=""):
        body = prompt(self.day.style, messages or self.history, self.system, system_ttl=self.ttl)
        headers = in_session(self.session, purpose) if self.is_named else {}
        headers |= {"x-keepwarm-agent": agent} if agent else {}
        takes = self.day.random.uniform(1, 25)
        self.day.script.append(Sent(self.at, body, self.process, headers, takes, fate))
        self.at += takes + self.day.random.uniform(0.1, 3)

    def turn(self, fate="answered"):
        self.history = [*self.history, self.day.words(20, 600), self.day.words(20, 4000)]
        self.send(fate=fate)

    def fork(self):
        _Terminal(self.day, self.system, self.ttl, self.at, self.history).branch()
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
        self.send([*self.history, "done", "Sum it all up."], "compaction")
        self.clear()

    def clear(self):
        self.history = [self.day.words(200, 3000)]
        self.send()

    def resume(self):
        self.day.script.append(Exit(self.at - 0.05, self.process))
        self.process = self.day.name("process")
        self.turn()

    def aside(self):
        self.turn()
        self.send([*self.history, "done", "Suggest what I type next."], "side")

    def subagent(self):
        self.turn()
        self.send([self.day.words(500, 3000)], agent=self.day.name("agent"))

    def _idle_s(self):
        """Mostly seconds, now and then minutes, and sometimes an hour."""
        draw = self.day.random
        return min(draw.lognormvariate(4.6, 1.6), 3 * 3600) + 1


class MessyDay:
    def __init__(self, seed, turns=12):
        self.random, self._numbers, self.script = random.Random(seed), count(), []
        self.style = self.random.choice(("anthropic", "kimi"))
        projects = [self.words(3000, 25_000) for _ in range(2)]
        for _ in range(self.random.randint(2, 4)):
            # A folder's name at the end of the system prompt makes two terminals part in mid-block.
            system = self.random.choice(projects) + self.random.choice(("", self.name(" folder")))
            ttl = self.random.choice(("5m", "5m", "1h"))
            _Terminal(self, system, ttl, self.random.uniform(0, 1800)).work(turns)

    def name(self, kind):
        return f"{kind}-{next(self._numbers)}"

    def words(self, fewest, most):
        return text(self.name("words"), self.random.randint(fewest, most))
