"""Why a call failed. Providers use one status for several things, so the message is read first."""

import enum
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime

from keepwarm.text import printable
from keepwarm.wire.document import Json, as_text

_NO_QUOTA = re.compile(
    r"usage.limit|spend.limit|insufficient.(quota|balance|credit|fund)|exceeded.(your.)?current.quota"
    r"|quota.(is.)?(exceeded|exhausted)|balance(?!r)|billing_error|plan supports only",
    re.IGNORECASE,
)
_ZAI_NO_BALANCE = "1113"
_BAD_LOGIN = re.compile(r"authenticat|api.key|token.*(expired|invalid)", re.IGNORECASE)


class Trouble(enum.Enum):
    LOGIN = "login"
    QUOTA = "quota"
    REFUSED = "refused"
    """The provider does not serve this client or account."""
    BAD_REQUEST = "bad request"
    TRANSIENT = "transient"


@dataclass(frozen=True, slots=True)
class Failure:
    trouble: Trouble
    message: str
    """In the provider's words, which may quote the request: for the screen, never for a file."""
    retry_after_s: float | None = None


def read_failure(status: int, headers: Mapping[str, str], error: Json, now: float) -> Failure:
    """`now` is the Unix time, against which a dated `Retry-After` is measured."""
    message = printable(as_text(error.get("message")))
    said = " ".join(str(error.get(name, ""))[:500] for name in ("type", "code", "details"))
    is_broke = str(error.get("code")) == _ZAI_NO_BALANCE
    return Failure(
        Trouble.QUOTA if is_broke else _trouble(status, f"{said} {message}"),
        f"HTTP {status}: {message}" if message else f"HTTP {status}",
        _retry_after_s(headers.get("retry-after", ""), now),
    )


def _trouble(status: int, said: str) -> Trouble:
    if status == 402 or (status < 500 and _NO_QUOTA.search(said)):
        return Trouble.QUOTA
    if status == 401 or (status == 403 and _BAD_LOGIN.search(said)):
        return Trouble.LOGIN
    if status == 403:
        return Trouble.REFUSED
    if 400 <= status < 500 and status not in (408, 409, 429, 499):
        return Trouble.BAD_REQUEST
    return Trouble.TRANSIENT


def _retry_after_s(value: str, now: float) -> float | None:
    try:
        is_date = "," in value
        seconds = parsedate_to_datetime(value).timestamp() - now if is_date else float(value)
    except (ValueError, OverflowError):
        return None
    return max(seconds, 0.0) if math.isfinite(seconds) else None
