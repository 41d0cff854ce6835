"""The providers that keepwarm knows, and the rules of their caches."""

import re
import tomllib
from dataclasses import replace
from datetime import date
from decimal import Decimal
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar
from urllib.parse import urlsplit

import msgspec

from keepwarm.wire.dialect import NoProbe, ProbeSupport, Recipe
from keepwarm.wire.document import Document, Unreadable, as_object
from keepwarm.wire.endpoints import DIALECTS
from keepwarm.wire.prefixes import Positions, Prefixes
from keepwarm.wire.request import Request
from keepwarm.wire.usage import Usage

HIT_SHARE = 0.9
PER_TOKEN = "per-token"
"""In place of a provider's name, the user's word that a host bills by the token."""
_RETENTION = "prompt_cache_retention"
_CLOUD_PREFIX = re.compile(r"([a-z-]{2,7}\.)?(anthropic|openai)\.")
_CLOUD_REVISION = re.compile(r"-v\d(:\d+)?")
_SUFFIX = re.compile(r"(-v\d)?@[\w.-]*$|\[1m\]$|:(nitro|floor|exacto)$")
_T = TypeVar("_T")


class Rules(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How one model's cache behaves."""

    lifetimes: dict[str, float] = {}
    """The documented lifetime of each tier, in seconds."""
    default_tier: str = ""
    unrenewable_tiers: tuple[str, ...] = ()
    """An empty name stands for a cache that has no tiers."""
    estimate_s: float | None = None
    """The vendor's hint, where it promises nothing."""
    stray_share: float = 0.02
    """The share of probes that a hold's quote expects to miss for no reason, until it learns."""
    markers: Literal["ignored", "optional", "required", "extra"] = "ignored"
    """Where they are optional, the documented lifetimes hold only for a marked prompt. Where they
    are extra, the provider adds one of its own at the last message."""
    foreign_tiers: tuple[str, ...] = ()
    """Another maker's, which a gateway drops as it translates a marker."""
    minimum: int = 0
    """The smallest prompt that is cached, in tokens."""
    block: int = 0
    """The cache stores whole blocks of this many tokens."""
    absent_means_zero: bool = False
    chat_cap_field: str = "max_tokens"
    chat_stores: bool = False
    text_only_caps: tuple[str, ...] = ()
    """The cap fields that bound only the visible text, and so not the model's reasoning."""
    messages_cap: int | None = None
    """The smallest output cap that the messages endpoint is documented to accept."""
    roomy_chat_cap: int = 1024
    """For a chat model that refuses to be cut off at a tiny cap; 0 where none is known to."""
    prewarm: bool = False
    silent_read_renews: bool = False
    """It is documented that a call which generates nothing renews an entry."""
    unkeyed: tuple[str, ...] = ()
    """Request settings that may change without the loss of an entry."""
    lookback: int = 0
    """How many positions, with a marker's own, are searched for an entry; 0 for no such limit."""
    positions: Positions = "blocks"

    def tier(self, option_ttl: str, marker_ttl: str | None) -> str:
        """Returns the tier that a request writes to; empty where none is documented."""
        if self.markers == "ignored":
            named = option_ttl
        elif self.markers == "extra":
            named = marker_ttl or option_ttl
        elif marker_ttl is None:
            return ""
        else:
            named = marker_ttl
        tier = named if named and named not in self.foreign_tiers else self.default_tier
        return tier if tier in self.lifetimes else ""

    def tier_of(self, request: Request) -> str:
        """Returns the tier of the last entry that a request writes."""
        prefixes = request.outline.prefixes
        if self.markers == "extra":
            return next(reversed(self.entry_ends(prefixes).values()))
        return self.tier(request.option_ttl, request.marker_ttl)

    def entry_ends(self, prefixes: Prefixes, unmarked_tier: str | None = None) -> dict[int, str]:
        """The lengths at which a prompt writes entries, shortest first, each with its tier."""
        whole, default = len(prefixes.keys), prefixes.default_ttl
        markers = {} if self.markers == "ignored" else prefixes.markers
        ends = {length: self.tier(default, ttl) for length, ttl in markers.items()}
        if self.markers == "extra" and not prefixes.is_explicit:
            whole = next(prefixes.position_ends(whole, self.positions), whole)
            if ends:
                return dict(sorted({whole: self.tier(default, None), **ends}.items()))
        return ends or {whole: self.tier(default, None) if unmarked_tier is None else unmarked_tier}

    def lookback_in(self, prefixes: Prefixes) -> int | None:
        """Returns how far a marker looks back, or None where any shared prefix is read."""
        if self.markers == "extra" and prefixes.is_explicit:
            return 1
        if self.markers != "ignored" and prefixes.markers:
            return self.lookback or len(prefixes.keys)
        return None if self.markers == "optional" else self.lookback or None

    @property
    def probe_support(self) -> ProbeSupport:
        return ProbeSupport(*(getattr(self, name) for name in ProbeSupport._fields))

    @property
    def can_bound_reasoning(self) -> bool:
        """Whether an output cap covers it in any dialect."""
        return any(
            cap not in self.text_only_caps for d in DIALECTS.values() for cap in d.cap_fields
        )

    def is_long(self, tier: str) -> bool:
        return tier not in ("", self.default_tier)

    def interpret(self, usage: Usage, tier: str = "") -> Usage:
        """Returns the usage, with what this provider leaves unsaid filled in."""
        if usage.passes:
            return usage.summing([self.interpret(each, tier) for each in usage.passes])
        if usage.cached is None and self.absent_means_zero:
            usage = replace(usage, cached=0)
        unsaid = usage.written and not (usage.written_long or usage.names_write_tiers)
        if unsaid and self.is_long(tier):
            usage = replace(usage, written_long=usage.written)
        return usage

    def is_hit(self, cached: int, expected: int) -> bool:
        """A few cached tokens prove nothing: any two prompts share their opening."""
        return cached > 0 and (cached >= HIT_SHARE * expected or expected - cached <= self.block)


def probe_for(request: Request, rules: Rules, maxoutput: int) -> Recipe | NoProbe:
    """Returns the cheapest probe that would renew this request's entry, or why there is none."""
    if rules.markers == "required" and request.marker_ttl is None:
        return NoProbe("the request has no cache_control marker, so nothing is cached")
    if rules.tier_of(request) in rules.unrenewable_tiers:
        return NoProbe("a read does not renew this cache tier")
    support = rules.probe_support
    try:
        recipe = request.dialect.probe(request.document, request.tool_types, support, maxoutput)
        if isinstance(recipe, Recipe) and rules.text_only_caps and _may_reason(request.document):
            whole = [cap for cap in request.dialect.cap_fields if cap not in rules.text_only_caps]
            if not whole:
                return NoProbe("no output cap bounds what this model's reasoning would cost")
            recipe = _also_capping(recipe, whole[0], request.dialect.cap_fields)
    except Unreadable as error:  # Fields outside the prompt are first decoded here.
        return NoProbe(f"one of the request's options is {error}")
    if isinstance(recipe, NoProbe) or _RETENTION not in request.document:
        return recipe
    plain = recipe.fallback or recipe  # Some hosts take this field only with a stream.
    return replace(recipe, fallback=replace(plain, drop=(*plain.drop, _RETENTION)))


def _may_reason(request: Document) -> bool:
    efforts = request.get("reasoning_effort"), as_object(request.get("reasoning")).get("effort")
    is_disabled = as_object(request.get("thinking")).get("type") == "disabled"
    return not ("none" in efforts or is_disabled or request.get("enable_thinking") is False)


def _also_capping(recipe: Recipe, field: str, cap_fields: tuple[str, ...]) -> Recipe:
    cap = next(recipe.values[name] for name in cap_fields if name in recipe.values)
    fallback = recipe.fallback and _also_capping(recipe.fallback, field, cap_fields)
    return replace(recipe, values={field: cap, **recipe.values}, fallback=fallback)


class Provider(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    routes: dict[str, str] = {}
    """The built-in routes. Their hosts also identify the provider."""
    urls: tuple[str, ...] = ()
    """Patterns of host and path that identify it too, and count before any route's host."""
    likely_urls: tuple[str, ...] = ()
    """The same, for addresses that a plan shares with keys that pay by the token."""
    aliases: tuple[str, ...] = ()
    """What agents call it."""
    key_variables: tuple[str, ...] = ()
    subscription: bool = False
    shares_address: bool = False
    """It sells a plan at the same address as its tokens, so only the user knows which pays."""
    observe_only: str = ""
    """Why no request of this provider's is captured or probed."""
    rules: Rules = Rules()
    resells: bool = False
    """A model that it serves has its maker's rules, but for the `own_rules`."""
    like: str = ""
    """The maker of a model whose name shows none, such as a deployment's."""
    own_rules: tuple[str, ...] = ()
    models: dict[str, dict[str, Any]] = {}
    """Patterns of model ids, each with the rules that differ for it. The first match counts."""
    price_sources: tuple[str, ...] = ()
    """Its ids in the price lists. A model that they lack has its maker's price."""
    sets_own_prices: bool = False
    zones: dict[str, str] = {}
    """Regular expressions of "URL MODEL", each with the premium that applies. The first counts."""
    prices: dict[str, dict[str, Decimal] | list[dict[str, Decimal]] | str] = {}
    """USD per million tokens, or the id of the model whose prices apply. In a list, each later
    entry is for prompts of more tokens than its `above`."""
    long_write_multiple: Decimal | None = None
    """The price of a long-lived write over that of input, where a list lacks it."""

    def maker_of(self, model: str) -> "Provider":
        """Returns whose rules a model has here."""
        if not self.resells:
            return self
        maker = _by_model(vendor_id(model))
        return PROVIDERS[self.like] if self.like and maker.name == "generic" else maker

    def rules_for(self, model: str) -> Rules:
        rules, differences = self.rules, self._differences(model) or {}
        if self.resells:
            rules = self.maker_of(model).rules_for(model)
            own = ("estimate_s", *self.own_rules)  # A maker's hint is of its own servers.
            differences = {name: getattr(self.rules, name) for name in own} | differences
            if rules.positions == "runs":  # Anthropic promises this of its own API alone.
                differences["positions"] = "blocks"
        return msgspec.convert(msgspec.structs.asdict(rules) | differences, Rules)

    def documented_lifetimes_s(self) -> list[float]:
        """Returns that of each model's default tier."""
        if self.resells:
            makers = [p for p in PROVIDERS.values() if not p.resells and self.like in ("", p.name)]
            return [seconds for maker in makers for seconds in maker.documented_lifetimes_s()]
        every = [
            self.rules,
            *(msgspec.structs.replace(self.rules, **d) for d in self.models.values()),
        ]
        return [rules.lifetimes[rules.default_tier] for rules in every if rules.default_tier]

    def claims(self, model: str) -> bool:
        """Whether it makes the model."""
        is_own = model in self.prices or _first_match(self.models, model) is not None
        return is_own and not self.resells

    @property
    def is_cloud(self) -> bool:
        """Whether it is a cloud, where logins last an hour and users name models as they like."""
        return bool(self.like)

    def zone(self, model: str, url: str) -> str:
        """Returns the premium that a call pays for where it runs; empty for none."""
        where = f"{url} {model}".lower()
        return next((zone for form, zone in self.zones.items() if re.search(form, where)), "")

    def _differences(self, model: str) -> dict[str, Any] | None:
        found = _first_match(self.models, model)
        return _first_match(self.models, vendor_id(model)) if found is None else found


def _first_match(by_pattern: dict[str, _T], model: str) -> _T | None:
    matches = (value for form, value in by_pattern.items() if fnmatchcase(model.lower(), form))
    return next(matches, None)


@lru_cache(maxsize=1024)
def vendor_id(model: str) -> str:
    """Returns a model's id at its maker's, without what a cloud, gateway or agent puts round it."""
    name = model.lower()[-200:].rpartition("/")[2].removeprefix("~")
    if prefix := _CLOUD_PREFIX.match(name):
        name = _CLOUD_REVISION.sub("", name[prefix.end() :])
    return _SUFFIX.sub("", name)


_DATA = tomllib.loads(Path(__file__).with_name("providers.toml").read_text("utf-8"))
DATED: date = _DATA["dated"]


PROVIDERS = {
    name: msgspec.convert({"name": name, **entry}, Provider)
    for name, entry in _DATA["providers"].items()
}
_PREMIUMS = msgspec.convert(_DATA["premiums"], dict[str, dict[str, Decimal]])
BUILT_IN_ROUTES = {name: url for p in PROVIDERS.values() for name, url in p.routes.items()}
_BY_ID = {alias: p for p in PROVIDERS.values() for alias in (p.name, *p.aliases)}
_BY_HOST = {urlsplit(url).hostname: p for p in PROVIDERS.values() for url in p.routes.values()}


def zone_multiple(zone: str, model: str) -> Decimal:
    return _first_match(_PREMIUMS.get(zone, {}), vendor_id(model)) or Decimal(1)


def identify(*, provider_id: str = "", url: str = "", model: str = "") -> Provider:
    """Returns whose rules apply: by the id that was given, else the URL, else the model.

    A plan's own address outranks the id, since agents use one id for a plan and for its vendor.
    """
    by_url, is_sure = _by_url(url.partition("?")[0])
    if by_url and by_url.observe_only and is_sure:
        return by_url
    return _BY_ID.get(provider_id.lower()) or by_url or _by_model(model)


class Seller(NamedTuple):
    """Who serves a route, and whether probes may go there."""

    provider: Provider
    objection: str = ""
    """Why they may not."""
    command: str = ""
    """What the user can run to allow them, if the host bills by the token."""

    @property
    def no_probe(self) -> str:
        if self.command:
            return f"{self.objection}; if it does, run `{self.command}`"
        return self.objection


def seller_at(route: str, url: str, model: str, *, agents_id: str, stated: str | None) -> Seller:
    """Probes may go to Kimi Code, and to a host that is known or `stated` to bill by the token.

    A model's name or an agent's id for the provider says whose rules apply, but any host can stand
    behind either. Only where no URL is known does the id stand for its provider's own host.
    """
    provider_id = stated if stated and stated != PER_TOKEN else agents_id
    provider = identify(provider_id=provider_id, url=url, model=model)
    if provider.observe_only or stated:
        return Seller(provider, provider.observe_only)
    named = _BY_ID.get(agents_id.lower())
    host = _by_url(url.partition("?")[0])[0] if url else named
    is_known = host and not (host.observe_only or host.shares_address or host.name == "generic")
    if is_known or (named and named.subscription):
        return Seller(provider)
    objection = f"{urlsplit(url).hostname or 'its host'} is not known to bill by the token"
    return Seller(provider, objection, f"keepwarm set route.{route}.provider={PER_TOKEN}")


@lru_cache(maxsize=256)
def _by_url(url: str) -> tuple[Provider | None, bool]:
    parts = urlsplit(url)

    def fits(pattern: str) -> bool:
        host, _, path = pattern.partition("/")
        return fnmatchcase(parts.hostname or "", host) and f"{parts.path}/".startswith(
            f"/{path}/" if path else "/"
        )

    for provider in PROVIDERS.values():
        if any(map(fits, (*provider.urls, *provider.likely_urls))):
            return provider, any(map(fits, provider.urls))
    return _BY_HOST.get(parts.hostname), True


@lru_cache(maxsize=256)
def _by_model(model: str) -> Provider:
    claiming = (
        p for name in (model, vendor_id(model)) for p in PROVIDERS.values() if p.claims(name)
    )
    return next(claiming, PROVIDERS["generic"])
