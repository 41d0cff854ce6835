"""The proxy behind `keepwarm.proxy()`."""

import os
from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from typing import Any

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
from keepwarm.why.misses import Miss, Seen, faults_in

_ROUTE = "python"
_ROUTE_OPTIONS = ("provider", "lifetime", "allow_http")
_DURATIONS = ("interval", "maxidle", "lifetime")


class Embedded:
    def __init__(self, upstream: str, options: dict[str, Any]) -> None:
        overrides = parse_assignments(_as_assignments(options))
        route = check_route(Route(_ROUTE, parse_base_url(str(upstream))), load_settings(overrides))
        spec = ProxySpec((route,), overrides, agent="python", secret=new_secret())
        self._spec = replace(spec, session=f"python-{spec.name}")
        self._proxy: OwnedProxy | None = None
        self._last_seen: list[Seen | None] = []
        """What the proxy had seen at the end of the block, once that has ended."""

    def start(self) -> None:
        check_for_a_system_proxy()
        if self._spec.network.http_proxy:
            # An SDK would send it our URL, with the key in the clear.
            os.environ.update(loopback_exemption(os.environ))
        self._proxy, self._last_seen = OwnedProxy(self._spec).__enter__(), []

    def stop(self) -> None:
        assert self._proxy
        try:
            self._last_seen = [self._proxy.seen()]
        finally:
            self._proxy.__exit__()
            self._proxy = None

    def url(self) -> str:
        return f"{self._spec.url_on(self._reached().port)}/{_ROUTE}"

    def ask(self, what: str, body: object = None) -> Any:
        return self._reached().ask(what, body)

    def status(self) -> dict[str, Any]:
        status: dict[str, Any] = self._reached().ask("status?ended")
        return status

    def misses(self) -> list[Miss]:
        return faults_in(self._last_seen[0] if self._last_seen else self.ask("why"))

    def end(self, session: str | None) -> None:
        for name in self._sessions(session):
            self.ask("signal/exited", {"session_id": name})

    def hold(
        self, duration: str | float | timedelta, session: str | None, force: bool
    ) -> list[dict[str, Any]]:
        if isinstance(duration, timedelta):
            duration = duration.total_seconds()
        duration_s = parse_duration(duration) if isinstance(duration, str) else duration
        order = {"duration_s": duration_s, "force": force}
        return [self.ask("hold", {"session": name, **order}) for name in self._sessions(session)]

    def _sessions(self, name: str | None) -> list[str]:
        return [name] if name else [one["session"] for one in self.ask("status")["sessions"]]

    def _reached(self) -> Address:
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
