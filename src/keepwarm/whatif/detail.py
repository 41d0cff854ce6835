"""What `--detail` adds: each cache, mode and tier."""

from collections.abc import Iterator

from keepwarm.durations import format_duration
from keepwarm.money import format_usd
from keepwarm.text import counted, printable
from keepwarm.whatif.actions import tier_command
from keepwarm.whatif.cache import LONG_TIER, OBSTACLES, LoggedCache
from keepwarm.whatif.lifetime import ImpliedLifetime
from keepwarm.whatif.spending import in_tokens
from keepwarm.whatif.study import MODES, SetUp, Study
from keepwarm.whatif.trial import tier_savings
from keepwarm.whatif.words import roughly, wrapped

_LONGEST_NAME = 45
_ROW = "  {:<27}{:>7}{:>11}{:>11}{:>11}{:>11}"
_TAKEN = {"stated": "Taken as stated:", "logs": "Taken as", "guess": "Guessed at"}


def lines(study: Study) -> Iterator[str]:
    yield "\nWhat expiry has cost"
    for cache in study.caches:
        yield from _cache(cache)
    if study.probed:
        yield "\nWhat probes would have netted (simulated)"
        yield from _table(study)


def _cache(cache: LoggedCache) -> Iterator[str]:
    key, model = cache.key, printable(cache.key.model, _LONGEST_NAME) or "an unnamed model"
    tier = key.tier and f"{key.tier} tier"
    words = printable(key.seller, _LONGEST_NAME), tier, *key.conditions[2:]
    served = ", ".join(filter(None, words))
    requests, agents = counted(len(cache.requests), "request"), ", ".join(cache.agents)
    yield wrapped(f"{model} ({served}): {requests} from {agents}", indent=2)
    if cache.obstacle != "no_cache_hits":
        cost = f"{in_tokens(cache.expired.tokens)} in {counted(cache.expired.times, 'idle period')}"
        if cache.bill:
            cost += f": {format_usd(cache.expired.cost)} of {format_usd(cache.bill)} at API prices"
        yield wrapped(f"{cost}. {_lifetime(cache.lifetime)}", indent=4)
    if cache.obstacle:
        yield wrapped(f"No mode probes {OBSTACLES[cache.obstacle]}.", indent=4)
    if cache.obstacle == "unknown_host":
        yield f"    If it does, say so:\n      {key.command}"
    if cache.obstacle == "no_price":
        yield "    `keepwarm prices MODEL` says how to give it one."


def _lifetime(lifetime: ImpliedLifetime) -> str:
    bounds = [] if lifetime.open_below else [f"over {roughly(lifetime.low_s)}"]
    bounds += [] if lifetime.open_above else [f"under {roughly(lifetime.high_s)}"]
    found = f"By the logs, the lifetime is {' and '.join(bounds) or 'unknown'}."
    if lifetime.fades:
        found += " Entries fade one by one, so that is rough."
    in_words = format_duration if lifetime.basis == "stated" else roughly
    return f"{found} {_TAKEN[lifetime.basis]} {in_words(lifetime.assumed_s)}."


def _table(study: Study) -> Iterator[str]:
    yield _ROW.format("With sessions left open", "probes", "spent", "saved", "net", "if closed")
    for set_up in dict.fromkeys([study.best, *map(SetUp, MODES)]):
        result, closed = study.result(set_up), study.result(set_up, exits=True)
        yield _ROW.format(
            ", no ".join([set_up.mode, *set_up.lifted]),
            f"{result.probes:,}",
            *map(format_usd, (result.spent, result.saved)),
            *(format_usd(each.net, signed=True) for each in (result, closed)),
        )
    for user, net in tier_savings(study.probed, LONG_TIER).items():
        who = user.agent + ("'s subagents" if user.subagents else "")
        unusable = "" if tier_command(user) else ", if it could ask for it"
        yield f"  The 1-hour tier for {who}{unusable}: {format_usd(net, signed=True)}"
