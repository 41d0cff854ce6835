"""Who gets in."""

import hmac
from urllib.parse import urlsplit

from aiohttp import web

from keepwarm.control.spec import ProxySpec
from keepwarm.urls import is_loopback


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Gate:
    def __init__(self, spec: ProxySpec) -> None:
        self._spec = spec

    def admit(self, request: web.Request) -> str:
        """The request's raw path, less the secret."""
        _refuse_browsers(request)
        if not self._spec.secret:
            return request.raw_path
        given, slash, rest = request.raw_path[1:].partition("/")
        if not _matches(given, self._spec.secret):
            raise Refusal(403, "this proxy serves only the URL that it handed out")
        return slash + rest

    def admit_control(self, request: web.Request) -> None:
        _refuse_browsers(request)
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if not _matches(token, self._spec.control_token):
            raise Refusal(401, "the control API needs this proxy's token")


def _refuse_browsers(request: web.Request) -> None:
    """A web page can reach loopback, directly or by rebinding its own name, but not unnoticed."""
    host = request.headers.get("host", "")
    try:
        is_own_host = is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        is_own_host = False
    if not is_own_host:
        raise Refusal(403, "the Host header must name loopback")
    if request.headers.get("origin", f"http://{host}") != f"http://{host}":
        raise Refusal(403, "requests from web pages are refused")


def _matches(given: str, secret: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), secret.encode())
