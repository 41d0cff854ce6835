"""Recorded history: the rows that a replay runs on, and the CSV file that holds them."""

import csv
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

from keepwarm.errors import KeepwarmError
from keepwarm.text import printable

MOST_ROWS = 5_000_000
_LONGEST_LINE = 10_000
_LARGEST = 10**10  # Seconds or tokens. Unix time fits; milliseconds since 1970 do not.

COLUMNS = (
    *("source", "user", "session", "t_start_s", "duration_s"),
    *("prompt_tokens", "reusable_tokens", "output_tokens", "ended_with", "kind"),
)
_CHOICES = {"ended_with": ("tool_use", "end_turn", "unknown"), "kind": ("main", "subagent")}
_NUMBER = r"\+?(\d+[.,]?\d*|\.\d+)(e[-+]?\d{1,3})?"
# Three digits after a mark could be thousands. Only in seconds is a point sure to be decimal.
_SECONDS = re.compile(r"(?![1-9]\d{0,2},\d{3}$)" + _NUMBER, re.ASCII | re.IGNORECASE)
_COUNT = re.compile(r"(?!.*[.,]\d{3,}$)" + _NUMBER, re.ASCII | re.IGNORECASE)


class TraceRow(NamedTuple):
    """One real request."""

    t_start_s: float
    duration_s: float
    prompt_tokens: int
    reusable_tokens: int  # The part shared with the conversation's previous prompt.
    output_tokens: int
    ended_with: str = "unknown"  # Or "tool_use" or "end_turn".
    # What it reads if its entry has expired, and if not, where an agent's log has shown that.
    logged_reads: tuple[int, int] | None = None


@dataclass(slots=True)
class Recording:
    """One conversation, in time order. After its last row it stays idle for ever.

    Each `user` of a `source` learns separately, and their conversations share a clock. Those of
    the blank user do not: they follow one another, a day apart.
    """

    session: str
    rows: list[TraceRow] = field(default_factory=list)
    user: str = ""
    source: str = ""
    subagent: bool = False


class _BadLine(Exception):
    pass


def read_trace(path: Path) -> list[Recording]:
    """Read a trace, plain or gzipped."""
    with path.open("rb") as file:
        binary = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        try:
            with io.TextIOWrapper(binary, encoding="utf-8-sig", newline="") as text:
                return _parse(_lines(text, path), path)
        except UnicodeDecodeError:
            raise KeepwarmError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise KeepwarmError(f"{path} is a damaged gzip file: {error}") from None


def _parse(lines: Iterator[str], path: Path) -> list[Recording]:
    opening = list(islice(lines, 10))
    reader = csv.reader(chain(opening, lines), delimiter=max(",;\t", key="".join(opening).count))
    filled = (cells for cells in reader if "".join(cells).strip() not in ("", "sep="))
    try:
        recordings = _gather(_select(filled))
    except (_BadLine, csv.Error) as error:
        raise KeepwarmError(f"{path}, line {reader.line_num}: {error}") from None
    if not recordings:
        raise KeepwarmError(f"{path} holds no requests")
    return recordings


def _lines(text: TextIO, path: Path) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(_LONGEST_LINE + 1), ""), 1):
        if len(line) > _LONGEST_LINE:
            raise KeepwarmError(f"{path}, line {number}: longer than {_LONGEST_LINE:,} characters")
        if number > MOST_ROWS:
            raise KeepwarmError(f"{path} has more than {MOST_ROWS:,} lines; split it by user")
        yield line


def _select(table: Iterator[list[str]]) -> Iterator[list[str]]:
    """Yields each row's cells in the order of COLUMNS, whatever else the file holds."""
    header = [name.strip().lower() for name in next(table, COLUMNS)]
    if wrong := [name for name in COLUMNS if header.count(name) != 1]:
        raise _BadLine(f"the file must start with a header that has one of each: {','.join(wrong)}")
    places = [header.index(name) for name in COLUMNS]
    for cells in table:
        if len(cells) <= max(places) or any(cell.strip() for cell in cells[len(header) :]):
            raise _BadLine(f"{len(cells)} cells, where the header has {len(header)}")
        yield [cells[place].strip() for place in places]


def _gather(table: Iterator[list[str]]) -> list[Recording]:
    recordings: dict[tuple[str, str, str], Recording] = {}
    current = None
    for source, user, session, *numbers, ending, kind in table:
        start, duration, prompt, reusable, output = map(_number, COLUMNS[3:], numbers)
        counts = int(prompt), int(reusable), int(output)
        row = TraceRow(float(start), float(duration), *counts, _choice("ended_with", ending))
        if reusable > prompt:
            raise _BadLine(f"reusable_tokens {reusable} is more than prompt_tokens {prompt}")
        if not session:
            raise _BadLine("session is empty")
        fresh = Recording(session, [], user, source, _choice("kind", kind) == "subagent")
        rows = recordings.setdefault((source, user, session), fresh).rows
        if rows and (rows is not current or row.t_start_s < rows[-1].t_start_s):
            name = printable(session, 40)
            raise _BadLine(f"the rows of session {name} must be adjacent, and in time order")
        rows.append(row)
        current = rows
    return list(recordings.values())


def _number(column: str, text: str) -> Decimal:
    is_time = column.endswith("_s")
    is_number = (_SECONDS if is_time else _COUNT).fullmatch(text)
    number = Decimal(text.replace(",", ".")) if is_number else None
    if number is None or number > _LARGEST or (not is_time and number % 1):
        expected = "seconds, such as 1234.5" if is_time else "a whole number, such as 71175"
        raise _BadLine(
            f"{column} is '{printable(text, 40)}'; expected {expected}, from 0 to {_LARGEST:,},"
            " with no thousands separator"
        )
    # A spreadsheet saves a number as it shows it, which may be 1.80E+09.
    if not text[1:2].isalpha() and int(number.as_tuple().exponent) > 1:
        raise _BadLine(
            f"{column} is '{printable(text, 40)}', which has lost its last digits; "
            "format the column as a number, and save it again"
        )
    return number


def _choice(column: str, text: str) -> str:
    if text.lower() not in _CHOICES[column]:
        expected = ", ".join(_CHOICES[column])
        raise _BadLine(f"{column} is '{printable(text, 40)}'; expected one of {expected}")
    return sys.intern(text.lower())
