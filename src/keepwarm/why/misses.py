"""An explained miss, as `why --json` gives it and in words. Fields are only ever added."""

import textwrap
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TypedDict

from keepwarm.errors import KeepwarmError
from keepwarm.money import Money, format_usd, from_usd
from keepwarm.why.culprits import culprit_of

COSTLY_USD = 0.05
MOST_MISSES = 1000
"""How many a proxy remembers."""
_WIDTH = 80


class Finding(TypedDict):
    """One culprit, and the first place where it shows."""

    culprit: str
    name: str | None
    """Of the file, the MCP server, the hook or the setting."""
    summary: str
    where: str
    line: int | None
    after_tokens: int | None
    removed: list[str]
    added: list[str]
    remedy: str


class Miss(TypedDict):
    at: float
    """A Unix time."""
    session: str
    role: str
    model: str
    cause: str
    culprit: str
    tokens: int
    """Those that had been sent before, and were paid for in full again."""
    extra_usd: float | None
    notional: bool
    estimated: bool
    """No reply showed this miss, so its figures come from the sizes of the requests."""
    own_fault: bool
    """The sender broke its own prefix or left out a marker."""
    findings: list[Finding]
    """In the order in which they break the prefix."""


class Seen(TypedDict):
    """What a proxy answers to `why`."""

    misses: list[Miss]
    judged: int
    """How many requests it has judged, in all of its sessions."""
    restarts: int
    was_held: bool
    """A hold is in force, or was until the agent said that it is leaving."""


def faults_in(seen: Seen | None) -> list[Miss]:
    """Returns the misses that fail a test. `None` stands for a proxy that does not answer.

    Raises `KeepwarmError` where an empty list would prove nothing.
    """
    if seen is None or seen["restarts"]:
        raise KeepwarmError("no verdict on misses, since the proxy did not see the whole run")
    if not seen["judged"]:
        raise KeepwarmError(
            "no verdict on misses, since no request for a model's reply succeeded through the proxy"
        )
    return [miss for miss in seen["misses"] if miss["own_fault"]]


def is_avoidable(miss: Miss) -> bool:
    return culprit_of(miss["culprit"]).avoidable


def latest_costly(misses: Sequence[Miss]) -> list[Miss]:
    """Returns the latest costly miss, or a cheap one if there is no other."""
    costly = [miss for miss in misses if (miss["extra_usd"] or 0) >= COSTLY_USD]
    return list(costly or misses)[-1:]


def by_culprit(misses: Sequence[Miss]) -> list[list[Miss]]:
    """Groups the misses that read the same, the costliest group first."""
    groups: dict[str, list[Miss]] = {}
    for miss in misses:
        groups.setdefault(miss["findings"][0]["summary"], []).append(miss)
    return sorted(groups.values(), key=lambda group: -extra_of(group))


def extra_of(misses: Sequence[Miss]) -> Money:
    return sum(from_usd(repr(miss["extra_usd"] or 0)) for miss in misses)


def why_lines(
    misses: Sequence[Miss], *, every: bool, titles: Mapping[str, str] = {}
) -> Iterator[str]:
    """With the titles of several sessions, it says whose each miss was."""
    if not misses:
        yield "No miss so far. `keepwarm report` has those of earlier sessions."
    shown = misses if every else latest_costly(misses)
    for number, miss in enumerate(shown):
        yield from [""] if number else []
        yield from [f"In {titles[miss['session']]}:"] if len(titles) > 1 else []
        yield from miss_lines(miss)
    if others := len(misses) - len(shown):
        yield f"--all shows {others:,} more."


def miss_lines(miss: Miss) -> Iterator[str]:
    at = time.strftime(
        "%H:%M" if time.time() - miss["at"] < 86_400 else "%b %d %H:%M", time.localtime(miss["at"])
    )
    whose = "In a subagent, " if miss["role"] == "subagent" else ""
    return findings_lines(f"{at}  {whose}{_loss(miss)}", miss["findings"])


def findings_lines(opening: str, findings: Sequence[Finding]) -> Iterator[str]:
    for number, finding in enumerate(findings):
        yield f"  Also, {finding['summary']}." if number else f"{opening}: {finding['summary']}."
        yield from _finding_lines(finding)


def _finding_lines(finding: Finding) -> Iterator[str]:
    place = [finding["where"], finding["line"] and f"line {finding['line']:,}"]
    if finding["after_tokens"]:
        place.append(f"after {finding['after_tokens']:,} tokens")
    if where := ", ".join(str(one) for one in place if one):
        yield f"  {where}"
    yield from (f"  - {line}" for line in finding["removed"])
    yield from (f"  + {line}" for line in finding["added"])
    yield from wrapped(finding["remedy"], "  ")


def wrapped(text: str, opening: str = "") -> list[str]:
    """Returns a paragraph whose later lines are indented as far as its opening."""
    indent = " " * len(opening)
    return textwrap.wrap(opening + text, _WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def _loss(miss: Miss) -> str:
    verb = "paid for" if miss["cause"] == "marker_missing" else "written"
    loss = f"{miss['tokens']:,} tokens were {verb} again"
    if miss["estimated"]:
        loss = f"About {miss['tokens']:,} tokens have to be {verb} again"
    if miss["extra_usd"] is None:
        return loss
    dollars = format_usd(extra_of([miss]))
    return f"{loss}, {dollars} extra" + (" (notional)" if miss["notional"] else "")
