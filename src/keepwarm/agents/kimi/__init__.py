"""Kimi Code: a small script, preloaded through NODE_OPTIONS, sends its requests to the proxy.

Nothing else keeps a login for one process. Its base URL variable selects another token file. A
copy of its home ends up in its session index and its prompts, and loses what it saves there.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from keepwarm.agents.base import Agent, Invocation, Link, ModelChoice
from keepwarm.agents.configuration import find_flag, merged, read_settings, text
from keepwarm.agents.kimi.config import Config
from keepwarm.agents.routes import is_routable, named_apart, permitted, route_to
from keepwarm.control.network import ALL, HTTP, HTTPS, Network
from keepwarm.control.spec import Route
from keepwarm.errors import KeepwarmError
from keepwarm.providers.catalog import identify
from keepwarm.store.files import write_private

PRELOAD = Path(__file__).with_name("reroute.cjs")
_COMMAND = "keepwarm status --line"
SUBCOMMANDS = {
    *("doctor", "export", "fork", "install-desktop", "login", "migrate", "provider", "server"),
    *("session", "update", "upgrade", "vis"),
}


class KimiCode(Agent):
    name = "kimi"
    routed_by = "a script in NODE_OPTIONS"
    why_no_requests = (
        "Either no prompt was sent, its provider was added after it started, "
        "or `kimi` is the archived kimi-cli and not Kimi Code."
    )

    def talks_to_a_model(self, typed: Invocation) -> bool:
        arguments = typed.command[1:]
        asks_for_help = find_flag(arguments, "-h", "--help", "-V", "--version")
        return not asks_for_help and SUBCOMMANDS.isdisjoint(arguments[:1])

    def routes(self, typed: Invocation, chosen: Sequence[Route]) -> list[Route]:
        return permitted(_own_routes(typed), chosen)

    def behind(self, typed: Invocation, link: Link) -> Invocation:
        served = {route.name for route in link.spec.routes}
        # A request is matched on Kimi Code's own URL, even where `--route` has replaced it.
        routes = [
            {"upstream": route.url, "url": link.url(route.name), "login": bool(route.token_file)}
            for route in sorted(_own_routes(typed), key=lambda route: -len(route.url))
            if route.name in served
        ]
        theirs = typed.environment.get("NODE_OPTIONS", "")
        ours = f"--require {json.dumps(str(PRELOAD), ensure_ascii=False)}"
        added = {
            "NODE_OPTIONS": f"{theirs} {ours}".strip(),
            "KEEPWARM_KIMI": json.dumps(
                {"routes": routes, "nodeOptions": theirs, "tui": _with_status_line(typed, link)}
            ),
        }
        return typed.routed(added)

    def network(self, typed: Invocation) -> Network:
        return Network.read(typed.environment, https=HTTPS + ALL + HTTP)

    def model_choice(self, typed: Invocation, routes: Sequence[Route]) -> ModelChoice:
        model, upstream = Config(typed.environment).default_model()
        place = upstream.url.rstrip("/"), upstream.token_file
        return ModelChoice(model, next((r for r in routes if (r.url, r.token_file) == place), None))


def _with_status_line(typed: Invocation, link: Link) -> dict[str, str] | None:
    """Copies its `tui.toml` if that has no command for the script to add our line to."""
    import tomlkit

    path = Config(typed.environment).tui_file
    try:
        tui = read_settings(path)
    except KeepwarmError:
        return None  # Kimi Code says itself what is wrong with it.
    if text(tui, "status_line", "command"):
        return None
    line = {"status_line": {"command": _COMMAND}}
    write_private(copy := link.scratch / "tui.toml", tomlkit.dumps(merged(tui, line)))
    return {"file": str(path), "copy": str(copy), "command": _COMMAND}


def _own_routes(typed: Invocation) -> list[Route]:
    config = Config(typed.environment)
    estimates = config.lifetime_estimates()
    routes: dict[tuple[str, str], Route] = {}
    for name, url, token_file in config.upstreams():
        if not is_routable(url):
            continue
        route = route_to(url, otherwise_named=name, provider="kimi-coding" if token_file else "")
        if identify(provider_id=route.provider, url=route.url).name == "kimi-coding":
            route = replace(route, token_file=token_file, estimates=estimates)
        routes.setdefault((route.url, token_file), route)
    return named_apart(routes.values())


AGENT = KimiCode()
