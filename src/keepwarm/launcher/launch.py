"""From a typed command to an agent behind its proxy."""

import dataclasses
import importlib
import os
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from keepwarm.agents.base import Agent, Invocation, Link, agent_for
from keepwarm.control.registry import Address, Unreachable
from keepwarm.control.spec import LOOPBACK, ProxySpec, Route, check_route, new_secret
from keepwarm.errors import KeepwarmError
from keepwarm.launcher.foreground import run_in_foreground
from keepwarm.launcher.spawning import HeadStart
from keepwarm.launcher.supervisor import Supervisor
from keepwarm.launcher.wrapped import become
from keepwarm.store.keys import conflicts
from keepwarm.store.settings import LiveSettings
from keepwarm.text import counted, printable
from keepwarm.why.misses import Seen


def launch(
    typed: Invocation,
    chosen: Sequence[Route],
    overrides: dict[str, str],
    say: Callable[[str], None],
    *,
    fail_open: bool = False,
    fail_on_miss: bool = False,
    head_start: HeadStart | None = None,
) -> int:
    """Returns the agent's exit status. `say` is only called while the agent is not running."""
    program, typed = typed.command[0], dataclasses.replace(typed, overrides=overrides)
    _check_program(typed)

    with ExitStack() as stack:
        try:
            if head_start:
                stack.enter_context(closing(head_start))
            agent = agent_for(program)
            if not agent.talks_to_a_model(typed):
                stack.close()
                become(typed.command, typed.environment)
            start = head_start or stack.enter_context(closing(HeadStart()))
            spec = _spec_for(agent, routes_for(agent, typed, chosen), overrides)
            spec = replace(spec, mcp_servers=agent.mcp_servers(typed), network=agent.network(typed))
            settings = _checked_settings(spec, say)
            scratch = TemporaryDirectory(prefix="keepwarm-", ignore_cleanup_errors=True)
            link = Link(spec, start.listener.getsockname()[1], Path(stack.enter_context(scratch)))
            routed = agent.behind(typed, link)
            stack.callback(_tidy_up, agent, typed, link)
            routed = routed.routed({"KEEPWARM_PROXY": str(link.proxy_file)})
            supervisor = stack.enter_context(Supervisor(spec, start.listener, start.proxy))
            if not (supervisor.standby.serves_every_route or supervisor.has_started()):
                raise KeepwarmError(supervisor.failure)
        except Exception as error:
            if not fail_open:
                raise
            stack.close()
            say(f"{Path(program).name} starts without keepwarm: {_in_words(error)}")
            become(typed.command, typed.environment)
        threading.Thread(target=_load_summary, args=[supervisor], daemon=True).start()
        returncode = run_in_foreground(routed, supervisor.outlive_us_for)
        seen = Seen(misses=[], judged=0) if supervisor.is_starting else _seen(link)

    try:
        from keepwarm.launcher.summary import costliest, summary

        for line in _news_of(supervisor):
            say(line)
        settings.refresh()
        named = costliest(seen["misses"] if seen and not fail_on_miss else [])
        for line in chain(summary(spec, agent, chosen, settings.current, returncode), named):
            say(line)
    except Exception as error:  # keepwarm may have been replaced meanwhile. The status stands.
        say(f"no summary: {_in_words(error)}")
    if fail_on_miss:
        from keepwarm.launcher.summary import verdict

        if complaint := verdict(None if supervisor.restarts or supervisor.failure else seen):
            say(complaint)
            return returncode or 1
    return returncode


def _check_program(typed: Invocation) -> None:
    program = typed.command[0]
    if not shutil.which(program, path=typed.environment.get("PATH")):
        if os.sep in program and Path(program).exists():
            raise KeepwarmError(f"{program} is not an executable file")
        raise KeepwarmError(f"{program}: command not found; install it, or check your PATH")


def _news_of(supervisor: Supervisor) -> Iterator[str]:
    if supervisor.failure and (supervisor.standby.forwarded or not supervisor.restarts):
        unseen = counted(supervisor.standby.forwarded, "request")
        yield f"{unseen} went on without being counted or kept warm: {supervisor.failure}"
    if supervisor.restarts:
        yield f"the proxy died and was restarted {counted(supervisor.restarts, 'time')}"
    if supervisor.ended_a_hold:
        yield "the hold has ended with the agent, so the cache is no longer kept warm"


def _seen(link: Link) -> Seen | None:
    """None if the proxy does not answer."""
    proxy = Address(os.getpid(), LOOPBACK, link.port, link.spec.control_token)
    with suppress(Unreachable):
        seen: Seen = proxy.ask("why", {})
        return seen
    return None


def _load_summary(supervisor: Supervisor) -> None:
    """While the agent runs, so that neither its start nor its end waits for this."""
    supervisor.has_started()
    with suppress(Exception):
        importlib.import_module("keepwarm.launcher.summary")


def _tidy_up(agent: Agent, typed: Invocation, link: Link) -> None:
    with suppress(OSError):
        agent.afterwards(typed, link)


def _spec_for(agent: Agent, routes: tuple[Route, ...], overrides: dict[str, str]) -> ProxySpec:
    spec = ProxySpec(routes, overrides, agent=agent.name)
    secret = "" if agent.url_is_public else new_secret()
    return replace(spec, session=f"run-{spec.name}", secret=secret)


def _checked_settings(spec: ProxySpec, say: Callable[[str], None]) -> LiveSettings:
    settings = LiveSettings(spec.overrides)
    for route in spec.routes:
        check_route(route, settings.current)
        spec.network.proxy_for(route.url)  # It refuses a SOCKS proxy.
    for warning in conflicts(settings.current):
        say(f"warning: {warning}")
    return settings


def _in_words(error: Exception) -> str:
    return printable(str(error) if isinstance(error, KeepwarmError) else repr(error), 500)


def routes_for(agent: Agent, typed: Invocation, chosen: Sequence[Route]) -> tuple[Route, ...]:
    """A name alone tells nothing new of a known agent, whose own settings give its URLs."""
    moved = [route for route in chosen if route.url]
    routes = {route.name: route for route in agent.routes(typed, moved if agent.name else chosen)}
    for route in moved:
        routes[route.name] = replace(routes.get(route.name, route), url=route.url)
    return tuple(routes.values())
