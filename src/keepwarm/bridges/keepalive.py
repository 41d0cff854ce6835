"""`/keepalive` in every agent: what may follow it, and how it is carried out."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from keepwarm.control import choices
from keepwarm.control.choices import PLAN_QUESTION, Question
from keepwarm.control.words import printable_lines, proxy_lines
from keepwarm.durations import parse_absence
from keepwarm.errors import KeepwarmError, UsageError
from keepwarm.server.control import Control
from keepwarm.store.keys import KEYS, parse_assignments
from keepwarm.why.misses import why_lines

LONGEST_COMMAND = 4000
VERBS = {
    "status": "Each conversation and its next probe",
    "why": "What broke the cache, its price and the remedy; with --all, every miss",
    "hold": "Price your choices before a break, or hold as in `hold 45m` or `hold 14:30`",
    "done": "No more probes until your next prompt or hold",
    "setup": "Choose the guardrails, step by step",
    "on": "Allow probes; with --session, in this session alone",
    "off": "Stop probes for every agent; with --session, in this session alone",
    "now": "Send one probe at once",
    "resume": "Clear a pause",
    "reset": "Zero this session's counters and its cap",
}
_MODES = {
    "mode=auto": "Probe when that pays",
    "mode=fixed": "Keep one cadence",
    "mode=smart": "Tune the cadence",
}
# A value may hold spaces, as in `maxidle=30 min`, so it is the next key that ends it.
_BEFORE_A_KEY = re.compile(r" (?=[A-Za-z][^ =]* ?=)")


class Subcommand(NamedTuple):
    verb: str
    """One of `VERBS`, or `set`. Here `on` and `off` are for one session."""
    values: Mapping[str, str] = {}
    duration_s: float | None = None
    force: bool = False
    every: bool = False


class Notice(Struct):
    text: str
    level: Literal["info", "warning", "error"] = "info"

    def __post_init__(self) -> None:
        self.text = printable_lines(self.text)


def parse(text: str) -> Subcommand:
    if len(text) > LONGEST_COMMAND:
        raise UsageError(f"the command is longer than {LONGEST_COMMAND:,} characters")
    text = " ".join(text.split())
    verb, *words = text.lower().split() or ["status"]
    if verb == "hold":
        duration = " ".join(word for word in words if word != "--force")
        duration_s = parse_absence(duration, datetime.now()) if duration else None
        return Subcommand(verb, duration_s=duration_s, force="--force" in words)
    if verb == "why" and words == ["--all"]:
        return Subcommand(verb, every=True)
    if verb in ("on", "off") and not words:
        return Subcommand("set", {"enabled": verb})
    if verb in VERBS and words in ([], ["--session"]):
        return Subcommand(verb)
    if "=" not in text:
        raise UsageError(f"expected {', '.join(VERBS)} or KEY=VALUE, not {text[:100]!r}")
    assignments = (each.partition("=") for each in _BEFORE_A_KEY.split(text))
    unquoted = (key + equals + value.strip(" \"'") for key, equals, value in assignments)
    return Subcommand("set", parse_assignments(unquoted))


def completions(typed: str, current: Mapping[str, str]) -> list[dict[str, str]]:
    """Pi replaces all that was typed, so each value repeats the words before the last."""
    before, space, word = typed.lstrip().rpartition(" ")
    if before and "=" not in before:
        return []
    keys = {f"{key}=": f"Now {current[key]}" for key in KEYS if key not in ("enabled", "mode")}
    offers = ({} if before else VERBS) | _MODES | keys
    if word.lower() in offers:
        return []  # With a list open, Enter would pick from it rather than send the command.
    return [
        {"value": before + space + offer, "label": offer, "description": description}
        for offer, description in offers.items()
        if offer.startswith(word.lower())
    ]


def _told(answer: Mapping[str, Any]) -> list[Notice]:
    return [Notice(f"keepwarm: {answer['message']}", "info" if answer["ok"] else "warning")]


class KeepaliveCommand:
    def __init__(self, control: Control) -> None:
        self._control = control

    def completions(self, typed: str) -> list[dict[str, str]]:
        return completions(typed, self._control.shown_settings())

    async def obey(
        self, text: str, answers: Sequence[str | None], session: str, why_unrouted: str = ""
    ) -> Question | list[Notice]:
        """After a question, the same text comes again with one more answer."""
        try:
            verb, values, duration_s, force, every = parse(text)
            if verb == "setup":
                # Even with no value chosen this makes the file, so the next start asks nothing.
                chosen = choices.wizard(answers, self._control.shown_settings())
                return chosen if isinstance(chosen, Question) else await self._set(chosen)
            if verb == "set":
                return await self._set(values, with_consent=True)
            if verb == "status":
                lines = proxy_lines(await self._control.status(session))
                return [Notice("\n".join([*lines, why_unrouted]).rstrip())]
            if not session:
                return [Notice("keepwarm: no request has come yet", "warning")]
            if verb == "why":
                lines = why_lines((await self._control.seen(session))["misses"], every=every)
                return [Notice("\n".join(lines))]
            if verb == "hold":
                return await self._hold(session, duration_s, force, answers)
            said = _told(await self._control.order(verb, session))
            return [*said, Notice(choices.consent())] if verb == "on" else said
        except (KeepwarmError, OSError) as error:
            return [Notice(f"keepwarm: {error}", "error")]

    async def _hold(
        self, session: str, duration_s: float | None, force: bool, answers: Sequence[str | None]
    ) -> Question | list[Notice]:
        """An answer is a choice's label, a typed duration, or a yes or no to the consent."""
        if picks := [answer for answer in answers if answer not in ("Yes", "No")]:
            pick = (picks[-1] or "").partition(" (")[0]
            if not pick:
                return [Notice("keepwarm: nothing was chosen")]
            if pick in ("compact", "done"):
                return _told(await self._control.order(pick, session))
            _, _, duration_s, force, _ = parse(f"hold {pick.removeprefix('hold ')}")
        last = answers[-1] if answers else None
        done = await self._control.hold(session, duration_s, force=force)
        if done.get("needs_consent") and last == "Yes":
            await self._set({"planprobes": "true"})
            done = await self._control.hold(session, duration_s, force=force)
        elif done.get("needs_consent") and last != "No":
            return Question(PLAN_QUESTION, ("No", "Yes"))
        labels = tuple(choice["label"] for choice in done.get("choices", ()))
        return Question(done["message"], labels) if labels else _told(done)

    async def _set(self, values: Mapping[str, str], *, with_consent: bool = False) -> list[Notice]:
        _, warnings = await asyncio.to_thread(choices.choose, values)
        shown = self._control.shown_settings()
        lines = choices.outcome_lines(values or ["enabled"], shown)
        if with_consent and "enabled" in values and shown["enabled"] == "true":
            lines.append(choices.consent())
        return [Notice("\n".join(lines)), *(Notice(warning, "warning") for warning in warnings)]
