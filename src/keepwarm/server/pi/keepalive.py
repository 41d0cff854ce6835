"""`/keepalive`: what may follow it, and the questions of its wizard."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from keepwarm.control.choices import CONSENT
from keepwarm.control.wizard import LAST_QUESTION, STEPS
from keepwarm.errors import UsageError
from keepwarm.store.keys import KEYS, parse_assignments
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
