"""Current tokens from Pi, which alone may refresh them."""

import asyncio
from contextlib import suppress

PATIENCE_S = 10.0


class Tokens:
    """The extension listens on no port, so a wish waits here until it calls."""

    def __init__(self) -> None:
        self._wishes: dict[asyncio.Future[str | None], str] = {}
        self._news = asyncio.Event()

    async def current(self, provider: str) -> str | None:
        """None if Pi has none, or is suspended. The probe then tries the captured token."""
        wish: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._wishes[wish] = provider
        self._news.set()
        try:
            return await asyncio.wait_for(wish, PATIENCE_S)
        except TimeoutError:
            return None
        finally:
            del self._wishes[wish]

    async def wanted(self, within_s: float) -> list[str]:
        """The providers whose tokens are wanted, as soon as there is one."""
        if not self._open():
            self._news.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), within_s)
        return self._open()

    def supply(self, provider: str, token: str | None) -> None:
        for wish, wished in self._wishes.items():
            if wished == provider and not wish.done():
                wish.set_result(token)

    def _open(self) -> list[str]:
        return sorted({provider for wish, provider in self._wishes.items() if not wish.done()})
