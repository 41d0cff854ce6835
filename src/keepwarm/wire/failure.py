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
    r"|balance(?!r)|billing_error|plan supports only",
    re.IGNORECASE,
)
# The clouds call a rate limit a quota too. Its period, or a short wait, tells the two apart.
_SOME_QUOTA = re.compile(r"quota.(is.)?(exceeded|exhausted)|too many tokens per day", re.IGNORECASE)
# Vertex's quotas for a base model are by the minute, although not all their names say so.
_SHORT_PERIOD = re.compile(r"per.?(min|sec|base.model)|\b[rt]pm\b|concurren", re.IGNORECASE)
_LONG_PERIOD = re.compile(r"per.?(day|week|month)|daily|weekly|monthly", re.IGNORECASE)
_SHORT_WAIT_S = 120
_IN_FLIGHT = re.compile(r"in.flight", re.IGNORECASE)
_PASSING = (402, 408, 409, 424, 429, 499)
"""Unless a balance is used up. With 424, Bedrock says that the model behind it failed."""
_ZAI_NO_BALANCE = "1113"
_BAD_LOGIN = re.compile(
    r"authenticat|api.key|token.*(expired|invalid)|expired.?token|signature", re.IGNORECASE
)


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
    is_offline: bool = False
    """This machine had no network, so nothing was sent and nothing is known of the provider."""


def read_failure(status: int, headers: Mapping[str, str], error: Json, now: float) -> Failure:
    """Reads an error reply. A dated `Retry-After` is measured from the Unix time `now`."""
    words = as_text(error.get("message") or error.get("Message") or error.get("detail"))
    labels = (str(error.get(name, ""))[:500] for name in ("type", "code", "details", "metadata"))
    said = " ".join((*labels, headers.get("x-amzn-errortype", "")[:100], words[:1000]))
    wait_s = _retry_after_s(headers, now)
    is_broke = str(error.get("code")) == _ZAI_NO_BALANCE or _is_used_up(status, said, wait_s)
    return Failure(
        Trouble.QUOTA if is_broke else _trouble(status, said),
        f"HTTP {status}: {printable(words)}" if words else f"HTTP {status}",
        wait_s,
    )


def _is_used_up(status: int, said: str, wait_s: float | None) -> bool:
    soon_over = wait_s is not None and wait_s <= _SHORT_WAIT_S
    if status == 402:  # OpenRouter sets credit aside for each call in flight, and gives it back.
        return not (soon_over or _IN_FLIGHT.search(said))
    if status >= 500:
        return False
    if status == 429 and _SHORT_PERIOD.search(said) and not _LONG_PERIOD.search(said):
        return False
    return bool(_NO_QUOTA.search(said) or (_SOME_QUOTA.search(said) and not soon_over))


def _trouble(status: int, said: str) -> Trouble:
    if status == 401 or (status == 403 and _BAD_LOGIN.search(said)):
        return Trouble.LOGIN
    if status == 403:
        return Trouble.REFUSED
    if 400 <= status < 500 and status not in _PASSING:
        return Trouble.BAD_REQUEST
    return Trouble.TRANSIENT


def _retry_after_s(headers: Mapping[str, str], now: float) -> float | None:
    exact_ms = headers.get("retry-after-ms", "")
    if "," not in exact_ms and (wait_ms := _wait(exact_ms, now)) is not None:
        return wait_ms / 1000
    return _wait(headers.get("retry-after", ""), now)


def _wait(value: str, now: float) -> float | None:
    try:
        is_date = "," in value
        seconds = parsedate_to_datetime(value).timestamp() - now if is_date else float(value)
    except (ValueError, OverflowError):
        return None
    return max(seconds, 0.0) if math.isfinite(seconds) else None
