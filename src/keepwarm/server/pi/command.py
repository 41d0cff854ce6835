"""Carries out `/keepalive`, and says how it went."""

import asyncio
from collections.abc import Mapping, Sequence

from keepwarm.control.choices import CONSENT, choose
from keepwarm.control.words import proxy_lines, settings_line
from keepwarm.errors import KeepwarmError
from keepwarm.server.control import Control
from keepwarm.server.pi import keepalive
from keepwarm.server.pi.keepalive import Notice, Question
from keepwarm.store.keys import describe


class KeepaliveCommand:
    def __init__(self, control: Control) -> None:
        self._control, self._keeper = control, control.keeper

    def completions(self, typed: str) -> list[dict[str, str]]:
        return keepalive.completions(typed, self._settings())

    async def obey(
        self, text: str, answers: Sequence[str | None], session: str, why_unrouted: str
    ) -> Question | list[Notice]:
        """After a question, the same text comes again with one more answer."""
        try:
            verb, values = keepalive.parse(text)
            if verb == "setup":
                return await self._set_up(answers)
            if verb == "set":
                return await self._set(values)
            if verb == "status":
                lines = proxy_lines(await self._control.status(session))
                return [Notice("\n".join([*lines, why_unrouted]).rstrip())]
            done = await self._control.order(verb, session)
            return [Notice(f"keepwarm: {done['message']}", "info" if done["ok"] else "warning")]
        except (KeepwarmError, OSError) as error:
            return [Notice(f"keepwarm: {error}", "error")]

    async def _set_up(self, answers: Sequence[str | None]) -> Question | list[Notice]:
        outcome = keepalive.wizard(answers, self._settings())
        if isinstance(outcome, Question):
            return outcome
        # Even with no value chosen this makes the file, so that the next start asks nothing.
        warnings = await self._store(outcome)
        return [Notice(settings_line(self._settings())), *warnings]

    async def _set(self, values: Mapping[str, str]) -> list[Notice]:
        warnings = await self._store(values)
        shown = self._settings()
        lines = [f"{key} = {shown.get(key, 'not set')}" for key in values if key != "enabled"]
        if "enabled" in values:
            lines += [settings_line(shown), *([CONSENT] if shown["enabled"] == "true" else [])]
        return [Notice("\n".join(lines)), *warnings]

    async def _store(self, values: Mapping[str, str]) -> list[Notice]:
        _, warnings = await asyncio.to_thread(choose, values)
        self._keeper.wake()
        return [Notice(warning, "warning") for warning in warnings]

    def _settings(self) -> dict[str, str]:
        self._keeper.refresh_settings()
        return describe(self._keeper.settings.values)
