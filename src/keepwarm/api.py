"""`keepwarm.proxy()`, for people who write their own agents.

The proxy is a child process. So it competes with neither the program's interpreter lock nor its
event loop, and it ends with the program, however that ends.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, Unpack

if TYPE_CHECKING:
    from collections.abc import Mapping
    from datetime import timedelta
    from decimal import Decimal


class Options(TypedDict, total=False):
    """A duration is text such as `"4m45s"`, a `timedelta`, or seconds."""

    enabled: bool
    mode: Literal["auto", "smart", "fixed", "default"]
    interval: str | float | timedelta
    maxidle: str | float | timedelta
    miss: int
    errors: int
    cap: str | float | Decimal
    dailycap: str | float | Decimal
    token: int
    maxoutput: int
    memory: int
    provider: str
    lifetime: str | float | timedelta
    allow_http: bool
    prices: Mapping[str, Mapping[str, str | float | Decimal]]
    """For each model: `input`, `read`, `write` and `output`, in USD per million tokens."""


def proxy(url: str, **options: Unpack[Options]) -> Proxy:
    """A proxy in front of a provider's base URL, for the length of a `with` or `async with`.

    Options overrule the stored settings. A wrong one raises `KeepwarmError`, which here is also a
    `ValueError`.
    """
    return Proxy(url, options)


class Proxy:
    """What `proxy()` returns."""

    def __init__(self, upstream: str, options: Options) -> None:
        # Imported here and below, so that `import keepwarm` costs next to nothing.
        from keepwarm.launcher.embedded import Embedded

        self._embedded = Embedded(upstream, dict(options))

    def __enter__(self) -> Self:
        self._embedded.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._embedded.stop()

    async def __aenter__(self) -> Self:
        import asyncio

        return await asyncio.to_thread(self.__enter__)

    async def __aexit__(self, *_: object) -> None:
        import asyncio

        await asyncio.to_thread(self.__exit__)

    @property
    def url(self) -> str:
        """The base URL to give an SDK."""
        return self._embedded.url()

    def status(self) -> dict[str, Any]:
        """The settings in force, any `warnings`, and `sessions` as `status --json` shows them."""
        return self._embedded.status()

    def misses(self) -> list[dict[str, Any]]:
        """The requests that broke their own prefix or left out a marker, as in `why --json`.

        Expiry, first requests, declared compactions and the provider's own misses are not among
        them, so a test can assert that there are none. It also works after the block has ended.
        It raises `KeepwarmError` if no request has been judged, or if the proxy was restarted.
        """
        return [dict(miss) for miss in self._embedded.misses()]

    def hold(
        self, duration: str | float | timedelta, session: str | None = None, *, force: bool = False
    ) -> list[dict[str, Any]]:
        """Keep every session warm for so long, or the named one, or until its next prompt.

        Returns an answer for each, as `hold --json` gives it. Its `ok` is false where the hold
        would cost more than the miss, unless `force` is given.
        """
        return self._embedded.hold(duration, session, force)

    def end(self, session: str | None = None) -> None:
        """Say that a conversation is over, so that it is probed no more.

        With no argument this ends them all. To end one among several, send a name with each of
        its requests in the header `x-keepwarm-session`, and give that name here.
        """
        self._embedded.end(session)
