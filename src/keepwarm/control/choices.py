"""Asking for the user's choices and storing them, from the shell or from inside an agent."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from shutil import which

from msgspec import Struct

from keepwarm.control.words import printable_lines, settings_line
from keepwarm.errors import UsageError
from keepwarm.learning.lessons import SettingChosen
from keepwarm.store.database import LedgerError
from keepwarm.store.files import ledger_file
from keepwarm.store.keys import build_settings, conflicts, parse_assignments, parse_value
from keepwarm.store.ledger import Ledger
from keepwarm.store.reading import read_ledger
from keepwarm.store.settings import store_values

CONSENT = (
    "Probes are billed to your key, up to $10 a day. In mode auto, a break's probes cost no more "
    "than its miss would, unless one of them misses, and a session stops once it is $1 behind what "
    "it has saved. A hold runs to its end. Limits that you set replace these."
)
_KIMI_TERMS = (
    " On a Kimi Code subscription probes may count against the quota, and the plan's terms "
    "restrict automation."
)

PLAN_CONSENT = (
    "On a login, Claude Code itself sends a hold's probes. They count against your plan, and "
    "Anthropic's terms do not say whether such probes are allowed."
)
PLAN_QUESTION = f"{PLAN_CONSENT} Allow holds on your login (planprobes=true)?"
_STEPS = {
    "maxidle": "Stop probing after how much idle time? 0 for no cutoff",
    "miss": "Pause after how many missed probes in a row?",
    "errors": "Pause after how many failed probes in a row?",
    "cap": "Spend at most how many dollars on probes in one session? 0 for no cap",
    "mode": "Which mode? auto probes when that pays, fixed keeps a cadence, smart tunes one",
}


class Question(Struct):
    title: str
    options: tuple[str, ...] = ()
    """With none, the answer is typed."""

    def __post_init__(self) -> None:
        self.title = printable_lines(self.title)


def consent() -> str:
    """Returns what probes cost, with Kimi Code's terms for those who may have its login."""
    with suppress(LedgerError), read_ledger(ledger_file()) as ledger:
        urls = [cache.upstream for cache in ledger.recent_caches(1000)]
        uses_it = any("kimi" in url for url in (os.environ.get("ANTHROPIC_BASE_URL", ""), *urls))
        if not (uses_it or any(map(which, ("kimi", "pi", "opencode")))):
            return CONSENT
    return CONSENT + _KIMI_TERMS


def choose(values: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Stores values that `parse_assignments` has checked. Returns all stored ones, and warnings."""
    stored = store_values(values)
    warnings = conflicts(build_settings(stored))
    fresh_starts = [SettingChosen("interval")] if "interval" in values else []
    if values.get("mode") and parse_value("mode", values["mode"]) == "smart":
        fresh_starts.append(SettingChosen("smart"))
    if fresh_starts:
        try:
            with Ledger() as ledger:
                ledger.remember(fresh_starts)
        except LedgerError as error:
            warnings.append(f"any back-off or parking stays, since {error}")
    return stored, warnings


def outcome_lines(keys: Collection[str], shown: Mapping[str, str]) -> list[str]:
    """Returns what these settings now are, in the words of `describe`."""
    lines = [f"{key} = {shown.get(key, 'not set')}" for key in keys if key != "enabled"]
    return [*lines, settings_line(shown)] if "enabled" in keys else lines


def wizard(answers: Sequence[str | None], current: Mapping[str, str]) -> Question | dict[str, str]:
    """Returns the next question after these answers, or the chosen values once there is none.

    It is played from the start each time, so no proxy has to remember it. Esc is `None`.
    """
    chosen: dict[str, str] = {}
    left = [(answer or "").strip() for answer in answers]
    for number, (key, asked) in enumerate(_STEPS.items(), 1):
        title = question = f"keepwarm {number}/{len(_STEPS)}: {asked} [{current[key]}]"
        while left:
            try:
                answer = left.pop(0)
                chosen |= parse_assignments([f"{key}={answer}"] if answer else [])
                break
            except UsageError as error:
                title = f"{error}\n{question}"
        else:
            return Question(title)
    # What holds now comes first, so that one Enter too many is not taken for consent.
    options = ("Yes", "No") if current["enabled"] == "true" else ("No", "Yes")
    if not left:
        return Question(f"{consent()}\nEnable keepwarm?", options)
    return chosen | ({"enabled": left[0]} if left[0] in options else {})
