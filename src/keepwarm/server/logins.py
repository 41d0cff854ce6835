"""Current tokens for probes. They are asked for or read; keepwarm never refreshes one itself."""

from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

import msgspec

from keepwarm.control.spec import Route

TokenSource = Callable[[], Awaitable[str | None]]


class _TokenFile(msgspec.Struct):
    access_token: str
    expires_at: float | None = None


class Logins:
    def __init__(self) -> None:
        self.sources: dict[tuple[str, str], TokenSource] = {}
        """By route name and URL, so that a token goes only to the host that it is meant for."""
        self._files: dict[str, str] = {}
        self._expiries: dict[str, float | None] = {}

    def watch(self, route: Route) -> None:
        if route.token_file:
            self._files[route.name] = route.token_file

    async def current_token(self, route: Route) -> str | None:
        if source := self.sources.get((route.name, route.url)):
            return await source()
        login = _read(route.token_file) if route.token_file else None
        return login.access_token if login else None

    def changed_expiries(self) -> Iterator[tuple[str, float | None]]:
        """Each watched route whose token now expires at another Unix time."""
        for name, path in self._files.items():
            login = _read(path)
            expires = (login.expires_at or None) if login else None
            if self._expiries.get(name) != expires:
                self._expiries[name] = expires
                yield name, expires


def _read(path: str) -> _TokenFile | None:
    try:
        return msgspec.json.decode(Path(path).read_bytes(), type=_TokenFile)
    except (OSError, msgspec.DecodeError):
        return None
