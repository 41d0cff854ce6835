"""Turning the base URLs in an agent's settings into named routes."""

from collections.abc import Iterable, Sequence
from itertools import count

from msgspec.structs import replace

from keepwarm.control.spec import Route
from keepwarm.errors import KeepwarmError, UsageError
from keepwarm.providers.catalog import BUILT_IN_ROUTES
from keepwarm.store.settings import load_settings
from keepwarm.urls import is_exposed, parse_base_url, route_name_for


def route_to(url: str, *, otherwise_named: str, provider: str = "") -> Route:
    """It takes the name of the built-in route that it lies under, if there is one."""
    try:
        url = parse_base_url(url)
    except UsageError as error:
        raise KeepwarmError(
            f"the base URL of {otherwise_named} cannot be routed; {error}"
        ) from None
    built_in = (name for name, root in BUILT_IN_ROUTES.items() if f"{url}/".startswith(f"{root}/"))
    return Route(next(built_in, route_name_for(otherwise_named)), url, provider)


def named_apart(routes: Iterable[Route]) -> list[Route]:
    taken: dict[str, Route] = {}
    for route in routes:
        names = (f"{route.name}-{number}" if number > 1 else route.name for number in count(1))
        name = next(name for name in names if name not in taken)
        taken[name] = replace(route, name=name)
    return list(taken.values())


def is_routable(url: str) -> bool:
    try:
        return bool(parse_base_url(url))
    except UsageError:
        return False


def permitted(routes: Iterable[Route], chosen: Sequence[Route]) -> list[Route]:
    """One plain-HTTP provider among many must not stop the agent, so it is left to go direct."""
    settings, replaced = load_settings(), {route.name for route in chosen}
    return [
        route
        for route in routes
        if not is_exposed(route.url)
        or route.name in replaced
        or settings.route(route.name).allow_http
    ]
