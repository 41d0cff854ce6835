"""A prompt's lines for output that may be logged.

Only what is known to be harmless stays: dates, times, and the names of files, tools and settings.
The rest is given by its shape, as in `[4 words] [1 changed path] [2 words]`.
"""

import re
from itertools import groupby, zip_longest

from keepwarm.text import counted
from keepwarm.why.excerpts import MASK
from keepwarm.why.misses import Finding
from keepwarm.why.volatile import TIME, VOLATILE

_FILE_NAME = r"[A-Za-z_-]{1,40}\.(?:md|mdc|txt|json|toml|ya?ml|py|js|ts|tsx|go|rs|sh)"
_PIECE = re.compile(
    rf"""(?P<time> (?i: (?:the|today's|today|current|date|time|it|is|now):?\ )* (?:{TIME}) [.,]? )
        (?!\S)
      | \S{{0,80}}? [>"'(=] (?P<enclosed> {TIME} ) (?: [<"')]\S* | (?!\S) )
      | \S+""",
    re.VERBOSE,
)
_FILE = re.compile(rf"(?:.*/|[`\"(]*)({_FILE_NAME})[`\").,:]*")
_MORE_LINES = re.compile(r"… and [\d,]+ more")
_SETTINGS_THAT_ARE_NO_SECRET = ("effort", "speed")


def for_logs(finding: Finding) -> Finding:
    if finding["where"] == "tools" or finding["culprit"] in _SETTINGS_THAT_ARE_NO_SECRET:
        return finding
    logged, removed, added = finding.copy(), finding["removed"], finding["added"]
    is_setting = finding["where"] == "settings"
    logged["removed"] = _lines(removed, added[:1], is_setting)
    logged["added"] = _lines(added, removed[:1], is_setting)
    return logged


def shape_of(line: str, other: str = "") -> str:
    """Returns a line's shape, with a mark on the first word that differs from `other`."""
    pieces = list(_PIECE.finditer(line))
    pairs = enumerate(zip_longest(pieces, _PIECE.finditer(other)))
    differing = (n for n, (ours, theirs) in pairs if not (ours and theirs and ours[0] == theirs[0]))
    changed = next(differing, None) if other else None
    kinds = [(*_kind_of(piece), n == changed) for n, piece in enumerate(pieces)]
    shown = []
    for (kind, kept, is_changed), run in groupby(kinds):
        noun = f"changed {kind}" if is_changed else kind
        shown.append(kept or f"[{counted(len(list(run)), noun)}]")
    return " ".join(shown)


def _lines(lines: list[str], others: list[str], is_setting: bool) -> list[str]:
    shown = []
    for line, other in zip(lines, [*others, *[""] * len(lines)], strict=False):
        if _MORE_LINES.fullmatch(line):
            shown.append(line)
        elif is_setting and (name := re.match(r"[a-z_.]+: ", line)):
            shown.append(name[0] + MASK)
        else:
            shown.append(shape_of(line, other))
    return shown


def _kind_of(piece: re.Match[str]) -> tuple[str, str]:
    """A noun for it, and as much of it as is harmless."""
    word = piece[0]
    if piece["time"] or word in (MASK, "…"):
        return "", word
    if piece["enclosed"]:
        return "", f"…{piece['enclosed']}…"
    if "://" in word:
        return "URL", ""
    if file := _FILE.fullmatch(word):
        return "", file[1]
    if re.search(r"(?<!<)[/\\]\w", word):
        return "path", ""
    if re.fullmatch(r"[\W\d]*\d\W*", word):
        return "number", ""
    return "id" if VOLATILE.search(word) else "word", ""
