"""Two made-up weeks of work, which fill the demo's dashboard."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from random import Random

from keepwarm.demo.stage import Cue, Script, SimulatedRoute, staged

_KIMI = SimulatedRoute("kimi", "kimi-k3", lifetime_s=300, miss_rate=0.01)
_CLAUDE = SimulatedRoute("anthropic", "claude-sonnet-5", lifetime_s=300)
_PLAN = SimulatedRoute(
    "kimi-coding", "k3", lifetime_s=780
)  # Documented nowhere, so it has to be learned.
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
    cues = [*_ended_sessions(now), *_running_sessions(now)]
    async with staged([_KIMI, _CLAUDE, _PLAN], cues[0].at, probes=True) as stage:
        await stage.play(cues)
        await stage.skip_to(time.time())
        yield


def _ended_sessions(now: float) -> Iterator[Cue]:
    dice = Random(7)
    for number, task in enumerate(_TASKS):
        user_agent, route = _USERS[number % len(_USERS)]
        start = now - _DAYS * _DAY_S * (1 - number / len(_TASKS)) + dice.uniform(0, 6 * 3600)
        script = Script(task, route, user_agent, start, route.model)
        script.ask(0, dice.randrange(25_000, 90_000))
        is_abandoned = number % 5 == 3
        for _ in range(2 if is_abandoned else dice.randrange(7, 13)):
            if dice.random() < _MISHAP_CHANCE:
                _break_the_prefix(script, dice)
            script.ask(dice.uniform(20, 200) if is_abandoned else _away_s(dice))
        script.quit(3600 if is_abandoned else dice.uniform(10, 400))
        yield from script.cues


def _running_sessions(now: float) -> Iterator[Cue]:
    sessions = (
        ("tidy-the-docs", _USERS[2], 30_000, (90, 420, 50), 2900),
        ("trace-slow-query", _USERS[1], 55_000, (60, 900, 150, 1100), 320),
        ("migrate-to-v2", _USERS[0], 70_000, (70, 480, 160, 790, 110, 2700, 130, 1010, 380), 95),
    )
    for name, (user_agent, route), tokens, idle_periods_s, idle_s in sessions:
        script = Script(name, route, user_agent, now - idle_s - sum(idle_periods_s), route.model)
        script.ask(0, tokens)
        for away_s in idle_periods_s:
            script.ask(away_s)
        yield from script.cues


def _away_s(dice: Random) -> float:
    """Mostly a quick answer, often some reading, now and then a meeting."""
    low_s, high_s = dice.choices([(20, 240), (330, 1400), (2400, 4500)], [50, 43, 7])[0]
    return dice.uniform(low_s, high_s)


def _break_the_prefix(script: Script, dice: Random) -> None:
    match dice.choice(("tools", "system", "history", "effort", "model")):
        case "tools":
            script.tools.insert(1, f"mcp_search_{len(script.tools)}")
        case "system":
            script.system += f" It is now {time.ctime(script.at)}."
        case "history":
            script.history[0] = "[Long output trimmed.] " + script.history[0][8000:]
        case "effort":
            script.effort = "low" if script.effort == "high" else "high"
        case "model" if script.route is _KIMI:
            script.model = "kimi-k3.1-pro"
