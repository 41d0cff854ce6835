"""Asking for the user's choices and storing them, from the shell or from inside an agent."""

import os
from collections.abc import Mapping
from contextlib import suppress
from shutil import which
from typing import NamedTuple

from keepwarm.learning.lessons import SettingChosen
from keepwarm.store.database import LedgerError
from keepwarm.store.files import ledger_file
from keepwarm.store.keys import build_settings, conflicts, parse_value
from keepwarm.store.ledger import Ledger
from keepwarm.store.reading import read_ledger
from keepwarm.store.settings import store_values

CONSENT = (
    "Probes are billed to your key. Unless you set limits, auto spends no more on a break than its "
    "miss would cost (unless a probe misses), stops a session that is $1 behind what it has saved, "
    "and spends at most $10 a day; a hold runs to its end."
)
_KIMI_TERMS = (
    " On a Kimi Code subscription probes may count against the quota, and the plan's terms "
    "restrict automation."
)

PLAN_CONSENT = (
    "On a login, Claude Code itself sends a hold's probes. They count against your plan, and "
    "Anthropic's terms do not say whether such probes are allowed."
)
PLAN_QUESTION = "Allow holds on your login?"


def consent() -> str:
    """Returns what probes cost, with Kimi Code's terms for those who may have its login."""
    with suppress(LedgerError), read_ledger(ledger_file()) as ledger:
        urls = [cache.upstream for cache in ledger.recent_caches(1000)]
        uses_it = any("kimi" in url for url in (os.environ.get("ANTHROPIC_BASE_URL", ""), *urls))
        if not (uses_it or any(map(which, ("kimi", "pi", "opencode")))):
            return CONSENT
    return CONSENT + _KIMI_TERMS


def choose(values: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Store values that `parse_assignments` has checked. Returns all stored ones, and warnings."""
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


class SetupStep(NamedTuple):
    key: str
    question: str


STEPS = (
    SetupStep("maxidle", "Stop probing after how much idle time? 0 for no cutoff"),
    SetupStep("miss", "Pause after how many missed probes in a row?"),
    SetupStep("errors", "Pause after how many failed probes in a row?"),
    SetupStep("cap", "Spend at most how many dollars on probes in one session? 0 for no cap"),
    SetupStep(
        "mode", "Which mode? auto probes when that pays, fixed keeps a cadence, smart tunes one"
    ),
)
LAST_QUESTION = "Enable keepwarm?"
