"""From a miss and the two requests' text to its culprits."""

import re
from collections.abc import Iterator, Sequence
from os.path import commonprefix
from pathlib import PurePath
from typing import NamedTuple

from keepwarm.engine.cache import OTHER_CACHE
from keepwarm.engine.calls import Cause
from keepwarm.engine.precedents import Loss
from keepwarm.money import to_usd
from keepwarm.store.rows import Row
from keepwarm.text import printable
from keepwarm.why.culprits import culprit_of, kind_for, signs_in
from keepwarm.why.differences import Difference, Fate, differences
from keepwarm.why.excerpts import excerpts
from keepwarm.why.misses import Finding, Miss
from keepwarm.why.remedies import remedy_of
from keepwarm.why.volatile import VOLATILE, is_date
from keepwarm.wire.lines import IMAGE, lines_of
from keepwarm.wire.outline import Change, Section
from keepwarm.wire.request import Request

MOST_FINDINGS = 5
_LONGEST_SEARCHED, _MOST_SEARCHED = 400, 5000
"""Characters of one line, and lines of one difference, in which signs are looked for."""
_PLAIN_NAME = re.compile(r"[\w .:-]+")
"""Instructions may come from a URL, which may end in a login or a query."""
_NOT_IN_THE_TEXT = (Cause.EXPIRED, Cause.MARKER_MISSING, Cause.MARKER_MISPLACED)
_COME_WITH_A_MODEL = ("tools", "system_prompt", "history", "setting", "effort", "reasoning")
"""Agents fit their whole request to the model, so these are then no culprits of their own."""


class _Blame(NamedTuple):
    kind: str
    name: str = ""
    has_side_effects: bool = False


_COMPACTION = _Blame("compaction", has_side_effects=True)


def explain(
    loss: Loss,
    old: Request | None,
    new: Request | None,
    *,
    agent: str = "",
    version: str = "",
    unkeyed: Sequence[str] = (),
    mcp_servers: Sequence[str] = (),
    shows_text: bool = True,
) -> list[Finding]:
    """Returns the culprits in the order in which they break the prefix. A text may be gone."""
    precedent, cause, detail, *_ = loss
    change, sketch = precedent.change, precedent.sketch
    general = _finding(kind_for(cause), agent, where=detail)
    if not change or (cause is Cause.EXPIRED and not precedent.is_fault):
        return [general]
    findings = [general] if cause in _NOT_IN_THE_TEXT else []
    if change.section is Section.MODEL:
        findings.append(_finding("model", agent, where=change.where))
    elif change.where == OTHER_CACHE:
        findings.append(_finding("route", agent))
    found = differences(old or sketch, new, unkeyed) if new else _without_text(change)
    if precedent.is_branch or precedent.is_compacted or precedent.is_other_question:
        found = [one for one in found if one.section is not Section.HISTORY]
    is_upgraded = bool(version and sketch.version) and version != sketch.version
    upgrade = _Blame("upgrade", f" from {sketch.version} to {version}") if is_upgraded else None
    known = [_by_server(one, mcp_servers) or _blame(one, agent) for one in found]
    suspects = [*known, _announced(old, new, agent) if old and new else None]
    if precedent.is_compacted:  # Agents take the chance to bring their system prompt up to date.
        suspects.append(_COMPACTION)
        known = [
            _COMPACTION if one.section is Section.SYSTEM else k
            for k, one in zip(known, found, strict=True)
        ]
    otherwise = upgrade or next((one for one in suspects if one and one.has_side_effects), None)
    blamed = [(k or otherwise or _general(one), one) for k, one in zip(known, found, strict=True)]
    if change.section is Section.MODEL:
        blamed = [each for each in blamed if each[0].kind not in _COME_WITH_A_MODEL]
    per_byte = loss.prompt_tokens / max(1, new.outline.prefixes.size) if new else 0
    for one in _findings(blamed, agent, per_byte):
        findings.append(one if shows_text else _finding(one["culprit"], agent))
    declared = "compaction" if precedent.is_compacted else ("rewind" if precedent.is_branch else "")
    if declared and not any(one["culprit"] == declared for one in findings):
        findings.append(_finding(declared, agent))
    if not findings and upgrade:
        return [_finding(upgrade.kind, agent, upgrade.name, detail)]
    return findings[:MOST_FINDINGS] or [general]


def recalled(row: Row) -> Miss:
    """Returns a miss as the ledger has it, which is without the text."""
    finding = _finding(row.culprit or kind_for(row.cause), row.agent, where=row.detail)
    return {
        "at": round(row.at, 3),
        "session": row.session,
        "role": row.role,
        "model": row.model,
        "cause": row.cause,
        "culprit": finding["culprit"],
        "tokens": (row.prompt_tokens or 0) - (row.cached_tokens or 0),
        "extra_usd": None if row.cost is None else to_usd(row.extra),
        "notional": row.notional,
        "estimated": False,
        "own_fault": culprit_of(finding["culprit"]).avoidable,
        "findings": [finding | {"remedy": remedy_of(row)}],
    }


def _without_text(change: Change) -> list[Difference]:
    """The engine knows the names of a changed tool and of changed settings."""
    if change.section is Section.SETTINGS:
        return [Difference(change.section, "settings", name=name) for name in change.names]
    if change.section is Section.TOOLS:
        return [Difference(change.section, change.where, name=change.tool_name)]
    return []


def _findings(
    blamed: list[tuple[_Blame, Difference]], agent: str, tokens_per_byte: float
) -> Iterator[Finding]:
    """One for each culprit, at the first place where it shows."""
    grouped: dict[_Blame, list[Difference]] = {}
    for blame, one in blamed:
        grouped.setdefault(blame, []).append(one)
    for (kind, name, _), (first, *rest) in grouped.items():
        listed = [first, *(one for one in rest if one.where == first.where and not one.line)]
        finding = _finding(kind, agent, name, first.where)
        finding["removed"], finding["added"] = excerpts(
            [line for one in listed for line in one.removed],
            [line for one in listed for line in one.added],
            first.above,
            are_names=first.where == "tools",
        )
        finding["line"] = first.line
        finding["after_tokens"] = round(first.size_before * tokens_per_byte)
        yield finding


def _finding(kind: str, agent: str, name: str = "", where: str = "") -> Finding:
    culprit = culprit_of(kind, agent)
    name = printable(name, 80)
    return {
        "culprit": kind,
        "name": name.strip() or None,
        "summary": culprit.happened.format(name=name or culprit.unnamed),
        "where": printable(where),
        "line": None,
        "after_tokens": None,
        "removed": [],
        "added": [],
        "remedy": culprit.remedy,
    }


def _blame(found: Difference, agent: str) -> _Blame | None:
    if found.fate is Fate.REORDERED:
        return _Blame("tool_order")
    if found.section is Section.HISTORY and found.fate is Fate.REMOVED and not found.added:
        return _by_sign(found, agent, headings=()) or _Blame("sliding_window")
    if IMAGE in found.removed and IMAGE not in found.added:
        return _Blame("images")
    return _by_sign(found, agent, found.above) or _by_volatile_text(found)


def _by_server(found: Difference, servers: Sequence[str]) -> _Blame | None:
    """Where a tool is called SERVER_TOOL, only the agent's settings tell it from any other."""
    owners = [one for one in servers if found.name.startswith(f"{one}_")]
    is_owned = owners and found.section is Section.TOOLS and found.fate is not Fate.REORDERED
    return _Blame("mcp_server", max(owners, key=len)) if is_owned else None


def _general(found: Difference) -> _Blame:
    name = found.name if found.section is Section.SETTINGS else ""
    return _Blame(kind_for(f"{found.section.value}_changed"), name)


def _announced(old: Request, new: Request, agent: str) -> _Blame | None:
    for sign in (sign for sign in signs_in(agent) if sign.announced):
        was, now = (
            {line for line in _newest_lines(one) if re.match(sign.announced, line)}
            for one in (old, new)
        )
        if now - was:
            return _Blame(sign.culprit, "", sign.has_side_effects)
    return None


def _newest_lines(request: Request) -> list[str]:
    newest = request.sections.history[request.outline.asked_at or -1 :]
    return [line for raw in newest for line in lines_of(raw)]


def _by_sign(found: Difference, agent: str, headings: Sequence[str]) -> _Blame | None:
    changed = [
        line[:_LONGEST_SEARCHED]
        for side in (found.added, found.removed)
        for line in side[:_MOST_SEARCHED]
        if line.strip()
    ]
    for sign in signs_in(agent):
        match = None
        if sign.setting and found.section is Section.SETTINGS:
            match = re.fullmatch(rf"({sign.setting})(\..*)?", found.name)
        elif sign.tool and found.section is Section.TOOLS:
            match = re.fullmatch(sign.tool, found.name)
        elif sign.line:
            match = next(filter(None, map(re.compile(sign.line).search, changed[:3])), None)
        elif sign.after and found.line:
            match = _heading(sign.after, sign.until, changed[:3], headings)
        if match:
            name = PurePath(match.groupdict().get("name") or "").name
            name = name if _PLAIN_NAME.fullmatch(name) else ""
            return _Blame(sign.culprit, name, sign.has_side_effects)
    return None


def _heading(
    after: str, until: str, changed: Sequence[str], above: Sequence[str]
) -> re.Match[str] | None:
    """The heading of a passage that begins with the changed lines, or is still open at them."""
    opens, closes = re.compile(after), re.compile(until)
    if begins := next(filter(None, map(opens.search, changed)), None):
        return begins
    for line in [*changed[:1], *reversed(above[-_MOST_SEARCHED:])]:
        if closes.search(line[:_LONGEST_SEARCHED]):
            return None
        if match := opens.search(line[:_LONGEST_SEARCHED]):
            return match
    return None


def _by_volatile_text(found: Difference) -> _Blame | None:
    """Only if nothing else differs. Without the old text, a short line with a date is enough."""
    if len(found.added) > 3 or not found.added:
        return None
    old, new = "\n".join(found.removed), "\n".join(found.added)
    if found.removed:
        start = max(0, len(commonprefix([old, new])) - _LONGEST_SEARCHED)  # noqa: RUF071
        end = max(0, len(commonprefix([old[::-1], new[::-1]])) - _LONGEST_SEARCHED)  # noqa: RUF071
        old, new = old[start : len(old) - end], new[start : len(new) - end]
        if len(new) > _MOST_SEARCHED or VOLATILE.sub("", old) != VOLATILE.sub("", new):
            return None
    elif not found.replaces or len(new) > 100:
        return None
    changed = [match for match in VOLATILE.finditer(new) if match[0] not in old]
    if not changed:
        return None
    return _Blame("date" if all(map(is_date, changed)) else "time_or_id")
