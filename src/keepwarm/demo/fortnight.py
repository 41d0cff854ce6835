"""Two made-up weeks of work, which fill the demo's dashboard."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from random import Random

from keepwarm.demo.script import Seller, Step, Visit
from keepwarm.demo.stage import staged

_KIMI = Seller("kimi", "kimi-k3", lifetime_s=300, miss_rate=0.01)
_CLAUDE = Seller("anthropic", "claude-sonnet-5", lifetime_s=300)
_PLAN = Seller("kimi-coding", "k3", lifetime_s=780)  # Documented nowhere, so it has to be learned.
_USERS = (("pi/1", _KIMI), ("kimi-code/1", _PLAN), ("claude-cli/1", _CLAUDE))
_TASKS = """fix-flaky-login port-the-parser billing-export upgrade-postgres search-ranking
    dark-mode retry-budget audit-log speed-up-ci rate-limiter onboarding-mail csv-import
    split-the-monolith cache-headers release-notes sso-callback image-resize webhook-retries
    typed-config memory-leak""".split()  # noqa: SIM905
_DAY_S, _DAYS = 86400, 14
_MISHAP_CHANCE = 0.09


@asynccontextmanager
async def fortnight() -> AsyncIterator[None]:
    """For use inside `scratch_home`. Its last sessions go on running, in real time."""
    now = time.time()
    steps = [*_ended_sessions(now), *_running_sessions(now)]
    async with staged([_KIMI, _CLAUDE, _PLAN], steps[0].at, probes=True) as stage:
        await stage.play(steps)
        await stage.skip_to(time.time())
        yield


def _ended_sessions(now: float) -> Iterator[Step]:
    dice = Random(7)
    for number, task in enumerate(_TASKS):
        user_agent, seller = _USERS[number % len(_USERS)]
        start = now - _DAYS * _DAY_S * (1 - number / len(_TASKS)) + dice.uniform(0, 6 * 3600)
        visit = Visit(task, seller, user_agent, start, seller.model)
        visit.ask(0, dice.randrange(25_000, 90_000))
        is_abandoned = number % 5 == 3
        for _ in range(2 if is_abandoned else dice.randrange(7, 13)):
            if dice.random() < _MISHAP_CHANCE:
                _break_the_prefix(visit, dice)
            visit.ask(dice.uniform(20, 200) if is_abandoned else _pause_s(dice))
        visit.quit(3600 if is_abandoned else dice.uniform(10, 400))
        yield from visit.steps


def _running_sessions(now: float) -> Iterator[Step]:
    sessions = (
        ("tidy-the-docs", _USERS[2], 30_000, (90, 420, 50), 2900),
        ("trace-slow-query", _USERS[1], 55_000, (60, 900, 150, 1100), 320),
        ("migrate-to-v2", _USERS[0], 70_000, (70, 480, 160, 790, 110, 2700, 130, 1010, 380), 95),
    )
    for name, (user_agent, seller), tokens, pauses_s, idle_s in sessions:
        visit = Visit(name, seller, user_agent, now - idle_s - sum(pauses_s), seller.model)
        visit.ask(0, tokens)
        for pause_s in pauses_s:
            visit.ask(pause_s)
        yield from visit.steps


def _pause_s(dice: Random) -> float:
    """Mostly a quick answer, often some reading, now and then a meeting."""
    low_s, high_s = dice.choices([(20, 240), (330, 1400), (2400, 4500)], [50, 43, 7])[0]
    return dice.uniform(low_s, high_s)


def _break_the_prefix(visit: Visit, dice: Random) -> None:
    match dice.choice(("tools", "system", "history", "effort", "model")):
        case "tools":
            visit.tools.insert(1, f"mcp_search_{len(visit.tools)}")
        case "system":
            visit.system += f" It is now {time.ctime(visit.at)}."
        case "history":
            visit.history[0] = "[Long output trimmed.] " + visit.history[0][8000:]
        case "effort":
            visit.effort = "low" if visit.effort == "high" else "high"
        case "model" if visit.seller is _KIMI:
            visit.model = "kimi-k3.1-pro"
