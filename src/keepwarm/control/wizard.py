"""The set-up wizard's questions, which the shell and Pi both ask."""

from typing import NamedTuple


class Step(NamedTuple):
    key: str
    question: str


STEPS = (
    Step("maxidle", "Stop probing after how much idle time? 0 for no cutoff"),
    Step("miss", "Pause after how many missed probes in a row?"),
    Step("errors", "Pause after how many failed probes in a row?"),
    Step("cap", "Spend at most how many dollars on probes in one session? 0 for no cap"),
    Step("mode", "Which mode? auto probes when that pays, fixed keeps a cadence, smart tunes one"),
)
LAST_QUESTION = "Enable keepwarm?"
