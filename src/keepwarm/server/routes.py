"""The upstreams that a proxy may reach."""

from collections.abc import Iterable

from keepwarm.control.spec import Route, check_route
from keepwarm.providers.catalog import BUILT_IN_ROUTES
from keepwarm.store.settings import LiveSettings


class Routes:
    """Those given to this process come first, then the stored ones, then the built-in ones."""

    def __init__(self, given: Iterable[Route], settings: LiveSettings) -> None:
        self._given: dict[str, Route] = {}
        self._settings = settings
        for route in given:
            self.add(route)

    def add(self, route: Route) -> None:
        self._given[route.name] = check_route(route, self._settings.current)

    def find(self, name: str) -> Route | None:
        """Raises `UsageError` for a route that would expose a credential."""
        settings = self._settings.current
        url = settings.route(name).url or BUILT_IN_ROUTES.get(name)
        route = self._given.get(name) or (Route(name, url) if url else None)
        return route and check_route(route, settings)

    def urls(self) -> dict[str, str]:
        stored = {name: r.url for name, r in self._settings.current.routes.items() if r.url}
        chosen = stored | {name: route.url for name, route in self._given.items()}
        return chosen | {name: url for name, url in BUILT_IN_ROUTES.items() if name not in chosen}
