"""A model's price at this moment."""

import time

from keepwarm.engine.settings import Settings
from keepwarm.providers.catalog import Provider
from keepwarm.providers.pricing import Price, list_price, with_own_rates


def price_of(provider: Provider, model: str, settings: Settings) -> Price | None:
    return with_own_rates(list_price(provider, model, time.time()), settings.prices.get(model, {}))
