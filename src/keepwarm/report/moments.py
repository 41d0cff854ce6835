"""A moment in the past, as people type it."""

from contextlib import suppress
from datetime import date, datetime, time, timedelta

from keepwarm.durations import parse_duration
from keepwarm.errors import UsageError

_DAYS_AGO = {"today": 0, "yesterday": 1}


def parse_moment(text: str, now: float) -> float:
    """The Unix time of `7d` ago, of `2026-12-01`, of `2026-12-01 14:00` or of `today`.

    A time without a zone is local.
    """
    typed = text.strip()
    if typed.lower() in _DAYS_AGO:
        day = date.fromtimestamp(now) - timedelta(days=_DAYS_AGO[typed.lower()])
        return datetime.combine(day, time()).timestamp()
    with suppress(UsageError):
        return now - parse_duration(typed)
    try:
        moment = datetime.fromisoformat(typed).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(
            "expected a duration such as 7d or 2h, a date such as 2026-12-01 (year first, "
            "with a time if you like), today or yesterday"
        ) from None
    if moment > now:
        raise UsageError("that is in the future")
    return max(moment, 0.0)
