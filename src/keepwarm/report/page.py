"""The report as one page. The dashboard serves the same page, with what is running on top."""

import math
import time
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from markupsafe import Markup

from keepwarm.control.registry import is_running
from keepwarm.control.words import time_of_day
from keepwarm.engine.calls import Role
from keepwarm.engine.settings import Settings
from keepwarm.errors import KeepwarmError
from keepwarm.learning.knowledge import Knowledge, KnownLifetime
from keepwarm.learning.lessons import CacheId, EntryUse, MeasuredLifetime
from keepwarm.learning.lifetime import LifetimeBelief
from keepwarm.pages import render
from keepwarm.providers.catalog import identify
from keepwarm.report import drawings, words
from keepwarm.report.figures import By, Report, breakdown
from keepwarm.report.session import account_of, is_rescue
from keepwarm.store import files
from keepwarm.store.reading import Group, LedgerView, read_ledger
from keepwarm.store.rows import Row, added, sums_of
from keepwarm.store.settings import load_settings
from keepwarm.text import counted, printable
from keepwarm.why.culprits import culprit_of, kind_for

_BREAKDOWNS: tuple[By, ...] = ("session", "payer", "project", "agent", "model", "day")
_UNFOLDED_ROWS = 12
_MOST_ROWS = 1000
"""Of each table in a file, unless that table was asked for."""
_MOST_MISSES = 8
_CALLS_A_PAGE = 300
_MOST_CURVES = 6
_MOST_USES = 400
"""Each takes time to weigh, and the latest count the most."""
_AMONG_CALLS = 20_000
_LESSONS = msgspec.json.Decoder(MeasuredLifetime | EntryUse)
_HELPERS = {
    "counted": counted,
    "printable": printable,
    "kind_of": drawings.kind_of,
    "tones": drawings.TONES,
    "words": words,
    "unfolded": _UNFOLDED_ROWS,
    "culprit_of": culprit_of,
    "kind_for": kind_for,
    "time_of_day": time_of_day,
    "most_uses": _MOST_USES,
}


class LifetimeCurve(NamedTuple):
    route: str
    cache: CacheId
    given: KnownLifetime | None
    belief: LifetimeBelief
    uses: int
    """How many hits and misses it rests on."""


def report_page(since: float | None, by: By | None, warm: Collection[str]) -> str:
    """Self-contained, and without a script. With `by`, it has that one table, in full."""
    contents = page_contents(since, by=by, most=None if by else _MOST_ROWS, warm=warm)
    return fill("report.html", live=False, **contents)


def fill(template: str, **context: object) -> str:
    return render("keepwarm.report", template, now=time.time(), **_HELPERS, **context)


def page_contents(
    since: float | None,
    session: str = "",
    page: int = 1,
    *,
    by: By | None = None,
    most: int | None = _MOST_ROWS,
    warm: Collection[str] = (),
) -> dict[str, Any]:
    """What `ledger.html` shows. `session` is the one that is open, at that `page` of its calls.

    Each table has `most` rows, and one more if there are more.
    """
    settings, settings_fault = stored_settings()
    with read_ledger(files.ledger_file(), since, is_running) as ledger:
        report, days = Report(ledger, warm), ledger.groups("day")
        tables = {
            one: breakdown(ledger, one, most and most + 1) for one in ([by] if by else _BREAKDOWNS)
        }
        lines = {one: rows for one, rows in tables.items() if by or any(row.name for row in rows)}
        misses = ledger.latest_misses(_MOST_MISSES)
        curves = sorted(islice(_curves(ledger, settings), _MOST_CURVES), key=lambda one: one[:2])
        beliefs = [curve.belief for curve in curves]
        return {
            "report": report,
            "settings_fault": settings_fault,
            "lines": lines,
            "most": most,
            "misses": [(miss, ledger.whole_session(miss.session)) for miss in misses],
            "net_chart": days and _net_chart(ledger, days),
            "has_net": bool(report.total.probes or report.total.saved or report.total.unverified),
            "opened": _open_session(ledger, session or _most_telling_session(ledger), page, warm),
            "curves": [(curve, drawings.survival(curve.belief, beliefs)) for curve in curves],
        }


def stored_settings() -> tuple[Settings, str]:
    """Return the settings, or else the defaults and what is wrong with the file."""
    try:
        return load_settings(), ""
    except KeepwarmError as error:
        return Settings(), str(error)


def _net_chart(ledger: LedgerView, days: list[Group]) -> Markup:
    """A single day is drawn by the hour, unless its calls were pruned."""
    hours = ledger.net_by_hour(days[0].name) if len(days) == 1 else {}
    return drawings.net_by_hour(hours) if hours else drawings.net_over_time(days)


def _open_session(
    ledger: LedgerView, name: str, page: int, warm: Collection[str]
) -> dict[str, Any] | None:
    """`earlier`, `calls` and `later` add up to the whole session. The first page is the newest."""
    if not (whole := ledger.whole_session(name)):
        return None
    account = account_of(ledger, name, is_warm=name in warm)
    pages = max(1, math.ceil(len(account.calls) / _CALLS_A_PAGE))
    page = min(max(1, page), pages)
    end = len(account.calls) - (page - 1) * _CALLS_A_PAGE
    start = max(0, end - _CALLS_A_PAGE)
    calls = account.calls[start:end]
    others = {other for group in account.probes for other in group.sessions_but(name)}
    return {
        "session": whole,
        "share": ledger.share_of(whole),
        "probes": account.probes,
        "others": {other: ledger.whole_session(other) for other in others},
        "page": page,
        "pages": pages,
        "earlier": whole.sums.less(added(map(sums_of, account.calls[start:]))),
        "calls": calls,
        "later": added(map(sums_of, account.calls[end:])),
        "chart": calls and drawings.timeline(calls),
    }


def _most_telling_session(ledger: LedgerView) -> str:
    """The one that was last rescued, if that was lately; else the last one probed, or used."""
    calls = ledger.latest_calls(_CALLS_A_PAGE)
    return max(calls, key=_interest).session if calls else ""


def _interest(call: Row) -> tuple[bool, bool, bool, float]:
    return is_rescue(call), call.role == Role.PROBE, call.role == Role.MAIN, call.at


def _curves(ledger: LedgerView, settings: Settings) -> Iterator[LifetimeCurve]:
    """Of the caches that were last used, worked out as a proxy works them out.

    A proxy may have been given a lifetime that no file holds, so its last request's comes first.
    """
    for used in ledger.recent_caches(_AMONG_CALLS):
        cache, route = CacheId(used.upstream, used.model, used.tier), settings.route(used.route)
        uses = ledger.latest_lessons("survival", cache, _MOST_USES)
        lessons = (*ledger.latest_lessons("lifetime", cache, 1), *uses)
        known = Knowledge(map(_LESSONS.decode, lessons)).of(cache)
        provider = identify(provider_id=route.provider, url=cache.upstream, model=cache.model)
        rules = provider.rules_for(cache.model)
        given = known.lifetime(used.stated_s or route.lifetime_s, rules.lifetimes.get(cache.tier))
        if uses or given:
            belief = known.belief(given.seconds if given else None, rules.estimate_s)
            yield LifetimeCurve(used.route, cache, given, belief, len(uses))
