"""What `keepwarm run` needs to know of an agent, and how the agents are found."""

import importlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from keepwarm.agents.problem import Problem
from keepwarm.control.network import Network
from keepwarm.control.registry import file_of
from keepwarm.control.spec import LOOPBACK, ProxySpec, Route
from keepwarm.system.programs import name_of

OTHER_COMMANDS = {"opencode2": "opencode"}
"""Further commands that an agent's package installs, and the agent that each starts."""
_FOLDERS = sorted(path.parent.name for path in Path(__file__).parent.glob("*/__init__.py"))


@dataclass(frozen=True)
class Invocation:
    """An agent's command line and environment, as the user gave them or as it is started."""

    command: Sequence[str]
    environment: Mapping[str, str]
    overrides: dict[str, str] = field(default_factory=dict)
    """What `--set` gave."""
    options: Sequence[str] = ()
    """Those of `keepwarm run` other than `--route`, for a command that is suggested."""

    def routed(
        self, variables: Mapping[str, str], command: Sequence[str] | None = None
    ) -> "Invocation":
        return Invocation(command or self.command, {**self.environment, **variables})


def loopback_exemption(environment: Mapping[str, object]) -> dict[str, str]:
    """The variables that keep requests for keepwarm away from the user's own HTTP proxy."""
    named = {name.lower() for name, value in environment.items() if value}
    exempt = environment.get("no_proxy") or environment.get("NO_PROXY") or ""
    if named.isdisjoint({"http_proxy", "https_proxy", "all_proxy"}) or exempt == "*":
        return {}
    if LOOPBACK not in str(exempt).split(","):
        exempt = f"{exempt},{LOOPBACK}".lstrip(",")
    return dict.fromkeys(("no_proxy", "NO_PROXY"), str(exempt))


def check_for_a_system_proxy() -> None:
    """For a program that takes the proxy of macOS or Windows where no variable names one."""
    if sys.platform in ("darwin", "win32"):
        from urllib.request import getproxies, getproxies_environment

        if {"http", "https"} & getproxies().keys() and not getproxies_environment():
            raise Problem("keepwarm cannot follow the system's proxy", "name it in HTTPS_PROXY too")


@dataclass(frozen=True)
class Link:
    """The way to the proxy that an agent is about to be started behind."""

    spec: ProxySpec
    port: int
    scratch: Path
    """A private folder that is deleted when the agent ends."""

    def url(self, route: str) -> str:
        """What to give the agent in place of that route's own URL."""
        return f"{self.spec.url_on(self.port)}/{route}"

    @property
    def proxy_file(self) -> Path:
        """The private file with the control API's port and token. Its name is no secret."""
        return file_of(self.spec.name)


class ModelChoice(NamedTuple):
    """What an agent would use if it were started now, as far as its settings tell."""

    model: str
    route: Route | None
    plan_login: bool = False
    obstacle: Problem | None = None
    """What else about this agent rules out a probe of this model."""
    only_held: bool = False
    """It is on a plan, but probes itself during a hold."""


class Agent(ABC):
    name: str
    """Its command, and its name in the ledger."""
    routed_by: str
    """What carries the proxy's URL to it, for `doctor`."""
    why_no_requests: str
    """The likely cause, for the closing summary, if no request came through the proxy."""

    url_is_public = False
    """The URL has to go on its command line, where `ps` shows it. It then carries no secret, and
    its proxy must be one that can fetch no token."""

    def talks_to_a_model(self, typed: Invocation) -> bool:
        """False for a subcommand such as `login`, which is then started just as it was typed."""
        return True

    def way(self, typed: Invocation) -> tuple[str, Sequence[str]]:
        """For `doctor`: how keepwarm learns of its requests, and what it lacks for that."""
        return f"routed by {self.routed_by}", ()

    def problems(self) -> list[Problem]:
        """For `doctor`: what is amiss although the agent can be routed."""
        return []

    def model_choice(self, typed: Invocation, routes: Sequence[Route]) -> ModelChoice:
        """For `doctor`. The model is empty where the agent picks one only as it starts."""
        return ModelChoice("", routes[0] if len(routes) == 1 else None)

    def network(self, typed: Invocation) -> Network:
        """The way out that it would take. Raises `Problem` if the proxy cannot take the same."""
        return Network.read(typed.environment)

    def mcp_servers(self, typed: Invocation) -> tuple[str, ...]:
        """For `why`: those whose tools it calls SERVER_TOOL, with nothing else to mark them."""
        return ()

    @abstractmethod
    def routes(self, typed: Invocation, chosen: Sequence[Route]) -> list[Route]:
        """Where the agent would send its requests without keepwarm. It changes nothing.

        `chosen` are those of `--route`; one with the same name replaces a route's URL afterwards.
        Raises `KeepwarmError`, with one line that says how to mend it, if routing is impossible.
        """

    @abstractmethod
    def behind(self, typed: Invocation, link: Link) -> Invocation:
        """How to start it so that it goes through the proxy, whose routes are in `link.spec`."""


def known_agents() -> dict[str, Agent]:
    """Returns the `AGENT` of each folder beside this module."""
    return {name: agent_for(name) for name in _FOLDERS}


def agent_for(program: str) -> Agent:
    name = OTHER_COMMANDS.get(name_of(program), name_of(program))
    module = name if name in _FOLDERS else "generic"
    agent: Agent = importlib.import_module(f"{__package__}.{module}").AGENT
    return agent
