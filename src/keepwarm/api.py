"""`keepwarm.proxy()`, for people who write their own agents.

The proxy is a child process. So it competes with neither the program's interpreter lock nor its
event loop, and it ends with the program, however that ends.
"""

import asyncio
import os
from collections.abc import Iterator, Mapping
from datetime import timedelta
from decimal import Decimal
from typing import Any, Literal, Self, TypedDict, Unpack

from msgspec.structs import replace

from keepwarm.agents.base import check_for_a_system_proxy, loopback_exemption
from keepwarm.control.registry import Address
from keepwarm.control.spec import ProxySpec, Route, check_route, new_secret
from keepwarm.durations import parse_duration
from keepwarm.errors import KeepwarmError
from keepwarm.launcher.owned import OwnedProxy
from keepwarm.store.keys import parse_assignments
from keepwarm.store.settings import load_settings
from keepwarm.urls import parse_base_url
from keepwarm.why.misses import Seen, faults_in

_ROUTE = "python"
_ROUTE_OPTIONS = ("provider", "lifetime", "allow_http")
_DURATIONS = ("interval", "maxidle", "lifetime")


class Options(TypedDict, total=False):
    """A duration is text such as `"4m45s"`, a `timedelta`, or seconds."""

    enabled: bool
    mode: Literal["auto", "smart", "fixed", "default"]
    interval: str | float | timedelta
    maxidle: str | float | timedelta
    miss: int
    errors: int
    cap: str | float | Decimal
    dailycap: str | float | Decimal
    token: int
    maxoutput: int
    memory: int
    provider: str
    lifetime: str | float | timedelta
    allow_http: bool
    prices: Mapping[str, Mapping[str, str | float | Decimal]]
    """For each model: `input`, `read`, `write` and `output`, in USD per million tokens."""


def proxy(url: str, **options: Unpack[Options]) -> "Proxy":
    """A proxy in front of a provider's base URL, for the length of a `with` or `async with`.

    Options overrule the stored settings. A wrong one raises `KeepwarmError`, which here is also a
    `ValueError`.
    """
    return Proxy(url, options)


class Proxy:
    """What `proxy()` returns."""

    def __init__(self, upstream: str, options: Options) -> None:
        overrides = parse_assignments(_as_assignments(dict(options)))
        route = check_route(Route(_ROUTE, parse_base_url(str(upstream))), load_settings(overrides))
        spec = ProxySpec((route,), overrides, agent="python", secret=new_secret())
        self._spec = replace(spec, session=f"python-{spec.name}")
        self._proxy: OwnedProxy | None = None
        self._last_seen: list[Seen | None] = []
        """What the proxy had seen at the end of the block, once that has ended."""

    def __enter__(self) -> Self:
        check_for_a_system_proxy()
        if self._spec.network.http_proxy:
            # An SDK would send it our URL, with the key in the clear.
            os.environ.update(loopback_exemption(os.environ))
        self._proxy, self._last_seen = OwnedProxy(self._spec).__enter__(), []
        return self

    def __exit__(self, *_: object) -> None:
        assert self._proxy
        try:
            self._last_seen = [self._proxy.seen()]
        finally:
            self._proxy.__exit__()
            self._proxy = None

    async def __aenter__(self) -> Self:
        return await asyncio.to_thread(self.__enter__)

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.__exit__)

    @property
    def url(self) -> str:
        """The base URL to give an SDK."""
        return f"{self._spec.url_on(self._address().port)}/{_ROUTE}"

    def status(self) -> dict[str, Any]:
        """The settings in force, any `warnings`, and `sessions` as `status --json` shows them."""
        return dict(self._address().ask("status?ended"))

    def misses(self) -> list[dict[str, Any]]:
        """The requests that broke their own prefix or left out a marker, as in `why --json`.

        Expiry, first requests, declared compactions and the provider's own misses are not among
        them, so a test can assert that there are none. It also works after the block has ended.
        It raises `KeepwarmError` if no request has been judged, or if the proxy was restarted.
        """
        seen = self._last_seen[0] if self._last_seen else self._address().ask("why")
        return [dict(miss) for miss in faults_in(seen)]

    def hold(
        self, duration: str | float | timedelta, session: str | None = None, *, force: bool = False
    ) -> list[dict[str, Any]]:
        """Keep every session warm for so long, or the named one, or until its next prompt.

        Returns an answer for each, as `hold --json` gives it. Its `ok` is false where the hold
        would cost more than the miss, unless `force` is given.
        """
        if isinstance(duration, timedelta):
            duration = duration.total_seconds()
        duration_s = parse_duration(duration) if isinstance(duration, str) else duration
        ask, order = self._address().ask, {"duration_s": duration_s, "force": force}
        return [ask("hold", {"session": name, **order}) for name in self._sessions(session)]

    def end(self, session: str | None = None) -> None:
        """Say that a conversation is over, so that it is probed no more.

        With no argument this ends them all. To end one among several, send a name with each of
        its requests in the header `x-keepwarm-session`, and give that name here.
        """
        for name in self._sessions(session):
            self._address().ask("signal/exited", {"session_id": name})

    def _sessions(self, name: str | None) -> list[str]:
        if name:
            return [name]
        return [one["session"] for one in self._address().ask("status")["sessions"]]

    def _address(self) -> Address:
        if self._proxy is None:
            raise KeepwarmError("the proxy runs only inside its `with` block")
        return self._proxy.address


def _as_assignments(options: dict[str, Any]) -> Iterator[str]:
    """Keywords as they would be typed after `--set`, so that one parser checks both."""
    for name, value in options.items():
        if value is None:
            continue
        if name == "prices":
            for model, rates in value.items():
                yield from (f"price.{model}.{rate}={_typed(usd)}" for rate, usd in rates.items())
            continue
        if isinstance(value, timedelta):
            value = value.total_seconds()
        unit = "s" if name in _DURATIONS and not isinstance(value, str) else ""
        key = f"route.{_ROUTE}.{name}" if name in _ROUTE_OPTIONS else name
        yield f"{key}={_typed(value)}{unit}"


def _typed(value: object) -> str:
    return f"{Decimal(str(value)):f}" if isinstance(value, float | Decimal) else str(value)
