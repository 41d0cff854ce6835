"""All that a proxy needs in order to start. It can cross a pipe, so a restart changes nothing."""

import errno
import os
import secrets
import socket
import time
from collections.abc import Iterable
from typing import Any

from msgspec import Struct, field

from keepwarm.control.network import Network
from keepwarm.engine.settings import Settings, Snapshot
from keepwarm.errors import KeepwarmError, UsageError
from keepwarm.system import error_words
from keepwarm.urls import check_route_name, is_exposed, parse_base_url

LOOPBACK = "127.0.0.1"
NEEDS_BOTOCORE = "signing for AWS needs botocore; install keepwarm[aws], or use a Bedrock API key"


class Route(Struct, frozen=True):
    name: str
    url: str
    provider: str = ""
    """The agent's own id for the provider, if it has one."""
    token_file: str = ""
    """A JSON file with a login's current `access_token` and `expires_at`. It is only ever read."""
    estimates: dict[str, float] = {}
    """For each model, the vendor's hint of its cache's lifetime in seconds."""
    rates: dict[str, dict[str, Any]] = {}
    """For each model, the price that the agent knows, in the form of Pi's `model.cost`."""
    variables: tuple[str, ...] = ()
    """Those that lead a program to this route, where keepwarm does not know the program."""


def new_secret() -> str:
    return secrets.token_hex(16)


class ProxySpec(Struct, frozen=True):
    routes: tuple[Route, ...] = ()
    overrides: dict[str, str] = {}
    """What `--set` gave."""
    session: str = ""
    """For requests that name none. If this is empty too, each conversation is its own session."""
    agent: str = ""
    project: str = ""
    """The name of the folder that the agent was started in."""
    secret: str = ""
    """If set, every route's path must begin with it."""
    gateway: bool = False
    """Its clients are strangers to one another, and `secret` is their shared access token."""
    control_token: str = field(default_factory=new_secret)
    name: str = field(default_factory=lambda: secrets.token_hex(4))
    """Marks this proxy's rows in the ledger."""
    given_over: Snapshot | None = None
    """What was stored when the overrides were given; by default, what is stored now."""
    given_at: float = field(default_factory=time.time)
    restarts: int = 0
    held: tuple[str, ...] = ()
    """The sessions that were under a hold when the proxy before this one died."""
    mcp_servers: tuple[str, ...] = ()
    """Those whose tools the agent calls SERVER_TOOL, with nothing else to mark them."""
    network: Network = field(default_factory=lambda: Network.read(os.environ))
    """The way out that the agent would have taken."""

    def url_on(self, port: int) -> str:
        return f"http://{LOOPBACK}:{port}/{self.secret}".rstrip("/")


def listen(port: int = 0, host: str = LOOPBACK) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=1024)
    except OSError as error:
        why = error_words(error)
        option = "--host" if error.errno == errno.EADDRNOTAVAIL else "--port"
        raise KeepwarmError(
            f"cannot listen on port {port} of {host}: {why}; try another {option}"
        ) from error


def parse_routes(texts: Iterable[str]) -> tuple[Route, ...]:
    """Reads `--route` values. A name alone has an empty URL, which stands for the usual one."""
    routes = []
    for text in texts:
        name, equals, url = text.partition("=")
        if "/" in name:
            raise UsageError("--route takes a name, such as kimi, or NAME=URL")
        check_route_name(name)
        try:
            routes.append(Route(name, parse_base_url(url) if equals else ""))
        except UsageError as error:
            raise UsageError(f"--route {name}: {error}") from None
    return tuple(routes)


def check_route(route: Route, settings: Settings) -> Route:
    if is_exposed(route.url) and not settings.route(route.name).allow_http:
        raise UsageError(
            f"route {route.name} would send your key over plain HTTP; use https://, "
            f"or allow it with the setting route.{route.name}.allow_http=true"
        )
    return route
