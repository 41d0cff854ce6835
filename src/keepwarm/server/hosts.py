"""What replies have shown of a host, which no request and no list could tell."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec
from cachetools import FIFOCache

from keepwarm.providers.bills import Price
from keepwarm.providers.catalog import Provider, Rules
from keepwarm.wire.reply import Reply

_MOST_REMEMBERED = 1024
PriceOf = Callable[[str], Price | None]


class Asked(NamedTuple):
    """A model at one endpoint, by the name that a request gives it."""

    upstream: str
    dialect: str
    model: str


class Hosts:
    def __init__(self) -> None:
        self._served_by: FIFOCache[Asked, str] = FIFOCache(_MOST_REMEMBERED)
        self._report_reads: FIFOCache[Asked, bool] = FIFOCache(_MOST_REMEMBERED)
        self._in_flight: dict[int, tuple[Asked, PriceOf | None]] = {}

    def terms(
        self, id_: int, asked: Asked, provider: Provider, price_of: PriceOf
    ) -> tuple[Rules, Price | None]:
        """Returns the rules and price of a request. An alias stands for its last model."""
        model = self._served_by.get(asked, asked.model)
        rules, price = provider.rules_for(model), price_of(model)
        is_alias = model != asked.model or model.startswith("~") or price is None or price.assumed
        self._in_flight[id_] = asked, price_of if provider.resells and is_alias else None
        if asked in self._report_reads:  # So its silence is a miss.
            rules = msgspec.structs.replace(rules, absent_means_zero=True)
        return rules, price

    def learn(self, id_: int, reply: Reply) -> Price | None:
        """Returns the request's price, if it took the reply to show which model it was for."""
        asked, price_of = self._in_flight.pop(id_, (None, None))
        if asked and reply.usage and reply.usage.cached:
            self._report_reads[asked] = True
        if not (asked and price_of and reply.model):
            return None
        self._served_by[asked] = reply.model
        return price_of(reply.model)
