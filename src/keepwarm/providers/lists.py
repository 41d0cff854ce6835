"""Public price lists, in the format of genai-prices: the one it bundles and a downloaded one.

genai-prices has no public way to read a list from a file, so the part of its format that keepwarm
uses is declared here.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import msgspec

from keepwarm.errors import KeepwarmError
from keepwarm.money import from_usd
from keepwarm.providers.bills import Price
from keepwarm.providers.catalog import DATED, PROVIDERS
from keepwarm.system.folders import own_folder
from keepwarm.text import printable
from keepwarm.wire.document import as_object

LARGEST_LIST = 16 * 2**20
STORED_VERSION = 1
DEAREST_USD = 5000
MOST_TIERS = 32
_SOURCES = {source for provider in PROVIDERS.values() for source in provider.price_sources}
_RATES = {
    "input": "input_mtok",
    "read": "cache_read_mtok",
    "write": "cache_write_mtok",
    "write_long": "cache_write_1h_mtok",
    "output": "output_mtok",
}
_FEES = {"web_search": "web_searches_kcount", "file_search": "storage_searches_kcount"}
_SNAPSHOT = re.compile(r"-(20\d\d-?\d\d-?\d\d|latest)$")
_RELEASE = re.compile(r"(-preview)?(-\d{4}|-\d\d-\d\d|-\d\d-20\d\d)?$")


class BadPriceList(KeepwarmError):
    """Nothing of it is used."""


class _Step(msgspec.Struct, frozen=True):
    start: int
    price: Decimal


class _Stepped(msgspec.Struct, frozen=True):
    base: Decimal
    tiers: list[_Step]


_Rate = Decimal | _Stepped | None


class _Rates(msgspec.Struct, frozen=True, omit_defaults=True):
    input_mtok: _Rate = None
    cache_read_mtok: _Rate = None
    cache_write_mtok: _Rate = None
    cache_write_1h_mtok: _Rate = None
    output_mtok: _Rate = None
    web_searches_kcount: _Rate = None
    storage_searches_kcount: _Rate = None

    def steps(self) -> dict[str, list[_Step]]:
        """Returns each rate that is given, from the smallest prompt up."""
        return {
            name: [_Step(0, rate)]
            if isinstance(rate, Decimal)
            else [_Step(0, rate.base), *sorted(rate.tiers, key=lambda step: step.start)]
            for name, rate in msgspec.structs.asdict(self).items()
            if rate is not None
        }


class _Period(msgspec.Struct, frozen=True, omit_defaults=True):
    start_date: date | None = None
    start_time: time | None = None
    end_time: time | None = None

    def __post_init__(self) -> None:
        if self.start_date is None and None in (self.start_time, self.end_time):
            raise ValueError("a price applies under a condition of an unknown kind")

    def covers(self, moment: datetime) -> bool:
        if self.start_date and moment.date() < self.start_date:
            return False
        if self.start_time is None or self.end_time is None:
            return True
        start, end = (
            datetime.combine(moment.date(), edge, edge.tzinfo or UTC).timestamp()
            for edge in (self.start_time, self.end_time)
        )
        return (moment.timestamp() - start) % 86400 < (end - start) % 86400


class _Offer(msgspec.Struct, frozen=True, omit_defaults=True):
    prices: _Rates
    constraint: _Period | None = None
    when: dict[str, str] = {}

    def is_open(self, moment: datetime) -> bool:
        return self.constraint is None or self.constraint.covers(moment)


class _Match(msgspec.Struct, frozen=True, omit_defaults=True, rename={"or_": "or", "and_": "and"}):
    """Regular expressions are left out: a downloaded one could hang whoever runs it."""

    equals: str = ""
    starts_with: str = ""
    ends_with: str = ""
    contains: str = ""
    or_: "list[_Match]" = []
    and_: "list[_Match]" = []

    def clauses(self) -> "Iterator[_Match]":
        waiting = [self]
        while waiting:
            yield (clause := waiting.pop())
            waiting += reversed((*clause.or_, *clause.and_))


class ListedModel(msgspec.Struct, frozen=True, omit_defaults=True):
    id: str
    match: _Match
    prices: _Rates | list[_Offer]
    price_variants: list[_Offer] | None = None

    def price(self, at: float, source: str, tier: Mapping[str, str] | None = None) -> Price | None:
        """Returns its price, or None for a tier that it lacks or a model not sold by the token."""
        moment = datetime.fromtimestamp(at, UTC)
        offers = [o for o in self.price_variants or () if o.when == tier and o.is_open(moment)]
        rates = self._standard(moment)
        for offer in reversed(offers):
            rates |= offer.prices.steps()
        return _as_price(rates, source) if offers or tier is None else None

    def every_step(self) -> Iterator[_Step]:
        standard = self.prices if isinstance(self.prices, list) else [_Offer(self.prices)]
        for offer in (*standard, *(self.price_variants or ())):
            yield from (step for steps in offer.prices.steps().values() for step in steps)

    def _standard(self, moment: datetime) -> dict[str, list[_Step]]:
        if isinstance(self.prices, _Rates):
            return self.prices.steps()
        offers = [offer for offer in self.prices if offer.is_open(moment)] or self.prices[:1]
        return offers[-1].prices.steps() if offers else {}


def _as_price(rates: Mapping[str, list[_Step]], source: str, past: int = 0) -> Price | None:
    if "input_mtok" not in rates:
        return None
    now = {name: [s.price for s in steps if s.start <= past][-1] for name, steps in rates.items()}
    usd = {name: now[key] for name, key in _RATES.items() if key in now}
    fees = tuple((tool, from_usd(now[key] / 1000)) for tool, key in _FEES.items() if key in now)
    price = replace(Price.from_usd({"read": usd["input"], **usd}, source), fees=fees)
    later = [step.start for steps in rates.values() for step in steps if step.start > past]
    dearer = _as_price(rates, source, min(later)) if later else None
    return replace(price, above=(min(later), dearer)) if dearer else price


def spelling(model: str) -> str:
    """Returns one spelling of a model's id, since sellers write both `4.5` and `4-5`."""
    return model.lower().replace(".", "-")


def undated(model: str) -> str:
    return _SNAPSHOT.sub("", spelling(model))


class ModelIndex:
    """One seller's models, by their whole names.

    The list matches many by the start of a name, which would give `x-5-turbo` the price of `x-5`.
    Here such a start must be the whole name, but for the date or preview tag of a release.
    """

    def __init__(self, models: Sequence[ListedModel]) -> None:
        self.models = models
        self._names: dict[str, ListedModel] = {}
        self._stems: dict[str, ListedModel] = {}
        for model in models:
            for clause in model.match.clauses():
                self._names.setdefault(spelling(clause.equals), model)
                stem = clause.starts_with or clause.ends_with or clause.contains
                self._stems.setdefault(spelling(stem), model)
        self._names = {spelling(model.id): model for model in models} | self._stems | self._names
        for names in (self._names, self._stems):
            names.pop("", None)

    def find(self, model: str) -> ListedModel | None:
        return (
            self._names.get(spelling(model))
            or self._names.get(undated(model))
            or self._stems.get(_RELEASE.sub("", spelling(model), count=1))
        )


class _Seller(msgspec.Struct, frozen=True):
    id: str
    models: list[ListedModel] = []


class _PublishedSeller(msgspec.Struct, frozen=True):
    id: str
    models: list[Any] = []


class _Published(msgspec.Struct, frozen=True):
    providers: list[_PublishedSeller]


class _Versioned(msgspec.Struct, frozen=True):
    version: int


class Download(_Versioned, frozen=True):
    """A checked list, as it is stored."""

    fetched: date
    origin: str
    providers: list[_Seller]
    changed: date | None = None
    """When its server said that it last did. The list itself has no date."""
    bundled_version: str = ""
    """That of genai-prices when it was fetched."""

    @property
    def is_outdated(self) -> bool:
        """Whether the bundled prices are newer, as after an upgrade or from a stale mirror."""
        is_upgraded = self.bundled_version not in ("", _bundled_version())
        return is_upgraded or min(self.fetched, self.changed or self.fetched) < DATED

    @property
    def model_count(self) -> int:
        return sum(len(seller.models) for seller in self.providers)


class PriceList:
    def __init__(self, download: Download | None = None) -> None:
        """Takes a list, by default the one that genai-prices bundles."""
        self.download = download
        self._indexes: dict[str, ModelIndex] = {}

    @property
    def is_bundled(self) -> bool:
        return self.download is None

    @cached_property
    def source(self) -> str:
        if self.download:
            return f"{printable(self.download.origin)}, downloaded {self.download.fetched}"
        return f"genai-prices {_bundled_version()}"

    def of(self, seller: str) -> ModelIndex:
        if seller not in self._indexes:
            self._indexes[seller] = ModelIndex(self._models_of(seller))
        return self._indexes[seller]

    def _models_of(self, seller: str) -> list[ListedModel]:
        if self.download:
            return [m for each in self.download.providers if each.id == seller for m in each.models]
        # This import is slow, and Kimi's users never need it.
        from genai_prices.data_snapshot import get_snapshot

        models = [m for each in get_snapshot().providers if each.id == seller for m in each.models]
        return msgspec.convert(models, list[ListedModel], from_attributes=True)


BUNDLED = PriceList()


def _bundled_version() -> str:
    from importlib.metadata import version

    return version("genai-prices")


def read_published(data: bytes, origin: str, today: date, changed: date | None = None) -> Download:
    """Returns the part of a public list that keepwarm uses, if all of that part is sound."""
    if len(data) > LARGEST_LIST:
        raise BadPriceList(f"it is larger than the {LARGEST_LIST >> 20} MB that a list may be")
    try:
        text = data.decode("utf-8-sig")
        whole = msgspec.json.Decoder(_Published | list[_PublishedSeller]).decode(text)
        sellers = whole.providers if isinstance(whole, _Published) else whole
        used = [_Seller(s.id, list(_understood(s.models))) for s in sellers if s.id in _SOURCES]
    except (ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise BadPriceList(f"it is no whole price list: {printable(str(error))}") from error
    return _checked(Download(STORED_VERSION, today, origin, used, changed, _bundled_version()))


def _understood(models: list[Any]) -> Iterator[ListedModel]:
    """The format grows. What is skipped here has its price from the bundled list."""
    for model in filter(None, map(as_object, models)):
        for name in ("prices", "price_variants"):
            if isinstance(model.get(name), list):
                model[name] = [offer for offer in model[name] if _has_known_terms(offer)]
        with suppress(msgspec.ValidationError):
            yield msgspec.convert(model, ListedModel)


def _has_known_terms(offer: object) -> bool:
    terms = as_object(as_object(offer).get("constraint"))
    return terms.keys() <= set(_Period.__struct_fields__)


def _checked(download: Download) -> Download:
    if not download.model_count:
        raise BadPriceList("it prices no model of any provider that keepwarm knows")
    for model in (model for seller in download.providers for model in seller.models):
        steps = list(model.every_step())
        if len({step.start for step in steps}) > MOST_TIERS:
            raise BadPriceList(f"it gives {printable(model.id, 60)} more than {MOST_TIERS} tiers")
        for usd in (step.price for step in steps):
            if not (usd.is_finite() and 0 <= usd <= DEAREST_USD):
                raise BadPriceList(
                    f"it gives {printable(model.id, 60)} a rate of {printable(str(usd), 20)}, "
                    f"outside 0 to {DEAREST_USD:,} USD"
                )
    return download


def read_stored(path: Path) -> Download | None:
    """Returns the downloaded list, or None if there is none."""
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_LIST + 1)
        if (version := msgspec.json.decode(data, type=_Versioned).version) != STORED_VERSION:
            raise BadPriceList(
                f"it has version {version}, and this keepwarm reads {STORED_VERSION}"
            )
        return _checked(msgspec.json.decode(data, type=Download))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, RecursionError, msgspec.MsgspecError, BadPriceList) as error:
        raise BadPriceList(f"{path} is not used: {printable(str(error))}") from error


def stored_file() -> Path:
    return own_folder("data") / "prices.json"


def price_lists() -> tuple[PriceList, ...]:
    """Returns the lists in the order in which they count. A proxy sees an update at once."""
    path = stored_file()
    try:
        status = path.stat()
    except OSError:
        return (BUNDLED,)
    return _with_stored(path, status.st_ino, status.st_mtime_ns)


@lru_cache(maxsize=1)
def _with_stored(path: Path, *_edition: int) -> tuple[PriceList, ...]:
    try:
        stored = read_stored(path)
    except BadPriceList:
        stored = None  # `prices` and `doctor` say why.
    if stored is None:
        return (BUNDLED,)
    return (BUNDLED, PriceList(stored)) if stored.is_outdated else (PriceList(stored), BUNDLED)
