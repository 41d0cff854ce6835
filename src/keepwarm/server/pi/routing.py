"""Whether the model in use may go through the proxy, and by which route."""

from urllib.request import getproxies

from msgspec import Struct

from keepwarm.control.spec import Route, check_route
from keepwarm.engine.settings import Settings
from keepwarm.errors import UsageError
from keepwarm.urls import is_local, parse_base_url, route_name_for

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


class Model(Struct, frozen=True):
    """Pi's current model, as it would be without keepwarm."""

    provider: str
    api: str
    url: str
    login: bool = False
    movable: bool = True
    """False where Pi would ignore a base URL that is registered for the provider."""
    needs_http_proxy: bool = False


class Unrouted(Exception):
    """Says why requests go straight to the provider."""


def route_for(model: Model | None, settings: Settings) -> Route:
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
        route = Route(route_name_for(model.provider), parse_base_url(model.url), model.provider)
        check_route(route, settings)
    except UsageError as error:
        raise Unrouted(str(error)) from error
    if model.needs_http_proxy and not is_local(route.url) and "https" not in getproxies():
        raise Unrouted("keepwarm does not know Pi's httpProxy; set HTTPS_PROXY too")
    return route


def _is_shaped_by_its_url(model: Model) -> bool:
    parts = _IDS_AT if model.api == "openai-completions" else ("openrouter.ai",)
    return any(part in model.url and model.provider not in _IDS_AT[part] for part in parts)
