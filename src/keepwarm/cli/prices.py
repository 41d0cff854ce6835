"""`keepwarm prices`: a model's rates and their origin, and the download of a newer list."""

import http.client
import urllib.request
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from email.utils import parsedate
from importlib.metadata import version
from typing import Any
from urllib.parse import urlsplit

import click
import msgspec

from keepwarm.cli.output import json_option, print_json, set_option, warn
from keepwarm.errors import KeepwarmError, UsageError
from keepwarm.providers import lists
from keepwarm.providers.bills import Price
from keepwarm.providers.catalog import PROVIDERS, identify
from keepwarm.providers.pricing import how_to_price, price_for
from keepwarm.server.network import trusting_the_users_authorities
from keepwarm.store.files import write_private
from keepwarm.store.keys import parse_assignments
from keepwarm.store.settings import load_settings
from keepwarm.text import printable
from keepwarm.urls import is_exposed
from keepwarm.wire.usage import Conditions

_TIMEOUT_S = 30
_TIERS = {
    "fast": Conditions(speed="fast"),
    "priority": Conditions(service_tier="priority"),
    "flex": Conditions(service_tier="flex"),
    "us only": Conditions(region="us"),
}


@click.command()
@click.argument("model", required=False, metavar="[MODEL | update]")
@click.option(
    "--provider",
    type=click.Choice(list(PROVIDERS)),
    metavar="NAME",
    help="Who sells it.  [default: from the model]",
)
@click.option("--url", help="For update: a mirror of the genai-prices list.")
@set_option
@json_option
def prices(
    model: str | None,
    provider: str | None,
    url: str | None,
    assignments: tuple[str, ...],
    as_json: bool,
) -> None:
    """Show a model's rates, where they come from, and how many probes cost as much as a miss.

    `prices update` fetches the public list of genai-prices, checks it and stores it. Nothing else
    ever fetches a price.
    """
    if model == "update":
        _update(url, as_json)
        return
    if url:
        raise UsageError("--url belongs to `keepwarm prices update`")
    settings = load_settings(parse_assignments(assignments))
    try:
        lists.read_stored(lists.stored_file())
    except lists.BadPriceList as error:
        warn(f"{error}; `keepwarm prices update` replaces it")
    usual = [
        name for seller in PROVIDERS.values() for name in seller.prices if not seller.subscription
    ]
    found = []
    for name in [printable(model)] if model else dict.fromkeys([*settings.prices, *usual]):
        seller = identify(provider_id=provider or "", model=name)
        if price := price_for(seller, name, settings.prices):
            found.append(_as_data(name, price))
        elif model:
            raise KeepwarmError(how_to_price(name))
    if as_json:
        print_json(found[0] if model else {"models": found})
    else:
        click.echo("\n".join(_table(found, with_tiers=bool(model))))


def _as_data(model: str, price: Price) -> dict[str, Any]:
    tiers = {f"above {start:,} tokens": price.at(start + 1) for start in price.thresholds}
    for name, conditions in _TIERS.items():
        if not (tier := price.under(conditions)).doubts and tier.rates != price.rates:
            tiers[name] = tier
    return {
        "model": model,
        "origin": price.source,
        "assumed": price.assumed,
        **_rates(price),
        "tiers": {name: _rates(tier) for name, tier in tiers.items()},
    }


def _rates(price: Price) -> dict[str, Any]:
    probes = price.break_even_probes
    return {
        "usd_per_million": {name: float(Decimal(n) / 10**6) for name, n in price.rates.items()},
        "break_even_probes": None if probes is None else round(probes, 1),
    }


def _table(models: list[dict[str, Any]], *, with_tiers: bool) -> Iterator[str]:
    width = max(22, *(len(model["model"]) for model in models))

    def row(label: str, rates: dict[str, Any]) -> str:
        probes = rates["break_even_probes"]
        cells = "".join(f"{usd:>9g}" for usd in rates["usd_per_million"].values())
        return f"{label:<{width}}{cells}{'-' if probes is None else f'{probes:g}':>12}"

    titles = "".join(f"{title:>9}" for title in ("input", "read", "write", "long", "output"))
    yield f"{'USD per million tokens':<{width}}{titles}  break-even  origin"
    for model in models:
        yield f"{row(model['model'], model)}  {model['origin']}"
        if with_tiers:
            yield from (row(f"  {name}", rates) for name, rates in model["tiers"].items())
    yield ""
    yield "Long is a write to the longer-lived tier. Break-even is how many probes cost one miss."
    if not with_tiers:
        yield "Hundreds of other models have a price too: ask for one by name."


def _update(url: str | None, as_json: bool) -> None:
    from genai_prices.update_prices import DEFAULT_UPDATE_URL

    url = url or DEFAULT_UPDATE_URL
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or is_exposed(url):
            raise UsageError("--url must begin with https://")
        data, changed = _fetch(url)
        download = lists.read_published(data, parts.hostname or "", date.today(), changed)
        write_private(lists.stored_file(), msgspec.json.encode(download).decode())
    except UsageError:
        raise
    except (OSError, ValueError, http.client.HTTPException, lists.BadPriceList) as error:
        raise KeepwarmError(f"the prices are unchanged: {printable(str(error), 300)}") from error
    if download.is_outdated:
        warn("this list is older than the bundled one, so it prices only the models that one lacks")
    if as_json:
        print_json({"file": str(lists.stored_file()), "models": download.model_count})
    else:
        click.echo(f"Stored {download.model_count:,} models' prices in {lists.stored_file()}")


def _fetch(url: str) -> tuple[bytes, date | None]:
    """The list, and the day on which it last changed, if the server says."""
    # Cloudflare often refuses Python's own name.
    request = urllib.request.Request(url, headers={"User-Agent": f"keepwarm/{version('keepwarm')}"})
    context = trusting_the_users_authorities()
    with urllib.request.urlopen(request, timeout=_TIMEOUT_S, context=context) as response:
        changed = parsedate(response.headers.get("Last-Modified", ""))
        return response.read(lists.LARGEST_LIST + 1), date(*changed[:3]) if changed else None
