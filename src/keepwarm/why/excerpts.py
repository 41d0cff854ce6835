"""The few lines of a prompt that its own user sees: short, and unable to steer a terminal.

Nothing here tells where a password ends, or what one looks like. A line that speaks of a
credential loses all that could be its value, and so does any word that is unlike language.
"""

import re
from collections.abc import Iterator, Sequence
from os.path import commonprefix

from keepwarm.text import printable
from keepwarm.why.volatile import TIME, UUID

MOST_LINES = 3
MASK = "[masked]"
_WIDTH, _LEAD, _MARGIN = 76, 36, 4096
_CREDENTIAL = r"""(?:
    (?P<surely> (?i: pass(?:w|phrase|code) | secret | credential ) [\w-]{0,40} )
  | (?: (?i: token | keys? | pass | pwd?) | (?<![a-zA-Z])(?i: pin | sig | otp | dsn | creds? )
      | (?i: auth(?:orization)? | bearer | cookie | log[\ -]?in | signature | webhook ) )
    (?![a-z]|(?<=[A-Z])[A-Z]) [\w-]{0,40} )"""
_BEFORE_A_VALUE = re.compile(
    rf"""{_CREDENTIAL} (?P<label> [\\"'*`\ \]]{{0,8}} [:=>] )? \ ?
      | :// (?=\S{{0,400}}@) | [?&][\w-]{{1,40}}=  # A URL's user, and its query.
      | (?<![\w-]) (?: -[pPuUaw]\ ? | --user\b[\ =]? | [A-Z][A-Z0-9_]{{1,80}}= )
      | (?i: identified\ by\  )""",
    re.VERBOSE,
)
_VALUE_IS_BELOW = re.compile(rf"{_CREDENTIAL} [^\w.]{{0,12}} $", re.VERBOSE)
_NO_SECRET = re.compile(rf"{UUID} | {TIME}", re.VERBOSE)
_PATH = re.compile(r"[`\"'(]?[~.]?(?:/[\w.-]++){2,}+\W*")
_WORD = re.compile(r"(?:[A-Z_]{2,80}=)?(\S+)")
_RUN = re.compile(r"[A-Za-z0-9][A-Za-z0-9!@#$%^&*+?~=]{4,}[A-Za-z0-9]")
_LANGUAGE = re.compile(r"\d+|[A-Z]{1,19}s?|[A-Za-z][a-z]{0,18}(?:[A-Z][a-z]{2,18})*[A-Z]{0,4}")


def excerpts(
    removed: Sequence[str], added: Sequence[str], above: str = "", *, are_names: bool = False
) -> tuple[list[str], list[str]]:
    """Returns the first lines of each side. A long one is shown around the place they part."""
    old, new = ([line for line in side if line.strip()] or side for side in (removed, added))
    at = len(commonprefix([old[0], new[0]])) if old and new else 0  # noqa: RUF071
    return _shown(old, at, above, are_names), _shown(new, at, above, are_names)


def around(
    text: str, offset: int, lead: int, rest: int, *, are_names: bool = False
) -> tuple[str, str]:
    """Returns the text before and after an offset, masked first lest a cut disguise a key."""
    start = max(0, offset - _MARGIN)
    window, offset = text[start : offset + _MARGIN], offset - start
    hidden = [] if are_names else _merged(sorted(_values_in(window)))
    offset = next((begin for begin, end in hidden if begin < offset < end), offset)
    before = printable(_without(hidden, window, 0, offset)[-10 * lead :], 100 * lead)
    after = printable(_without(hidden, window, offset, len(window)), rest)
    is_cut = start > 0 or len(before) > lead
    return ("…" if is_cut else "") + before[-lead:], after


def _shown(lines: Sequence[str], at: int, above: str, are_names: bool) -> list[str]:
    shown = []
    for number, line in enumerate(lines[:MOST_LINES]):
        if not are_names and _VALUE_IS_BELOW.search(above[-_WIDTH:]):
            shown.append(MASK)
        elif number == 0 and at > _WIDTH - _LEAD and len(line) > _WIDTH:
            shown.append("".join(around(line, at, _LEAD, _WIDTH - _LEAD, are_names=are_names)))
        else:
            shown.append("".join(around(line, 0, _LEAD, _WIDTH, are_names=are_names)))
        above = line
    if len(lines) > MOST_LINES:
        shown.append(f"… and {len(lines) - MOST_LINES:,} more")
    return shown


def _values_in(text: str) -> Iterator[tuple[int, int]]:
    """Where each thing that may be a credential begins and ends."""
    for line in re.finditer(".+", text):
        start, end = line.span()
        for sign in _BEFORE_A_VALUE.finditer(text, start, end):
            may_come_first = sign["surely"] and not sign["label"]  # As in a sentence.
            yield start if may_come_first else sign.end(), end
    plain = _NO_SECRET.sub(lambda found: "." * len(found[0]), text)
    yield from (word.span(1) for word in _WORD.finditer(plain) if _is_odd(word[1]))


def _is_odd(word: str) -> bool:
    """A path may have digits among its names. Any other long word is letters or a number."""
    is_mixed = re.search("[A-Za-z]", word) and re.search(r"\d", word)
    if is_mixed and len(word) >= 8 and not _PATH.fullmatch(word):
        return True
    return not all(map(_LANGUAGE.fullmatch, _RUN.findall(word)))


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in spans:
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif start < end:
            merged.append((start, end))
    return merged


def _without(hidden: list[tuple[int, int]], text: str, at: int, stop: int) -> str:
    """A stretch of the text, neither end of which is inside a hidden part."""
    pieces = []
    for start, end in hidden:
        if at <= start < stop:
            pieces += [text[at:start], MASK]
            at = end
    return "".join(pieces) + text[at:stop]
