"""A study as lines for a terminal of 80 columns."""

import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date

from keepwarm.agents.logs import LoggedConversation, LogReading
from keepwarm.durations import format_duration
from keepwarm.money import Money, format_usd
from keepwarm.text import counted, printable
from keepwarm.whatif.actions import actions, long_tier_command, raised_limits, recommendation
from keepwarm.whatif.cache import LoggedCache
from keepwarm.whatif.lifetime import ImpliedLifetime
from keepwarm.whatif.study import MODES, Study, TierUser

_WIDTH = 80
_CACHES_SHOWN, _FILES_SHOWN = 8, 3
_LONGEST_NAME = 45
_ROW = "  {:<27}{:>7}{:>11}{:>11}{:>11}{:>11}"
_BRIEFLY = {
    "no_cache_hits": "a cache that seldom hits",
    "login": "a Claude or ChatGPT login",
    "plan": "a coding plan",
    "unknown_host": "a host that is not known to bill by the token",
    "unbounded": "calls whose probes could cost anything",
    "no_price": "a model with no price",
    "no_discount": "a cache with no discount",
}
_OBSTACLES = {
    "no_cache_hits": "even quick returns mostly miss, so expiry is not the trouble.",
    "login": "it is a Claude or ChatGPT login, which no mode probes.",
    "plan": "it is a coding plan, which no mode probes.",
    "unknown_host": "its host is not known to bill by the token. If it does, say so:",
    "unbounded": "a probe could cost anything, for its reasoning or at its service tier.",
    "no_price": "its price is unknown. Give one in USD per million tokens:",
    "no_discount": "a cached read costs no less than a miss.",
}


def lines(
    conversations: Sequence[LoggedConversation], reading: LogReading, study: Study, *, detail: bool
) -> Iterator[str]:
    """Without `detail`, they fit one screen."""
    yield from _answer(study)
    yield ""
    yield _sources(conversations)
    if not detail:
        yield _wrapped(_in_brief(reading, study), indent=0)
        return
    yield from left_out(reading)
    yield "\nWhat expiry has cost"
    for cache in study.caches[:_CACHES_SHOWN]:
        yield from _cache(cache)
    if others := study.caches[_CACHES_SHOWN:]:
        yield f"  And {counted(len(others), 'smaller cache')}, which --json lists."
    if study.probed:
        yield "\nWhat probes would have netted (simulated)"
        yield from _table(study)
        yield ""
        yield from map(_wrapped, [*_remarks(study), *_caveats(study)])


def _answer(study: Study) -> Iterator[str]:
    bill, expiry = (sum(getattr(c, figure) for c in study.caches) for figure in ("bill", "expiry"))
    total = f"Your input bill was {format_usd(bill)}, of which expiry cost {format_usd(expiry)}."
    if notional := sum(cache.bill for cache in study.caches if cache.notional):
        total += f" {format_usd(notional)} of it is notional, as a subscription may have paid."
    if any(cache.price and cache.price.assumed for cache in study.caches):
        total += " Some prices are assumed."
    yield _wrapped(total, indent=0)
    yield "\nRecommended"
    found, advice = actions(study), recommendation(study)
    for number, action in enumerate(found if advice in found else [*found, advice], 1):
        instead = "Or: " if action.kind != "prefix" and action != advice else ""
        key = " It needs an API key." if action.needs_api_key else ""
        yield f"  {number}. {_wrapped(instead + action.text + key, indent=5).lstrip()}"
        yield from (f"       {command}" for command in action.commands)


def _in_brief(reading: LogReading, study: Study) -> str:
    notes = []
    if study.probed:
        notes.append("Savings are simulated, from sessions left open to sessions closed at once.")
    if obstacles := dict.fromkeys(_BRIEFLY[c.obstacle] for c in study.caches if c.obstacle):
        notes.append(f"Not probed: {'; '.join(obstacles)}.")
    if skipped := sum(by_log.total() for by_log in reading.omitted.values()):
        notes.append(f"Skipped {counted(skipped, 'record')}.")
    if reading.unreadable:
        notes.append(f"Could not read {counted(len(reading.unreadable), 'file')}.")
    return " ".join([*notes, "--detail says more."])


def _wrapped(text: str, indent: int = 2) -> str:
    margin = " " * indent
    return textwrap.fill(
        text, _WIDTH, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False
    )


def _sources(conversations: Sequence[LoggedConversation]) -> str:
    requests: Counter[str] = Counter()
    for conversation in conversations:
        requests[conversation.agent] += len(conversation.calls)
    first = date.fromtimestamp(min(each.calls[0].start for each in conversations))
    last = date.fromtimestamp(max(each.calls[-1].start for each in conversations))
    agents = ", ".join(f"{agent} {count:,}" for agent, count in requests.most_common())
    return _wrapped(
        f"Read {counted(requests.total(), 'request')} in"
        f" {counted(len(conversations), 'conversation')}, from {first} to {last} ({agents}).",
        indent=0,
    )


def left_out(reading: LogReading) -> Iterator[str]:
    for what, by_log in reading.omitted.items():
        ((path, _),), others = by_log.most_common(1), len(by_log) - 1
        where = printable(path.name, 80) + (
            f" and {counted(others, 'other log')}" if others else ""
        )
        yield _wrapped(f"Skipped {counted(by_log.total(), *what.value)}, in {where}.", indent=0)
    for path, why in list(reading.unreadable.items())[:_FILES_SHOWN]:
        yield f"Could not read {printable(str(path), 500)}: {printable(why)}"
    if (others := len(reading.unreadable) - _FILES_SHOWN) > 0:
        yield f"Could not read {counted(others, 'other file')}."


def _cache(cache: LoggedCache) -> Iterator[str]:
    key, model = cache.key, printable(cache.key.model, _LONGEST_NAME) or "an unnamed model"
    tier = f", {key.tier} tier" if key.tier else ""
    served = "".join(f", {word}" for word in key.conditions[2:] if word)
    requests = counted(sum(1 for _ in cache.history.requests()), "request")
    agents = ", ".join(cache.history.agents)
    yield _wrapped(
        f"{model} ({printable(key.seller, _LONGEST_NAME)}{tier}{served}): {requests} from {agents}"
    )
    if cache.obstacle != "no_cache_hits":
        yield _wrapped(_expiry(cache), indent=4)
        yield _wrapped(_lifetime(cache.lifetime), indent=4)
    if cache.obstacle:
        yield _wrapped(f"Left out below: {_OBSTACLES[cache.obstacle]}", indent=4)
    if cache.obstacle == "unknown_host":
        yield f"      {key.command}"
    if cache.obstacle == "no_price":
        name = model if model == key.model else "MODEL"
        rates = (
            shlex.quote(f"price.{name}.{rate}=N") for rate in ("input", "read", "write", "output")
        )
        yield "      keepwarm set " + " \\\n        ".join(rates)


def _expiry(cache: LoggedCache) -> str:
    tokens = counted(cache.expired_tokens, "token")
    losses = f"{tokens} in {counted(len(cache.expired), 'idle period')}"
    if not cache.bill:
        return f"Expiry cost {losses}." if cache.expired else "Nothing expired."
    bill = f"{'a notional' if cache.notional else 'an'} input bill of {format_usd(cache.bill)}"
    if not cache.expired:
        return f"Nothing expired, on {bill}."
    return f"{format_usd(cache.expiry)}, or {cache.expiry / cache.bill:.0%} of {bill}: {losses}."


def _lifetime(lifetime: ImpliedLifetime) -> str:
    low, high, assumed = map(_roughly, (lifetime.low_s, lifetime.high_s, lifetime.assumed_s))
    seen = f"{counted(lifetime.idle_periods, 'idle period')} of over a minute"
    if not lifetime.idle_periods:
        found = "the logs hold no idle period of over a minute"
    elif lifetime.open_below and lifetime.open_above:
        found = f"little follows from {seen}"
    elif lifetime.open_above:
        found = f"over {low}, from {seen}"
    elif lifetime.open_below:
        found = f"under {high}, from {seen}"
    else:
        found = f"{low} to {high} (90% sure), from {seen}"
    if lifetime.fades:
        found += ". Entries fade one by one, so the figures below are rough"
    stated = format_duration(lifetime.stated_s) if lifetime.stated_s else ""
    if lifetime.basis == "stated":
        return f"Lifetime: {found}. Taken as {stated}, as stated."
    how = "Taken as" if lifetime.basis == "logs" else "Guessed at"
    return f"Lifetime: {found}. {how} {assumed}{f', not the stated {stated}' if stated else ''}."


def _roughly(seconds: float) -> str:
    step_s = 5 if seconds < 600 else 60 if seconds < 3 * 3600 else 3600
    return format_duration(round(seconds / step_s) * step_s)


def _table(study: Study) -> Iterator[str]:
    yield _ROW.format("With sessions left open", "probes", "spent", "saved", "net", "if closed")
    for set_up in dict.fromkeys([study.best, *map(study.as_set, MODES)]):
        result, closed = study.result(set_up), study.result(set_up, exits=True)
        yield _ROW.format(
            " ".join([set_up.mode, *raised_limits(set_up, study)]),
            f"{result.probes:,}",
            *map(format_usd, (result.spent, result.saved)),
            *(format_usd(each.net, signed=True) for each in (result, closed)),
        )


def _remarks(study: Study) -> Iterator[str]:
    settings = study.settings
    limits = {
        "cap": format_usd(settings.session_cap),
        "maxidle": format_duration(settings.idle_limit_s),
    }
    for limit, value in limits.items():
        if (cost := study.cost_of(limit)) is not None:
            yield f"{limit} ({value}) would have {_cost_or_saved(cost)}."
    for user, net in study.long_tier_savings.items():
        unusable = "" if long_tier_command(user) else ", if it could ask for it"
        yield (
            f"{user.provider}'s 1-hour tier, in place of probes, would have {_cost_or_saved(-net)}"
            f" on {_who(user)}{unusable}."
        )
    for user, saving in study.short_tier_savings.items():
        yield f"The 5-minute tier would have {_cost_or_saved(-saving)} on {_who(user)}."
    if not (study.long_tier_savings or study.short_tier_savings):
        yield "None of these models has a 1-hour tier to move to."


def _caveats(study: Study) -> Iterator[str]:
    best, probed = study.result(study.best), study.probed
    yield "Logs do not show exits, so the advice goes by the lower of the two nets."
    if study.is_lifetime_in_doubt:
        least, most = (format_usd(net, signed=True) for net in study.net(study.best))
        yield f"With a lifetime in doubt, the best net could be anything from {least} to {most}."
    if warmed := sum(each.kept_warm for cache in probed for each in cache.history.requests()):
        yield (
            f"A keepalive already ran in {counted(warmed, 'idle period')}. The table is what"
            " keepwarm would have netted in its place."
        )
    if any(cache.key.provider.subscription for cache in probed):
        yield (
            f"On Kimi Code's plan, dollars are notional ({format_usd(best.plan_net, signed=True)}"
            f" of the best net): probes would have read {counted(best.plan_probe_tokens, 'token')}"
            f" to spare {best.plan_saved_tokens:,} uncached ones. They may count against the"
            " quota, and the plan's terms restrict automation."
        )


def _who(user: TierUser) -> str:
    return user.agent + ("'s subagents" if user.subagents else "")


def _cost_or_saved(cost: Money) -> str:
    if not cost:
        return "cost nothing"
    return f"cost {format_usd(cost)}" if cost > 0 else f"saved {format_usd(-cost)}"
