"""What only Pi's extension needs: a route for its model, a login's token, and its own warmer."""

import asyncio
from functools import partial
from typing import Any, TypeAlias

import msgspec

from keepwarm.bridges.keepalive import Notice
from keepwarm.control.network import Network, SocksRefused
from keepwarm.control.spec import Route, check_route
from keepwarm.engine.reasons import Why
from keepwarm.engine.settings import Settings
from keepwarm.errors import UsageError
from keepwarm.server.control import Control
from keepwarm.server.endpoints import read_as
from keepwarm.store import files
from keepwarm.text import printable
from keepwarm.urls import parse_base_url, route_name_for
from keepwarm.wire.document import Json

_Answer: TypeAlias = dict[str, Any]

PATIENCE_S = 10.0
"""How long a probe waits for Pi to supply a token."""
_LEFT_TO_PI = (
    *(Why.OFF, Why.UNSAFE, Why.LEDGER, Why.NO_PRICE, Why.TOO_SMALL),
    *(Why.TURN_RUNNING, Why.RELEASED),
)
_RIVAL = (
    "Another extension also has a /keepalive, and two keepalives would pay twice. "
    "If it is pi-kimi-keepalive, remove it with `pi remove npm:pi-kimi-keepalive`."
)

_READABLE_APIS = ("openai-completions", "openai-responses", "anthropic-messages")
_ROUTED_LOGINS = ("kimi-coding",)

# Pi shapes a request by these parts of its URL, which the proxy's URL lacks. So a provider there
# is routed only under an id from which Pi knows the same.
_IDS_AT = {
    "api.ant-ling.com": ("ant-ling",),
    "api.cloudflare.com": ("cloudflare-workers-ai",),
    "api.moonshot.": ("moonshotai", "moonshotai-cn"),
    "api.openai.com": (),
    "api.together.": ("together",),
    "api.x.ai": ("xai",),
    "api.z.ai": ("zai",),
    "cerebras.ai": ("cerebras",),
    "chutes.ai": (),
    "deepseek.com": ("deepseek",),
    "gateway.ai.cloudflare.com": ("cloudflare-ai-gateway",),
    "integrate.api.nvidia.com": ("nvidia",),
    "open.bigmodel.cn": ("zai-coding-cn",),
    "opencode.ai": ("opencode",),
    "openrouter.ai": ("openrouter",),
}


class PiModel(msgspec.Struct, frozen=True):
    """Pi's current model, as it would be without keepwarm."""

    provider: str
    api: str
    url: str
    login: bool = False
    movable: bool = True
    """False where Pi would ignore a base URL that is registered for the provider."""
    network: Network = Network()
    """Pi's HTTP proxies, which its settings can give it once it has started."""
    id: str = ""
    cost: dict[str, Any] | None = None


class Unrouted(Exception):
    """Says why requests go straight to the provider."""


def route_for(model: PiModel | None, settings: Settings) -> Route:
    if model is None:
        raise Unrouted("no model is selected")
    if model.login and model.provider not in _ROUTED_LOGINS:
        raise Unrouted(f"the {model.provider} login is left alone")
    if model.api not in _READABLE_APIS:
        raise Unrouted(f"the {model.api} API is not supported")
    if not model.movable or "{" in model.url:  # Pi fills in such a placeholder later.
        raise Unrouted("Pi offers no way to reroute this model")
    if _is_shaped_by_its_url(model):
        raise Unrouted("Pi would send this provider different requests; use its built-in id")
    try:
        name, rates = route_name_for(model.provider), {model.id: model.cost} if model.cost else {}
        route = Route(name, parse_base_url(model.url), model.provider, rates=rates)
        check_route(route, settings)
        model.network.proxy_for(route.url)
    except (UsageError, SocksRefused) as error:
        raise Unrouted(str(error)) from error
    return route


def _is_shaped_by_its_url(model: PiModel) -> bool:
    parts = _IDS_AT if model.api == "openai-completions" else ("openrouter.ai",)
    return any(part in model.url and model.provider not in _IDS_AT[part] for part in parts)


class _Message(msgspec.Struct):
    session: str
    model: PiModel | None = None
    commands: list[str] = []
    provider: str = ""
    token: str | None = None


class PiBridge:
    def __init__(self, control: Control, news: asyncio.Event) -> None:
        self._control, self.tokens = control, TokenRequests(news)

    async def hello(self, _: str, body: Json) -> _Answer:
        # Pi numbers the commands whose names collide.
        has_rival = any(name.startswith("keepalive:") for name in read_as(_Message, body).commands)
        return {
            "command": None if files.settings_file().exists() else "setup",
            "notices": [Notice(_RIVAL, "warning")] if has_rival else [],
        }

    async def attach(self, _: str, body: Json) -> _Answer:
        """A model call waits for this, so this waits for nothing."""
        model = read_as(_Message, body).model
        try:
            route = route_for(model, self._control.settings)
        except Unrouted:
            return {"route": None}
        assert model is not None
        token = partial(self.tokens.current, route.provider) if model.login else None
        self._control.add_route(route, model.network, token)
        return {"route": route.name}

    async def token(self, _: str, body: Json) -> _Answer:
        message = read_as(_Message, body)
        self.tokens.supply(message.provider, message.token)
        return {}

    async def warmer(self, session: str, body: Json) -> _Answer:
        """Pi's own warmer is stopped where keepwarm is in charge, its caps and cutoff included."""
        status = self._control.glance(session)
        reasons = [c["reason"] for c in status["conversations"]] if status else []
        in_charge = any(reason not in _LEFT_TO_PI for reason in reasons)
        return {"stop": in_charge and not self.why_unrouted(body)}

    def why_unrouted(self, body: Json) -> str:
        try:
            route_for(read_as(_Message, body).model, self._control.settings)
        except Unrouted as why:
            return f"keepwarm: not routed ({printable(str(why))})"
        return ""


class TokenRequests:
    """The extension listens on no port, so a request for a token waits here until it calls."""

    def __init__(self, news: asyncio.Event) -> None:
        self._requests: dict[asyncio.Future[str | None], str] = {}
        self._news = news

    async def current(self, provider: str) -> str | None:
        """None if Pi has none, or is suspended. The probe then tries the captured token."""
        request: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._requests[request] = provider
        self._news.set()
        try:
            return await asyncio.wait_for(request, PATIENCE_S)
        except TimeoutError:
            return None
        finally:
            del self._requests[request]

    def supply(self, provider: str, token: str | None) -> None:
        for request, wanted in self._requests.items():
            if wanted == provider and not request.done():
                request.set_result(token)

    def wanted(self) -> list[str]:
        """The providers whose tokens are waited for."""
        return sorted(
            {provider for request, provider in self._requests.items() if not request.done()}
        )
