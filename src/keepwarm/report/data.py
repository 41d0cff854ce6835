"""A report for programs and spreadsheets."""

import csv
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any, TextIO

from keepwarm.money import Money, exact_usd, to_usd
from keepwarm.report.figures import By, Report, Side, is_notional, verified
from keepwarm.report.words import why_lost
from keepwarm.store.reading import Group, SessionTotal
from keepwarm.store.rows import Sums
from keepwarm.text import printable

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
_Dollars = Callable[[Money], object]


def as_json(report: Report, by: By, lines: Iterable[Group | SessionTotal]) -> dict[str, Any]:
    reasons = {name: ". ".join(map(why_lost, ways)) for name, ways in report.losses.items()}
    lost, waiting = _side(report.lost), report.waiting
    for session in lost["largest"]:
        session["why"] = reasons[session["session"]] or None
    return {
        "since": None if report.since is None else _moment(report.since),
        "sessions": report.sessions,
        **_figures(report.total, to_usd),
        "misses": {cause: sums.requests for cause, sums in report.causes.items()},
        "misses_usd": {cause: to_usd(sums.extra) for cause, sums in report.causes.items()},
        "culprits": [
            {
                "culprit": kind,
                "label": label,
                "misses": misses,
                "extra_usd": to_usd(extra),
                "remedy": remedy,
            }
            for kind, label, misses, extra, remedy in report.culprits
        ],
        "notional": _figures(report.notional, to_usd) if any(report.notional) else None,
        "gained": _side(report.gained),
        "lost": lost,
        "undecided": _side(report.undecided),
        "waiting_saved": waiting and waiting._replace(seconds=round(waiting.seconds, 1))._asdict(),
        "limits": [
            {
                "limit": one.limit,
                "misses": one.misses,
                "cost_usd": to_usd(one.cost),
                "command": one.command,
            }
            for one in report.limits
        ],
        "by": by,
        "rows": [_record(by, line) for line in lines],
    }


def write_csv(file: TextIO, by: By, lines: Iterable[Group | SessionTotal]) -> None:
    """Dollars are exact. Text is always quoted, so no other separator can split a name."""
    blank = _NO_SESSION if by == "session" else _NO_GROUP
    csv.writer(file, lineterminator="\n").writerow(_record(by, blank))
    writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_cell, _record(by, line, _Exact).values()) for line in lines)


class _Exact(int):
    """Money that the CSV writer takes for a number, and writes with every digit."""

    def __str__(self) -> str:
        return exact_usd(int(self))


_NO_GROUP = Group("", Sums(), Sums())
_NO_SESSION = SessionTotal("", "", "", "", False, "", None, 0, Sums())


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return int(value) if isinstance(value, bool) else value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text


def _record(by: By, line: Group | SessionTotal, usd: _Dollars = to_usd) -> dict[str, Any]:
    """A spreadsheet knows its columns by their places, so a new one goes last."""
    figures = {"notional": is_notional(line), **_figures(line.sums, usd)}
    if isinstance(line, Group):
        return {by: line.name, **figures} | ({"payer_id": line.payer_id} if by == "payer" else {})
    return {
        "session": line.name,
        "agent": line.agent,
        "model": line.model,
        "last_call": _moment(line.last_at),
        **figures,
        "project": line.project,
        "first_call": None if line.first_at is None else _moment(line.first_at),
    }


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
        "saved_verified_usd": usd(verified(sums)),
        "saved_documented_usd": usd(sums.documented),
        "saved_estimated_usd": usd(sums.saved_estimated),
        "saved_assumed_usd": usd(sums.saved_assumed),
        "assumed_usd": usd(sums.assumed),
        "rescued_tokens": sums.rescued_tokens,
    }


def _side(side: Side) -> dict[str, Any]:
    largest = [_record("session", session) for session in side.largest]
    return {"sessions": side.sessions, "net_usd": to_usd(side.net), "largest": largest}


def _moment(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).astimezone().isoformat(timespec="seconds")
