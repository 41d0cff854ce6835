"""Durations as people type and read them. Everywhere else they are seconds."""

import re
from datetime import datetime, timedelta

from keepwarm.errors import UsageError

_SECONDS_IN = {
    name: seconds
    for seconds, names in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}
_TERM = re.compile(r"(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)\s*")
_ZERO = re.compile(r"0+(\.0*)?")
_TIME_OF_DAY = re.compile(r"(?:until )?(\d\d?)(?=:| ?[ap]m)(?::([0-5]\d))? ?([ap]m)?")
_LONGEST_TEXT = 40
_LONGEST_S = 3650 * 86400


def parse_duration(text: str) -> float:
    """Read `4m45s`, `90s`, `1.5h` or `30 min`. Only zero may go without a unit."""
    typed = text.strip().lower()
    if _ZERO.fullmatch(typed):
        return 0.0
    terms = _TERM.findall(typed) if len(typed) <= _LONGEST_TEXT else []
    if not terms or _TERM.sub("", typed) or any(unit not in _SECONDS_IN for _, unit in terms):
        raise UsageError("expected a duration with a unit, such as 90s, 4m45s, 30 min or 1.5h")
    seconds = sum(float(number) * _SECONDS_IN[unit] for number, unit in terms)
    if seconds > _LONGEST_S:
        raise UsageError("expected a duration of at most ten years")
    return round(seconds, 6)


def parse_absence(text: str, now: datetime) -> float:
    """Returns the seconds of a duration, or those until the next `14:30` or `2pm`, local time."""
    if not (match := _TIME_OF_DAY.fullmatch(text.strip().lower())):
        return parse_duration(text)
    digits, minute, half = match.groups()
    if not (1 <= int(digits) <= 12 if half else len(digits) == 2 and int(digits) < 24):
        raise UsageError("expected a time of day such as 09:00, 14:30 or 2pm, or a duration")
    hour = int(digits) % 12 + (12 if half == "pm" else 0) if half else int(digits)
    then = now.replace(hour=hour, minute=int(minute or 0), second=0, microsecond=0)
    return (then if then > now else then + timedelta(days=1)).timestamp() - now.timestamp()


def format_duration(seconds: float) -> str:
    """The form that `parse_duration` reads back: `4m45s`, `1h30m`, `2.5s`."""
    if round(seconds, 3) < 10:
        return f"{max(0, round(seconds, 3)):g}s"
    minutes, whole_seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24) if hours >= 48 else (0, hours)
    parts = ((days, "d"), (hours, "h"), (minutes, "m"), (whole_seconds, "s"))
    return "".join(f"{count}{unit}" for count, unit in parts if count)
