"""Who gets in, and which upstreams they may reach."""

import hmac
from collections.abc import Iterable
from urllib.parse import urlsplit

from aiohttp import web

from keepwarm.control.spec import ProxySpec, Route, check_route
from keepwarm.providers.catalog import BUILT_IN_ROUTES
from keepwarm.store.settings import LiveSettings
from keepwarm.urls import is_loopback

TOKEN_HEADER = "x-keepwarm-token"


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Gate:
    def __init__(self, spec: ProxySpec) -> None:
        self._spec = spec

    def admit(self, request: web.Request) -> str:
        """Returns the request's raw path, less the secret."""
        self._refuse_browsers(request)
        secret = self._spec.secret
        given, slash, rest = request.raw_path[1:].partition("/")
        if secret and _matches(given, secret):
            return slash + rest
        if not secret or _matches(request.headers.get(TOKEN_HEADER, ""), secret):
            return request.raw_path
        if self._spec.gateway:
            how = f"first in the path, or in the {TOKEN_HEADER} header"
            raise Refusal(401, f"this gateway needs its access token, {how}")
        raise Refusal(403, "this proxy serves only the URL that it handed out")

    def admit_control(self, request: web.Request) -> None:
        self._refuse_browsers(request)
        if not bears(request, self._spec.control_token):
            raise Refusal(401, "the control API needs this proxy's token")

    def _refuse_browsers(self, request: web.Request) -> None:
        """A web page can reach loopback, directly or by rebinding its name, but not unnoticed."""
        host = request.headers.get("host", "")
        if not self._spec.gateway and not _names_loopback(host):
            raise Refusal(403, "the Host header must name loopback")
        if is_from_a_web_page(request):
            raise Refusal(403, "requests from web pages are refused")


def bears(request: web.Request, token: str) -> bool:
    return _matches(request.headers.get("authorization", "").removeprefix("Bearer "), token)


def is_from_a_web_page(request: web.Request) -> bool:
    own = f"http://{request.headers.get('host', '')}"
    return request.headers.get("origin", own) != own


def is_from_this_machine(request: web.Request) -> bool:
    return is_loopback(request.remote) and _names_loopback(request.headers.get("host", ""))


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        return False


def _matches(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())


class Routes:
    """Those given to this process come first, then the stored ones, then the built-in ones."""

    def __init__(self, given: Iterable[Route], settings: LiveSettings) -> None:
        self._given: dict[str, Route] = {}
        self._settings = settings
        for route in given:
            self.add(route)

    def add(self, route: Route) -> None:
        self._given[route.name] = check_route(route, self._settings.current)

    def find(self, name: str) -> Route | None:
        """Raises `UsageError` for a route that would expose a credential."""
        settings = self._settings.current
        url = settings.route(name).url or BUILT_IN_ROUTES.get(name)
        route = self._given.get(name) or (Route(name, url) if url else None)
        return route and check_route(route, settings)

    def urls(self) -> dict[str, str]:
        stored = {name: r.url for name, r in self._settings.current.routes.items() if r.url}
        chosen = stored | {name: route.url for name, route in self._given.items()}
        return chosen | {name: url for name, url in BUILT_IN_ROUTES.items() if name not in chosen}
