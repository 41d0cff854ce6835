"""What `keepwarm run` needs to know of an agent."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from keepwarm.control.registry import CONTROL_PATH
from keepwarm.control.spec import ProxySpec, Route
from keepwarm.engine.events import Signal


@dataclass(frozen=True)
class Invocation:
    """An agent's command line and environment, as the user gave them or as it is started."""

    command: Sequence[str]
    environment: Mapping[str, str]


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

    def signal_url(self, signal: Signal) -> str:
        """Where a hook posts JSON with `session_id` and, for a subagent, `agent_id`."""
        return f"http://127.0.0.1:{self.port}{CONTROL_PATH}/signal/{signal}"

    @property
    def signal_headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.spec.control_token}"}


class Agent(ABC):
    name: str
    """Its command, and its name in the ledger."""
    why_no_requests: str
    """The likely cause, for the closing summary, if no request came through the proxy."""

    def talks_to_a_model(self, typed: Invocation) -> bool:
        """False for a subcommand such as `login`, which is then started just as it was typed."""
        return True

    @abstractmethod
    def routes(self, typed: Invocation, chosen: Sequence[Route]) -> list[Route]:
        """Where the agent would send its requests without keepwarm. It changes nothing.

        `chosen` are those of `--route`; one with the same name replaces a route's URL afterwards.
        Raises `KeepwarmError`, with one line that says how to mend it, if routing is impossible.
        """

    @abstractmethod
    def behind(self, typed: Invocation, link: Link) -> Invocation:
        """How to start it so that it goes through the proxy, whose routes are in `link.spec`."""
