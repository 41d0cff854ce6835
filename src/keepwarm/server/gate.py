"""Who gets in."""

import hmac
from urllib.parse import urlsplit

from aiohttp import web

from keepwarm.control.spec import ProxySpec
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
        """The request's raw path, less the secret."""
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
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            raise Refusal(403, "requests from web pages are refused")


def bears(request: web.Request, token: str) -> bool:
    return _matches(request.headers.get("authorization", "").removeprefix("Bearer "), token)


def is_from_this_machine(request: web.Request) -> bool:
    return is_loopback(request.remote) and _names_loopback(request.headers.get("host", ""))


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        return False


def _matches(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
