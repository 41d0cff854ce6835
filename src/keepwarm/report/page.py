"""The report as one page. The dashboard serves the same page, with what is running on top."""

import time
from typing import Any

from keepwarm.engine.calls import Role
from keepwarm.pages import render
from keepwarm.report import drawings, words
from keepwarm.report.curves import MOST_USES, learned_curves
from keepwarm.report.figures import By, breakdown, is_notional, report_of
from keepwarm.store import files
from keepwarm.store.reading import LedgerView, read_ledger
from keepwarm.store.rows import Row, added, sums_of
from keepwarm.store.settings import load_settings
from keepwarm.text import counted, printable

_BREAKDOWNS: tuple[By, ...] = ("session", "agent", "model")
_MOST_LINES = 12
_MOST_MISSES = 8
_MOST_CALLS = 300
_HELPERS = {
    "counted": counted,
    "printable": printable,
    "is_notional": is_notional,
    "kind_of": drawings.kind_of,
    "tones": drawings.TONES,
    "words": words,
    "most_lines": _MOST_LINES,
    "most_calls": _MOST_CALLS,
    "most_uses": MOST_USES,
}


def report_page(since: float | None) -> str:
    """Self-contained, and without a script."""
    return fill("report.html", live=False, **ledger_view(since))


def fill(template: str, **context: object) -> str:
    return render("keepwarm.report", template, now=time.time(), **_HELPERS, **context)


def ledger_view(since: float | None, session: str = "") -> dict[str, Any]:
    """What `ledger.html` shows. `session` chooses the timeline."""
    with read_ledger(files.ledger_file(), since) as ledger:
        days = ledger.groups("day")
        lines = {by: breakdown(ledger, by, _MOST_LINES + 1) for by in _BREAKDOWNS}
        session = session or _most_telling_session(ledger)
        calls = ledger.conversation_of(session, _MOST_CALLS)
        curves = learned_curves(ledger, load_settings())
        report = report_of(ledger)
        return {
            "report": report,
            "decimals": words.decimals_for(report),
            "revision": ledger.revision(),
            "lines": {**lines, "day": days[::-1]},
            "misses": ledger.latest_misses(_MOST_MISSES),
            "net_chart": days and drawings.net_over_time(days),
            "session": session,
            "calls": calls,
            "calls_sums": added(map(sums_of, calls)),
            "timeline_chart": calls and drawings.timeline(calls),
            "curves": [(curve, drawings.survival(curve, curves)) for curve in curves],
        }


def _most_telling_session(ledger: LedgerView) -> str:
    """The one that was last rescued, if that was lately; else the last one probed, or used."""
    calls = [c for c in ledger.latest_calls(_MOST_CALLS) if c.role in (Role.MAIN, Role.PROBE)]
    return max(calls, key=_interest).session if calls else ""


def _interest(call: Row) -> tuple[bool, bool, float]:
    return drawings.kind_of(call) == "rescue", call.role == Role.PROBE, call.at
