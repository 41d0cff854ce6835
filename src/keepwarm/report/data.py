"""A report for programs and spreadsheets."""

import csv
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, TextIO

from keepwarm.engine.calls import Cause
from keepwarm.money import Money, exact_usd, to_usd
from keepwarm.report.figures import By, Report, Side, is_notional
from keepwarm.store.reading import Group, SessionTotal
from keepwarm.store.rows import Sums
from keepwarm.text import printable

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
_Dollars = Callable[[Money], object]


def as_json(report: Report, by: By, lines: Iterable[Group | SessionTotal]) -> dict[str, Any]:
    causes = {cause.name: cause.sums for cause in report.causes}
    return {
        "since": None if report.since is None else _moment(report.since),
        "sessions": report.sessions,
        **_figures(report.total, to_usd),
        "misses": {cause.value: causes[cause].requests for cause in Cause},
        "misses_usd": {cause.value: to_usd(causes[cause].extra) for cause in Cause},
        "notional": _figures(report.notional, to_usd) if any(report.notional) else None,
        "gained": _side(report.gained),
        "lost": _side(report.lost),
        "by": by,
        "rows": [_record(by, line) for line in lines],
    }


def write_csv(file: TextIO, by: By, lines: Iterable[Group | SessionTotal]) -> None:
    """Dollars are exact. Text is always quoted, so no other separator can split a name."""
    blank = SessionTotal("", "", "", False, 0, Sums()) if by == "session" else _NO_GROUP
    csv.writer(file, lineterminator="\n").writerow(_record(by, blank))
    writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(
        (*map(_cell, _about(by, line).values()), *_figures(line.sums, _Exact).values())
        for line in lines
    )


class _Exact(int):
    """Money that the CSV writer takes for a number, and writes with every digit."""

    def __str__(self) -> str:
        return exact_usd(int(self))


_NO_GROUP = Group("", Sums(), Sums())


def _cell(value: str | bool) -> str | int:
    if isinstance(value, bool):
        return int(value)
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _record(by: By, line: Group | SessionTotal) -> dict[str, Any]:
    return _about(by, line) | _figures(line.sums, to_usd)


def _about(by: By, line: Group | SessionTotal) -> dict[str, Any]:
    about: dict[str, Any] = {by: line.name}
    if isinstance(line, SessionTotal):
        about |= {"agent": line.agent, "model": line.model, "last_call": _moment(line.last_at)}
    return about | {"notional": is_notional(line)}


def _figures(sums: Sums, usd: _Dollars) -> dict[str, Any]:
    return {
        "requests": sums.requests,
        "request_hits": sums.request_hits,
        "rescues": sums.rescues,
        "unpriced": sums.unpriced,
        "not_inspected": sums.not_inspected,
        "prompt_tokens": sums.prompt_tokens,
        "cached_tokens": sums.cached_tokens,
        "hit_rate": None if sums.hit_rate is None else round(sums.hit_rate, 6),
        "probes": sums.probes,
        "probe_hits": sums.probe_hits,
        "probe_misses": sums.probe_misses,
        "probe_tokens": sums.probe_tokens,
        "bill_usd": usd(sums.bill),
        "extra_usd": usd(sums.extra),
        "spent_usd": usd(sums.spent),
        "spent_estimated_usd": usd(sums.spent_estimated),
        "saved_usd": usd(sums.saved),
        "net_usd": usd(sums.net),
        "unverified_usd": usd(sums.unverified),
    }


def _side(side: Side) -> dict[str, Any]:
    largest = [_record("session", session) for session in side.largest]
    return {"sessions": side.sessions, "net_usd": to_usd(side.net), "largest": largest}


def _moment(at: float) -> str:
    return datetime.fromtimestamp(at).astimezone().isoformat(timespec="seconds")
