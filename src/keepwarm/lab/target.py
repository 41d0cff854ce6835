"""What is measured: an endpoint and a model, with their rules, their price and their key."""

import os
import re
import time
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import cast
from urllib.parse import urlsplit

from keepwarm.engine.settings import RouteSettings, Settings
from keepwarm.errors import UsageError
from keepwarm.lab.protocol import DialectName
from keepwarm.providers.bills import Price
from keepwarm.providers.catalog import BUILT_IN_ROUTES, Provider, Rules, identify
from keepwarm.providers.pricing import price_for
from keepwarm.urls import is_exposed, is_local, parse_base_url
from keepwarm.wire.endpoints import DIALECTS, dialect_at, upstream_of

KEY_VARIABLE = "KEEPWARM_API_KEY"

_SIMULATOR_URL = "http://127.0.0.1/simulator"
_USUAL_MODEL = {"kimi": "kimi-k3", "kimi-coding": "k3"}
_USUAL_DIALECT: dict[str, DialectName] = {"anthropic": "messages", "openai": "responses"}
_API_VERSION = re.compile(r"/v\d")


@dataclass(frozen=True)
class LabTarget:
    url: str
    dialect: DialectName
    model: str
    provider: Provider
    price: Price | None
    route: RouteSettings
    simulated: bool
    key_variables: tuple[str, ...]
    key: str = field(repr=False)

    @property
    def rules(self) -> Rules:
        return self.provider.rules_for(self.model)

    @property
    def headers(self) -> dict[str, str]:
        headers = {
            "User-Agent": f"keepwarm-lab/{version('keepwarm')}",
            "Content-Type": "application/json",
            "Accept-Encoding": "identity",  # A compressor may hold back the first event.
            # Each call then pays for its own handshake, and none finds a connection gone stale.
            "Connection": "close",
        }
        if self.dialect == "messages":
            headers["anthropic-version"] = "2023-06-01"
        if self.key and self.dialect == "messages":
            headers["x-api-key"] = self.key
        if self.key and (self.dialect, self.provider.name) != ("messages", "anthropic"):
            headers["Authorization"] = f"Bearer {self.key}"
        return headers

    def check_key(self) -> None:
        if not self.key and not is_local(self.url):
            raise UsageError(
                f"no key for {urlsplit(self.url).hostname}: set {' or '.join(self.key_variables)}, "
                "or try --simulate, which needs none"
            )
        if not re.fullmatch(r"[!-~]*", self.key):
            raise UsageError("the key has a space or a character that no header can carry")


def resolve(
    settings: Settings,
    *,
    url: str | None = None,
    model: str | None = None,
    dialect: DialectName | None = None,
    provider_id: str | None = None,
    simulate: bool = False,
) -> LabTarget:
    """`url` is a base URL, a whole endpoint, or the name of a route.

    With `simulate` it only says which provider and dialect to simulate.
    """
    if not simulate and not url:
        raise UsageError("give --url, such as https://api.moonshot.ai/v1, or try --simulate")
    base, route = _route(url or _SIMULATOR_URL, settings)
    named = provider_id or route.provider
    # A model's name says whose rules apply, but not that this host may see that provider's key.
    owner = identify(provider_id=named, url=base)
    model = model or _USUAL_MODEL.get("kimi" if not (url or named) else owner.name)
    if not model or not model.isprintable() or len(model) > 200:
        raise UsageError("give --model, with the id that the provider uses")
    provider = identify(provider_id=named, url=base, model=model)
    maker = provider.maker_of(model).name if provider.is_cloud else provider.name
    endpoint, dialect = _endpoint(base, dialect, maker)

    variables = () if simulate else (KEY_VARIABLE, *owner.key_variables)
    key = next(filter(None, (os.environ.get(name, "").strip() for name in variables)), "")
    price = price_for(provider, model, settings.prices, time.time(), url=endpoint)
    if simulate:
        endpoint, _ = _endpoint(_SIMULATOR_URL, dialect, maker)
    return LabTarget(endpoint, dialect, model, provider, price, route, simulate, variables, key)


def _route(typed: str, settings: Settings) -> tuple[str, RouteSettings]:
    urls = BUILT_IN_ROUTES | {
        name: route.url for name, route in settings.routes.items() if route.url
    }
    try:
        url = urls.get(typed) or parse_base_url(typed)
    except UsageError as error:
        raise UsageError(f"--url: {error}") from None
    same = (name for name, known in urls.items() if upstream_of(known) == upstream_of(url))
    route = settings.route(typed if typed in urls else next(same, ""))
    if is_exposed(url) and not route.allow_http:
        raise UsageError(
            "plain HTTP would show the key to the network. To allow it for this server: "
            f"keepwarm set route.lab.url={url} route.lab.allow_http=true"
        )
    return url, route


def _endpoint(base: str, asked: DialectName | None, maker: str) -> tuple[str, DialectName]:
    path = urlsplit(base).path
    if whole := dialect_at(path):
        if asked not in (None, whole.name):
            raise UsageError(f"--url is a {whole.name} endpoint, but --dialect is {asked}")
        return base, cast(DialectName, whole.name)
    usual = "messages" if "anthropic" in path.split("/") else _USUAL_DIALECT.get(maker)
    dialect = asked or usual or "chat"
    return base + ("" if _API_VERSION.search(path) else "/v1") + DIALECTS[dialect].endpoint, dialect
