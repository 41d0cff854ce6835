"""The time that the plugin adds to the real Claude Code, against the simulator.

Run it as `scripts/isolated.sh .venv/bin/python -m bench.claude_mod [ROUNDS]`. Users with and
without the plugin take turns, and a second one without it shows the noise.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import psutil

from keepwarm.simulator import Simulator
from tests.support.real import Sandbox, wait_until
from tests.support.real_agents import set_up_claude

PACE_S = 0.033
"""Between the events of a reply, which then takes about a second."""
SETTLE_S = 1.5
"""So that one user's helper has ended before the next user is timed."""
SILENT_S = 3
"""After so long without an answer, the mod takes its helper for stopped."""
STREAMS = "-p", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


def timed(act: Callable[[], object]) -> float:
    started = time.perf_counter()
    act()
    return time.perf_counter() - started


def turn(agent: subprocess.Popen) -> None:
    prompt = {"type": "user", "message": {"role": "user", "content": "Go on."}}
    print(json.dumps(prompt), file=agent.stdin, flush=True)
    next(line for line in agent.stdout if json.loads(line)["type"] == "result")


def one_prompt(user: Sandbox) -> dict[str, float]:
    time.sleep(SETTLE_S)
    return {"`claude -p`": timed(lambda: user.run("claude", "-p", "Hello."))}


def session(user: Sandbox, stopped_for_s: float = 0) -> dict[str, float]:
    """Its requests have 1 MB. At the end the helper, if there is one, is stopped."""
    long = user.write("long.txt", 'The "quince" is ripe.\n' * 38_000)
    with user.start("claude", "--append-system-prompt-file", long, *STREAMS, **PIPES) as agent:
        turn(agent)
        time.sleep(SETTLE_S)
        times = {"A turn": timed(lambda: turn(agent))}
        files = Path(user.env["KEEPWARM_HOME"]).glob(f"proxies/claude-{agent.pid}.json")
        workers = [psutil.Process(json.loads(path.read_text())["pid"]) for path in files]
        helpers = [*workers, *(worker.parent() for worker in workers)]
        for process in helpers:
            process.suspend()
        times["A turn, helper stopped"] = timed(lambda: turn(agent))
        time.sleep(stopped_for_s)
        times[f"The exit, {stopped_for_s:g} s after that turn"] = timed(agent.communicate)
    for process in helpers:
        process.resume()
    return times


def late_exit(user: Sandbox) -> dict[str, float]:
    return {name: s for name, s in session(user, SILENT_S).items() if name.startswith("The exit")}


def main(rounds: int) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        provider = stack.enter_context(Simulator("anthropic"))
        users = [Sandbox.create(folder / name, folder / name / "kw", folder) for name in "abc"]
        for user in users:
            set_up_claude(user, provider.url)
        users[1].run("keepwarm", "install", "claude")

        def counted() -> int:
            return json.loads(users[1].run("keepwarm", "report", "--json").stdout)["requests"]

        print("| | Alone | Added by the plugin | Noise |\n|---|--:|--:|--:|")
        for measure, provider.pace in ((one_prompt, 0.0), (session, PACE_S), (late_exit, 0.0)):
            times = [[measure(user) for user in users] for _ in range(rounds + 1)][1:]
            for name in times[0][0]:
                alone, *others = (1000 * median(n[at][name] for n in times) for at in range(3))
                added = " | ".join(f"{each - alone:+.0f} ms" for each in others)
                print(f"| {name} | {alone:.0f} ms | {added} |", flush=True)
            wait_until(lambda: counted() > rounds, "the plugin to count every call")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 15)
