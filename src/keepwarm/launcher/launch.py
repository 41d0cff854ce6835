"""From a typed command to an agent behind its proxy."""

import os
import shutil
import signal
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from keepwarm.agents.base import Agent, Invocation, Link, agent_for, loopback_exemption
from keepwarm.control.spec import ProxySpec, Route, check_route, listen, new_secret
from keepwarm.errors import KeepwarmError
from keepwarm.launcher.foreground import run_in_foreground
from keepwarm.launcher.summary import summary
from keepwarm.launcher.supervisor import Supervisor
from keepwarm.store.keys import conflicts
from keepwarm.store.settings import LiveSettings
from keepwarm.text import counted


def launch(
    typed: Invocation,
    chosen: Sequence[Route],
    overrides: dict[str, str],
    say: Callable[[str], None],
) -> int:
    """Returns the agent's exit status. `say` is only called while the agent is not running."""
    program = typed.command[0]
    if not shutil.which(program):
        if os.sep in program and Path(program).exists():
            raise KeepwarmError(f"{program} is not an executable file")
        raise KeepwarmError(f"{program}: command not found; install it, or check your PATH")
    agent = agent_for(program)
    if not agent.talks_to_a_model(typed):
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these; exec would too.
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(program, list(typed.command), typed.environment)

    spec = ProxySpec(
        routes_for(agent, typed, chosen), overrides, agent=agent.name, secret=new_secret()
    )
    spec = replace(spec, session=f"run-{spec.name}")
    settings = LiveSettings(overrides, spec.given_at)
    for route in spec.routes:
        check_route(route, settings.current)
    for warning in conflicts(settings.current):
        say(f"warning: {warning}")
    with listen() as listener, tempfile.TemporaryDirectory(prefix="keepwarm-") as scratch:
        routed = agent.behind(typed, Link(spec, listener.getsockname()[1], Path(scratch)))
        routed = routed.routed(loopback_exemption(routed.environment))
        with Supervisor(spec, listener) as supervisor:
            returncode = run_in_foreground(routed)
    if supervisor.restarts:
        say(f"the proxy died and was restarted {counted(supervisor.restarts, 'time')}")
    settings.refresh()
    for line in summary(spec, agent, chosen, enabled=settings.current.enabled):
        say(line)
    return returncode


def routes_for(agent: Agent, typed: Invocation, chosen: Sequence[Route]) -> tuple[Route, ...]:
    routes = {route.name: route for route in agent.routes(typed, chosen)}
    for route in chosen:
        routes[route.name] = replace(routes.get(route.name, route), url=route.url)
    return tuple(routes.values())
