"""The few lines of a prompt that its own user sees: short, and unable to steer a terminal.

Nothing here tells where a password ends, or what one looks like. A line that speaks of a
credential loses all that could be its value, and so does a list or table under such a line, and
any word that is unlike language.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from os.path import commonprefix

from keepwarm.text import printable
from keepwarm.why.volatile import TIME, UUID

MOST_LINES = 3
MASK = "[masked]"
_WIDTH, _LEAD, _MARGIN = 76, 36, 4096
_PASSWORD = r"(?i: pass(?:w|phrase|code) | secret | credential | contraseña | 密码 | 密钥 | 口令 )"
_CREDENTIAL = rf"""(?: {_PASSWORD}
  | (?: (?i: token | keys? | pass | pwd?) | (?<![a-zA-Z])(?i: pin | sig | otp | dsn | creds? )
      | (?i: auth(?:orization)? | bearer | cookie | (?:log|sign)[\ -]?in | signature | webhook ) )
    (?![a-z]|(?<=[A-Z])[A-Z]) ) [\w-]{{0,40}}"""
_SIGN = re.compile(
    rf"""(?P<word> {_CREDENTIAL} ) (?P<label> [\\"'*`\ \]]{{0,8}} [:=>] )? \ ?
      | :// (?=\S{{0,400}}@) | [?&][\w-]{{1,40}}=  # A URL's user, and its query.
      | (?<![\w-]) (?: -[pPuUaw]\ ? | --user\b[\ =]? | [A-Z][A-Z0-9_]{{1,80}}= )
      | (?i: identified\ by\  )""",
    re.VERBOSE,
)
_VALUE_IS_BELOW = re.compile(rf"{_CREDENTIAL} [^\w.]{{0,12}} $", re.VERBOSE)
_ITEM = re.compile(r"[\s|*-]|\d+\.")
_NO_SECRET = re.compile(rf"{UUID} | {TIME}", re.VERBOSE)
_PATH = re.compile(r"[`\"'(]?[~.]?(?:/[\w.-]++){2,}+\W*")
_WORD = re.compile(r"(?:[A-Z_]{2,80}=)?(\S+)")
_RUN = re.compile(r"[A-Za-z0-9][A-Za-z0-9!@#$%^&*+?~=]{4,}[A-Za-z0-9]")
_LANGUAGE = re.compile(r"\d+|[A-Z]{1,19}s?|[A-Za-z][a-z]{0,18}(?:[A-Z][a-z]{2,18})*[A-Z]{0,4}")


def excerpts(
    removed: Sequence[str],
    added: Sequence[str],
    above: Sequence[str] = (),
    *,
    are_names: bool = False,
) -> tuple[list[str], list[str]]:
    """Returns the first lines of each side. A long one is shown around the place they part."""
    old, new = ([line for line in side if line.strip()] or side for side in (removed, added))
    at = len(commonprefix([old[0], new[0]])) if old and new else 0  # noqa: RUF071
    before = [line[-_MARGIN:] for line in above if line.strip()]
    return _shown(old, at, before, are_names), _shown(new, at, before, are_names)


def _shown(lines: Sequence[str], at: int, above: list[str], are_names: bool) -> list[str]:
    shown = []
    for number, line in enumerate(lines[:MOST_LINES]):
        is_long = number == 0 and at > _WIDTH - _LEAD and len(line) > _WIDTH
        is_hidden = not are_names and _is_under_a_credential(line, [*above, *lines[:number]])
        shown.append(MASK if is_hidden else _around(line, at if is_long else 0, are_names))
    if len(lines) > MOST_LINES:
        shown.append(f"… and {len(lines) - MOST_LINES:,} more")
    return shown


def _is_under_a_credential(line: str, above: list[str]) -> bool:
    """A list is named by the line before it, and a table's columns by its first row."""
    start = len(above) - len(list(takewhile(_ITEM.match, reversed(above))))
    heading = " ".join(above[max(0, start - 1) : start + line.startswith("|")])
    if _ITEM.match(line) and re.search(_PASSWORD, heading, re.VERBOSE):
        return True
    return bool(above and _VALUE_IS_BELOW.search(above[-1][-_WIDTH:]))


def _around(line: str, offset: int, are_names: bool) -> str:
    """Returns the text around an offset, masked first lest a cut disguise a key."""
    start = max(0, offset - _MARGIN)
    window, offset = line[start : offset + _MARGIN], offset - start
    hidden = {n for span in ([] if are_names else _values_in(window)) for n in range(*span)}
    while offset in hidden and offset - 1 in hidden:
        offset -= 1
    pieces = [
        ("" if n - 1 in hidden else MASK) if n in hidden else character
        for n, character in enumerate(window)
    ]
    before = printable("".join(pieces[:offset])[-10 * _LEAD :], 100 * _LEAD)
    after = printable("".join(pieces[offset:]), _WIDTH - _LEAD if offset else _WIDTH)
    return ("…" if start or len(before) > _LEAD else "") + before[-_LEAD:] + after


def _values_in(line: str) -> Iterator[tuple[int, int]]:
    """Yields where each thing that may be a credential begins and ends."""
    if sign := _SIGN.search(line):
        may_come_first = sign["word"] and not sign["label"]  # As in a sentence.
        yield 0 if may_come_first else sign.end(), len(line)
    plain = _NO_SECRET.sub(lambda found: "." * len(found[0]), line)
    yield from (word.span(1) for word in _WORD.finditer(plain) if _is_odd(word[1]))


def _is_odd(word: str) -> bool:
    """A path may have digits among its names. Any other long word is letters or a number."""
    is_mixed = re.search("[A-Za-z]", word) and re.search(r"\d", word)
    if is_mixed and len(word) >= 8 and not _PATH.fullmatch(word):
        return True
    return not all(map(_LANGUAGE.fullmatch, _RUN.findall(word)))
