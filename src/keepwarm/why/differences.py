"""Where two requests differ, in the order in which a cache reads them. All of it is linear."""

import enum
import json
from array import array
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from keepwarm.engine.sketches import Sketch
from keepwarm.wire.lines import MOST_LINES, decoded, line_hash, lines_of
from keepwarm.wire.outline import Outline, Section
from keepwarm.wire.parts import read_parts
from keepwarm.wire.request import Request

_MOST_GAPS = 20


class Fate(enum.StrEnum):
    CHANGED = "changed"
    ADDED = "added"
    REMOVED = "removed"
    REORDERED = "reordered"


@dataclass(frozen=True)
class Difference:
    section: Section
    where: str
    fate: Fate = Fate.CHANGED
    name: str = ""
    """Of the tool or the setting."""
    size_before: int = 0
    """How much of the new prompt stands before it."""
    removed: Sequence[str] = ()
    added: Sequence[str] = ()
    line: int | None = None
    """From one, in the system prompt or the message."""
    above: Sequence[str] = ()
    """The lines before it, among which a heading may say what wrote it."""
    replaces: int = 0
    """How many lines stood in its place, even if their text is gone."""


class Gap(NamedTuple):
    old: range
    new: range


def differences(old: Request | Sketch, new: Request, unkeyed: Sequence[str]) -> list[Difference]:
    """Returns where two requests differ. Against a sketch, only the new side has any text."""
    now = new.outline.without(unkeyed)
    was = old.head(now) if isinstance(old, Sketch) else old.outline.without(unkeyed)
    earlier = old if isinstance(old, Request) else None
    found = [*_tools(was, earlier, new)]
    if was.system != now.system:
        found += _system(old, new)
    found += _settings(was, now, earlier, new)
    return [*found, *_history(earlier, new)] if earlier else found


def gaps(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[Gap]:
    """Yields the stretches that differ. A blank line or an "ok" is no sign of agreeing again."""
    rare = {item for item, count in Counter(old).items() if count == 1 and item}
    i = j = 0
    while True:
        while i < len(old) and j < len(new) and old[i] == new[j]:
            i, j = i + 1, j + 1
        if (i, j) == (len(old), len(new)):
            return
        end_i, end_j = _rejoin(old, new, i, j, rare)
        while end_i > i and end_j > j and old[end_i - 1] == new[end_j - 1]:
            end_i, end_j = end_i - 1, end_j - 1
        yield Gap(range(i, end_i), range(j, end_j))
        i, j = end_i, end_j


def _rejoin(
    old: Sequence[Hashable], new: Sequence[Hashable], i: int, j: int, rare: set[Hashable]
) -> tuple[int, int]:
    """The places of the nearest rare item that both have."""
    in_old: dict[Hashable, int] = {}
    in_new: dict[Hashable, int] = {}
    for ours, theirs in zip_longest(range(i, len(old)), range(j, len(new))):
        for place, items, seen in ((ours, old, in_old), (theirs, new, in_new)):
            if place is not None and (item := items[place]) in rare:
                seen.setdefault(item, place)
                if item in in_old and item in in_new:
                    return in_old[item], in_new[item]
    return len(old), len(new)


def _tools(was: Outline, old: Request | None, new: Request) -> Iterator[Difference]:
    now, prefixes = new.outline, new.outline.prefixes
    if was.tools == now.tools:
        return
    had, has = set(was.tools), set(now.tools)
    places, names = {name: n for n, name in enumerate(was.tool_names)}, set(now.tool_names)
    first = next(gaps(was.tools, now.tools)).new.start
    size = prefixes.size_at(prefixes.head_ends[first - 1]) if first else 0
    if had == has:
        removed, added = ([", ".join(one.tool_names[first:])] for one in (was, now))
        yield Difference(Section.TOOLS, "tools", Fate.REORDERED, "", size, removed, added)
    for digest, name in zip(was.tools, was.tool_names, strict=True):
        if digest not in has and name not in names:
            yield Difference(Section.TOOLS, "tools", Fate.REMOVED, name, size, [name or "a tool"])
    edited = 0
    for n, (digest, name) in enumerate(zip(now.tools, now.tool_names, strict=True)):
        if digest not in had and name not in places:
            yield Difference(Section.TOOLS, "tools", Fate.ADDED, name, size, (), [name])
        elif digest not in had and (edited := edited + 1) <= _MOST_GAPS:
            before = decoded(old.sections.tools[places[name]]) if old else None
            yield _edited_tool(name, size, before, decoded(new.sections.tools[n]))


def _edited_tool(name: str, size: int, old: Any, new: Any) -> Difference:
    where = f"tool {name}"
    if old is None:
        return Difference(Section.TOOLS, where, Fate.CHANGED, name, size)
    was, now = _json_lines(old), _json_lines(new)
    gap = next(gaps(was, now), Gap(range(0), range(0)))
    removed, added = [was[n].strip() for n in gap.old], [now[n].strip() for n in gap.new]
    fate, above = Fate.REORDERED if old == new else Fate.CHANGED, now[: gap.new.start]
    return Difference(Section.TOOLS, where, fate, name, size, removed, added, above=above)


def _system(old: Request | Sketch, new: Request) -> list[Difference]:
    outline, now = new.outline, _system_lines(new)
    tools = len(outline.tools)
    size = outline.prefixes.size_at(outline.prefixes.head_ends[tools - 1]) if tools else 0
    if isinstance(old, Request):
        found = list(_in_text(Section.SYSTEM, "system prompt", size, _system_lines(old), now))
    else:
        blank = line_hash("")
        was = [None if one == blank else one for one in array("H", old.lines)]
        hashes = [line_hash(line) if line else None for line in now[:MOST_LINES]]
        found = [
            _at(gap, Section.SYSTEM, "system prompt", size, (), now)
            for gap in islice(gaps(was, hashes), _MOST_GAPS)
        ]
    return found or [Difference(Section.SYSTEM, "system prompt", size_before=size)]


def _settings(
    was: Outline, now: Outline, old: Request | None, new: Request
) -> Iterator[Difference]:
    size = now.prefixes.size_at(now.prefixes.head)
    for name in sorted({name for name, _ in set(was.settings) ^ set(now.settings)}):
        before, after = _setting(old, name) if old else None, _setting(new, name)
        fields = [(name, before, after)]
        if isinstance(before or {}, dict) and isinstance(after or {}, dict) and (before or after):
            before, after = before or {}, after or {}
            fields = [(f"{name}.{key}", before.get(key), after.get(key)) for key in before | after]
        for path, one, other in fields:
            if one != other or len(fields) == 1:
                removed, added = (_assignment(path, value) for value in (one, other))
                yield Difference(
                    Section.SETTINGS, "settings", Fate.CHANGED, path, size, removed, added
                )


def _history(old: Request, new: Request) -> Iterator[Difference]:
    was, now = (
        [part.digest for part in read_parts(one.sections.history, sort_keys=True)]
        for one in (old, new)
    )
    for gap in _slid(was, now) or islice(gaps(was, now), _MOST_GAPS):
        if not gap.old and gap.old.start == len(was):
            return  # The turn's own new messages.
        is_last = gap.old.stop == len(was)
        at, size = gap.new.start, new.outline.prefixes.size_of_messages(gap.new.start)
        if len(gap.old) == len(gap.new) or (is_last and gap.new):
            for n, (i, j) in enumerate(islice(zip(*gap, strict=False), 1 if is_last else 3)):
                size = new.outline.prefixes.size_of_messages(at + n)
                yield from _edited_message(size, old, i, new, j)
            continue
        fate = Fate.REMOVED if len(gap.old) > len(gap.new) else Fate.ADDED
        replaced = gap.old[: 3 if gap.new else 1]  # A tool's image may follow its result.
        removed = [line for i in replaced for line in _message_lines(old, i)]
        added = _message_lines(new, at) if gap.new else []
        where = f"message {old.outline.first_message + gap.old.start + 1}"
        yield Difference(Section.HISTORY, where, fate, "", size, removed, added, 1)


def _slid(old: list[int], new: list[int]) -> list[Gap]:
    """The gap of a history that has only lost its start. Equal replies can hide it from `gaps`."""
    dropped = old.index(new[0]) if new and new[0] in old else 0
    has_slid = dropped and old[dropped:] == new[: len(old) - dropped]
    return [Gap(range(dropped), range(0))] if has_slid else []


def _edited_message(size: int, old: Request, i: int, new: Request, j: int) -> Iterator[Difference]:
    where = f"message {new.outline.first_message + j + 1}"
    was, now = _message_lines(old, i), _message_lines(new, j)
    if was == now:  # Its role, an id or the like.
        was, now = (_json_lines(decoded(r.sections.history[n])) for r, n in ((old, i), (new, j)))
    return _in_text(Section.HISTORY, where, size, was, now)


def _in_text(
    section: Section, where: str, size: int, old: list[str], new: list[str]
) -> Iterator[Difference]:
    for gap in islice(gaps(old, new), _MOST_GAPS):
        yield _at(gap, section, where, size, old[gap.old.start : gap.old.stop], new)


def _at(
    gap: Gap, section: Section, where: str, size: int, removed: Sequence[str], new: list[str]
) -> Difference:
    above, added = new[: gap.new.start], new[gap.new.start : gap.new.stop]
    size += sum(map(len, above)) + len(above)
    line, replaces = len(above) + 1, len(gap.old)
    return Difference(section, where, Fate.CHANGED, "", size, removed, added, line, above, replaces)


def _system_lines(request: Request) -> list[str]:
    return [line for raw in request.sections.system for line in lines_of(raw)]


def _message_lines(request: Request, index: int) -> list[str]:
    return lines_of(request.sections.history[index])


def _json_lines(value: Any) -> list[str]:
    return json.dumps(value, ensure_ascii=False, indent=1).replace("\\n", "\n").split("\n")


def _setting(request: Request, name: str) -> Any:
    return request.option_ttl or None if name == "ttl" else request.document.get(name)


def _assignment(name: str, value: Any) -> list[str]:
    return [] if value is None else [f"{name}: {json.dumps(value, ensure_ascii=False)}"]
