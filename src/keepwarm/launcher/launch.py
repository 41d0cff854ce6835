"""From a typed command to an agent behind its proxy."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from keepwarm.agents.base import Agent, Invocation, Link, agent_for
from keepwarm.control.spec import ProxySpec, Route, check_route, new_secret
from keepwarm.control.words import restart_warning
from keepwarm.errors import KeepwarmError
from keepwarm.launcher.owned import OwnedProxy
from keepwarm.launcher.summary import costliest, summary, verdict
from keepwarm.store.keys import conflicts
from keepwarm.store.settings import LiveSettings
from keepwarm.system.programs import become, find, run_in_foreground
from keepwarm.text import printable
from keepwarm.why.misses import Seen


def launch(
    typed: Invocation, chosen: Sequence[Route], *, fail_open: bool, fail_on_miss: bool
) -> int:
    """Runs the agent behind a proxy of its own, and returns the agent's exit status."""
    _check_program(typed)
    agent = agent_for(typed.command[0])
    with ExitStack() as stack:
        try:
            if not agent.talks_to_a_model(typed):
                become(typed.command, typed.environment)
            spec = _spec_for(agent, typed, chosen)
            settings = _checked_settings(spec)
            proxy = stack.enter_context(OwnedProxy(spec))
            scratch = TemporaryDirectory(prefix="keepwarm-", ignore_cleanup_errors=True)
            link = Link(spec, proxy.address.port, Path(stack.enter_context(scratch)))
            routed = agent.behind(typed, link).routed({"KEEPWARM_PROXY": str(link.proxy_file)})
        except Exception as error:
            if not fail_open:
                raise
            stack.close()
            say(f"{Path(typed.command[0]).name} starts without keepwarm: {_in_words(error)}")
            become(typed.command, typed.environment)
        returncode = run_in_foreground(routed.command, routed.environment, proxy.share_with)
        seen = proxy.seen()

    try:
        settings.refresh()
        named = costliest(seen["misses"] if seen and not fail_on_miss else [])
        totals = summary(spec, agent, chosen, settings.current, returncode)
        for line in chain(_news_in(seen), totals, named):
            say(line)
    except Exception as error:  # keepwarm may have been replaced meanwhile. The status stands.
        say(f"no summary: {_in_words(error)}")
    if fail_on_miss and (complaint := verdict(seen)):
        say(complaint)
        return returncode or 1
    return returncode


def say(message: str) -> None:
    """Writes a line to standard error, which is only done while the agent is not running."""
    with suppress(OSError):  # The terminal may be gone, and the agent's exit status must stand.
        os.write(2, f"keepwarm: {message}\n".encode(errors="replace"))


def _check_program(typed: Invocation) -> None:
    program = typed.command[0]
    if not find(program, typed.environment):
        if os.sep in program and Path(program).exists():
            raise KeepwarmError(f"{program} is not an executable file")
        raise KeepwarmError(f"{program}: command not found; install it, or check your PATH")


def _news_in(seen: Seen | None) -> Iterator[str]:
    if seen is None:
        yield "the proxy was not answering at the end; try `keepwarm doctor`"
        return
    if seen["restarts"]:
        yield restart_warning(seen["restarts"])
    if seen["was_held"]:
        yield "the hold has ended with the agent, so the cache is no longer kept warm"


def _spec_for(agent: Agent, typed: Invocation, chosen: Sequence[Route]) -> ProxySpec:
    spec = ProxySpec(
        routes_for(agent, typed, chosen),
        typed.overrides,
        agent=agent.name,
        secret="" if agent.url_is_public else new_secret(),
        mcp_servers=agent.mcp_servers(typed),
        network=agent.network(typed),
    )
    return replace(spec, session=f"run-{spec.name}")


def _checked_settings(spec: ProxySpec) -> LiveSettings:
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
    """Returns the agent's routes as `--route` moves them. A name alone moves none of those."""
    moved = [route for route in chosen if route.url]
    given = chosen if agent.name in ("", "claude") else moved  # To Claude Code it says "routed".
    routes = {route.name: route for route in agent.routes(typed, given)}
    for route in moved:
        routes[route.name] = replace(routes.get(route.name, route), url=route.url)
    return tuple(routes.values())
