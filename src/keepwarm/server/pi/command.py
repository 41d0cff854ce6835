"""`/keepalive`: what may follow it, how it is carried out, and the questions of its wizard."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from keepwarm.control.choices import CONSENT, LAST_QUESTION, STEPS, choose
from keepwarm.control.words import proxy_lines, settings_line
from keepwarm.errors import KeepwarmError, UsageError
from keepwarm.server.control import Control
from keepwarm.store.keys import KEYS, describe, parse_assignments
from keepwarm.text import printable

LONGEST_COMMAND = 4000
VERBS = {
    "status": "Each conversation and its next probe",
    "setup": "Choose the guardrails, step by step",
    "on": "Allow probes",
    "off": "Only observe",
    "now": "Send one probe at once",
    "resume": "Clear a pause",
    "reset": "Zero this session's counters and its cap",
}
_MODES = {
    "mode=auto": "Probe when that pays",
    "mode=fixed": "Keep one cadence",
    "mode=smart": "Tune the cadence",
}
_USAGE = f"/keepalive [{' | '.join(VERBS)} | KEY=VALUE ...]"
# A value may hold spaces, as in `maxidle=30 min`, so it is the next key that ends it.
_BEFORE_A_KEY = re.compile(r" (?=[A-Za-z][^ =]* ?=)")


class Command(NamedTuple):
    verb: str
    """One of `VERBS` but `on` and `off`, or else `set`."""
    values: Mapping[str, str] = {}


class Question(Struct):
    title: str
    options: tuple[str, ...] = ()
    """With none, the answer is typed."""

    def __post_init__(self) -> None:
        self.title = _printable_lines(self.title)


class Notice(Struct):
    text: str
    level: Literal["info", "warning", "error"] = "info"

    def __post_init__(self) -> None:
        self.text = _printable_lines(self.text)


def parse(text: str) -> Command:
    if len(text) > LONGEST_COMMAND:
        raise UsageError(f"the command is longer than {LONGEST_COMMAND:,} characters")
    text = " ".join(text.split())
    verb = text.lower() or "status"
    if verb in ("on", "off"):
        return Command("set", {"enabled": verb})
    if verb in VERBS:
        return Command(verb)
    if "=" not in text:
        raise UsageError(f"expected {_USAGE}, not {text[:100]!r}")
    assignments = (each.partition("=") for each in _BEFORE_A_KEY.split(text))
    unquoted = (key + equals + value.strip(" \"'") for key, equals, value in assignments)
    return Command("set", parse_assignments(unquoted))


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


def wizard(answers: Sequence[str | None], current: Mapping[str, str]) -> Question | dict[str, str]:
    """The next question after these answers, or the chosen values once there is none.

    It is played from the start each time, so no proxy has to remember it. Esc is `None`.
    """
    chosen: dict[str, str] = {}
    left = [(answer or "").strip() for answer in answers]
    for number, step in enumerate(STEPS, 1):
        question = f"keepwarm {number}/{len(STEPS)}: {step.question} [{current[step.key]}]"
        title = question
        while True:
            if not left:
                return Question(title)
            try:
                answer = left.pop(0)
                chosen |= parse_assignments([f"{step.key}={answer}"] if answer else [])
                break
            except UsageError as error:
                title = f"{error}\n{question}"
    # What holds now comes first, so that one Enter too many is not taken for consent.
    options = ("Yes", "No") if current["enabled"] == "true" else ("No", "Yes")
    if not left:
        return Question(f"{CONSENT}\n{LAST_QUESTION}", options)
    return chosen | ({"enabled": left[0]} if left[0] in options else {})


def _printable_lines(text: str) -> str:
    return "\n".join(printable(line, 2000) for line in text.split("\n"))


class KeepaliveCommand:
    def __init__(self, control: Control) -> None:
        self._control, self._driver = control, control.driver

    def completions(self, typed: str) -> list[dict[str, str]]:
        return completions(typed, self._settings())

    async def obey(
        self, text: str, answers: Sequence[str | None], session: str, why_unrouted: str
    ) -> Question | list[Notice]:
        """After a question, the same text comes again with one more answer."""
        try:
            verb, values = parse(text)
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
        outcome = wizard(answers, self._settings())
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
        self._driver.wake()
        return [Notice(warning, "warning") for warning in warnings]

    def _settings(self) -> dict[str, str]:
        self._driver.refresh_settings()
        return describe(self._driver.settings.values)
