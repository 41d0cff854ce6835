"""Settings as people type them: their names, what each accepts, and which ones conflict."""

import difflib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

from keepwarm.durations import format_duration, parse_duration
from keepwarm.engine.settings import MOST_BEHIND, SHORTEST_REMOTE_CADENCE_S, RouteSettings, Settings
from keepwarm.errors import UsageError
from keepwarm.money import format_usd, from_usd, parse_usd
from keepwarm.providers.catalog import PER_TOKEN, PROVIDERS
from keepwarm.providers.pricing import OWN_RATES
from keepwarm.urls import check_route_name, parse_base_url

_SHORTEST_S = 0.01


def _one_of(meanings: Mapping[str, Any]) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        if text.lower() not in meanings:
            raise UsageError(f"expected one of {', '.join(meanings)}")
        return meanings[text.lower()]

    return parse


def _whole(smallest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text) or int(text) < smallest:
            raise UsageError(f"expected a whole number, {smallest} or more")
        return int(text)

    return parse


def _positive_duration(text: str) -> float:
    if (seconds := parse_duration(text)) < _SHORTEST_S:
        raise UsageError("expected a duration above zero, such as 4m45s")
    return seconds


_switch = _one_of(
    dict.fromkeys(("true", "on", "yes", "1"), True)
    | dict.fromkeys(("false", "off", "no", "0"), False)
)
_mode = _one_of({"auto": "auto", "smart": "smart", "fixed": "fixed", "default": "fixed"})
_provider = _one_of({name: name for name in (PER_TOKEN, *PROVIDERS)})


def _cap(text: str) -> int:
    return from_usd(parse_usd(text))


def _show_switch(on: bool) -> str:
    return str(on).lower()


def _show_cap(cap: int | None) -> str:
    if cap is None:
        return f"{format_usd(MOST_BEHIND)} not yet earned back"
    return format_usd(cap, exact=True) if cap else "no cap"


def _show_interval(seconds: float | None) -> str:
    return format_duration(seconds) if seconds else "8m, or just under a known lifetime"


def _show_maxidle(seconds: float | None) -> str:
    if seconds is None:
        return "until probes would cost more than the miss"
    return format_duration(seconds) if seconds else "no cutoff"


class Key(NamedTuple):
    field: str
    parse: Callable[[str], Any]
    show: Callable[[Any], str] = str


KEYS = {
    "enabled": Key("enabled", _switch, _show_switch),
    "mode": Key("mode", _mode),
    "interval": Key("interval_s", _positive_duration, _show_interval),
    "maxidle": Key("maxidle_s", parse_duration, _show_maxidle),
    "miss": Key("miss", _whole(1), lambda most: str(most or "more than chance explains")),
    "errors": Key("errors", _whole(1)),
    "cap": Key("cap", _cap, _show_cap),
    "dailycap": Key("dailycap", _cap, _show_cap),
    "token": Key("token", _whole(0)),
    "maxoutput": Key("maxoutput", _whole(1)),
    "memory": Key("memory_mb", _whole(1), "{} MB".format),
    "warn": Key("warn", _switch, _show_switch),
    "projects": Key("projects", _switch, _show_switch),
    "direct": Key("direct", _one_of({name: name for name in ("auto", "always", "never")})),
    "planprobes": Key("planprobes", _switch, _show_switch),
}
_ROUTE_KEYS = {
    "url": Key("url", parse_base_url),
    "provider": Key("provider", _provider),
    "lifetime": Key("lifetime_s", _positive_duration, format_duration),
    "allow_http": Key("allow_http", _switch, _show_switch),
}
_PRICE_KEYS = {rate: Key(rate, parse_usd, "${} per million tokens".format) for rate in OWN_RATES}
_PRICE_KEYS["above"] = Key("above", _whole(0), "{} tokens".format)
_GROUPS = {"route": _ROUTE_KEYS, "price": _PRICE_KEYS}
_ACCEPTED = (
    *KEYS,
    *(f"route.NAME.{name}" for name in _ROUTE_KEYS),
    *(f"price.MODEL.{rate}" for rate in OWN_RATES),
)


def split_key(key: str) -> tuple[str, ...]:
    """Returns a key's path. A model's name may hold dots, so only the outer two divide."""
    group, _, rest = key.strip().partition(".")
    name, _, last = rest.rpartition(".")
    group, name, last = group.lower(), name.strip('"'), last.lower()
    if not rest and group in KEYS:
        return (group,)
    if name and name.isprintable() and last in _GROUPS.get(group, ()):
        return group, check_route_name(name) if group == "route" else name, last
    close = difflib.get_close_matches(key.lower(), _ACCEPTED, n=1)
    guess = f" (did you mean {close[0]}?)" if close else ""
    raise UsageError(f"unknown setting {key[:100]!r}{guess}. Accepted: {', '.join(_ACCEPTED)}")


def parse_value(key: str, text: str) -> Any:
    try:
        return _definition(key).parse(text.strip())
    except UsageError as error:
        # A URL is not repeated, since the fault may be the credential inside it.
        shown = key if key.endswith(".url") else f"{key}={text[:100]}"
        raise UsageError(f"{shown}: {error}") from None


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Check `KEY=VALUE` texts. An empty value stands for the default."""
    values = {}
    for assignment in assignments:
        typed_key, equals, text = assignment.partition("=")
        if not equals:
            raise UsageError(f"expected KEY=VALUE, such as maxidle=45m, not {assignment[:100]!r}")
        key = ".".join(split_key(typed_key))
        if text.strip():
            parse_value(key, text)
        values[key] = text.strip()
    return values


def build_settings(values: Mapping[str, str]) -> Settings:
    plain: dict[str, Any] = {}
    routes: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    prices: defaultdict[str, dict[str, Decimal]] = defaultdict(dict)
    for key, text in values.items():
        if text:
            group, *rest = split_key(key)
            fields = (routes if group == "route" else prices)[rest[0]] if rest else plain
            fields[_definition(key).field] = parse_value(key, text)
    route_settings = {name: RouteSettings(**fields) for name, fields in routes.items()}
    return Settings(**plain, routes=route_settings, prices=dict(prices))


def describe(values: Mapping[str, str]) -> dict[str, str]:
    """Returns every setting in force, in words."""
    settings = build_settings(values)
    if settings.mode != "auto":
        cap, maxidle_s, miss = settings.session_cap, settings.idle_limit_s, settings.miss or 1
        settings = replace(settings, cap=cap, maxidle_s=maxidle_s, miss=miss)
    shown = {name: key.show(getattr(settings, key.field)) for name, key in KEYS.items()}
    for name, text in values.items():
        if text and name not in KEYS:
            shown[name] = _definition(name).show(parse_value(name, text))
    return shown


def conflicts(settings: Settings) -> list[str]:
    """Returns warnings about settings that are valid, but will not do what the user hopes."""
    if (interval_s := settings.interval_s) is None:
        return []
    interval, warnings = f"interval ({format_duration(interval_s)})", []
    if settings.mode != "fixed":
        warnings.append(f"{interval} applies only with mode=fixed, and mode is {settings.mode}")
    if settings.idle_limit_s and interval_s > settings.idle_limit_s:
        maxidle = format_duration(settings.idle_limit_s)
        warnings.append(f"{interval} is longer than maxidle ({maxidle}), so no probe will leave")
    if interval_s < SHORTEST_REMOTE_CADENCE_S:
        warnings.append(f"{interval} holds on loopback only; remote routes wait at least 30s")
    lifetimes = {
        route: min(lifetimes_s)
        for provider in PROVIDERS.values()
        for route in provider.routes
        if (lifetimes_s := provider.documented_lifetimes_s())
    } | {name: route.lifetime_s for name, route in settings.routes.items() if route.lifetime_s}
    if late := [f"{n} ({format_duration(s)})" for n, s in lifetimes.items() if interval_s >= s]:
        warnings.append(f"{interval} is not below the cache's lifetime on {', '.join(late)}")
    return warnings


def _definition(key: str) -> Key:
    group, *rest = split_key(key)
    return _GROUPS[group][rest[-1]] if rest else KEYS[group]
