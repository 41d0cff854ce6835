"""Keeps this proxy's probes from costing a real request, where an account allows few at a time.

No provider states such a limit, so a real request never waits just in case. One that is refused
beside a probe of its own account is sent again, once, when that probe has ended.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager

import aiohttp

from keepwarm.engine.reasons import Reason, Why
from keepwarm.server.accounts import account_at
from keepwarm.server.capture import Capture

_REFUSALS = (402, 429)
"""Neither is billed. OpenRouter gives the first while calls in flight have reserved the balance."""
_PATIENCE_S = 5.0
_AFTER_A_REPLY_S = 0.05
"""A provider frees a call's place a moment after its last byte."""
_GIVING_WAY = Reason(Why.WAITING, "a real request that was refused goes first")


class RightOfWay:
    def __init__(self) -> None:
        self._probes: dict[asyncio.Future[None], str] = {}
        """The end of each probe in flight, and its account."""
        self._resending: Counter[str] = Counter()

    def objection(self, probe: Capture) -> Reason | None:
        return _GIVING_WAY if self._resending[account_at(probe.url, probe.headers)] else None

    @contextmanager
    def probing(self, probe: Capture) -> Iterator[None]:
        end = asyncio.get_running_loop().create_future()
        self._probes[end] = account_at(probe.url, probe.headers)
        try:
            yield
        finally:
            del self._probes[end]
            end.set_result(None)

    async def send(
        self,
        send: Callable[[], Awaitable[aiohttp.ClientResponse]],
        url: str,
        headers: Mapping[str, str],
    ) -> aiohttp.ClientResponse:
        """Returns the reply to a real request."""
        beside, reply = dict(self._probes), await send()
        if reply.status not in _REFUSALS or not (beside := beside | self._probes):
            return reply
        account = account_at(url, headers)
        if not (rivals := [end for end, whose in beside.items() if whose == account]):
            return reply
        self._resending[account] += 1
        try:
            async with reply:
                await asyncio.wait(rivals, timeout=_PATIENCE_S)
            await asyncio.sleep(_AFTER_A_REPLY_S)
            return await send()
        finally:
            self._resending -= Counter([account])
