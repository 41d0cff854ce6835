"""What happens next to a conversation: a planned probe, or a named reason why there is none."""

import enum
import math
from dataclasses import dataclass


class Why(enum.StrEnum):
    OFF = "off"
    UNSAFE = "unsafe"
    ONLY_HELD = "only_held"
    LEDGER = "ledger"
    NO_PRICE = "no_price"
    TOO_SMALL = "too_small"
    NOT_RENEWED = "not_renewed"
    NOT_WORTH_IT = "not_worth_it"
    TURN_RUNNING = "turn_running"
    PROBING = "probing"
    WAITING = "waiting"
    """For other calls in flight. It lasts a moment, so the probe stays planned."""
    MAXIDLE = "maxidle"
    LOGIN_EXPIRES = "login_expires"
    EXPIRED = "expired"
    RETRY_AFTER = "retry_after"
    CAP = "cap"
    DAILYCAP = "dailycap"
    MISSES = "misses"
    ERRORS = "errors"
    LOGIN = "login"
    QUOTA = "quota"
    REFUSED = "refused"
    PARKED = "parked"
    RELEASED = "released"
    LOSING = "losing"
    PAID_WORK = "paid_work"
    REPEATED = "repeated"


LIMITS = Why.CAP, Why.DAILYCAP, Why.MAXIDLE


@dataclass(frozen=True, slots=True)
class Reason:
    why: Why
    text: str


DONE = Reason(Why.RELEASED, "you said that you were done")
EXPIRED = Reason(Why.EXPIRED, "the cache has already expired")
NOTHING_CAPTURED = Reason(Why.RELEASED, "no request has been captured yet")


@dataclass(frozen=True, slots=True)
class Plan:
    at: float
    margin_s: float
    """How much later the probe may leave, to keep its distance from others."""
    deadline: float
    """When the entry is due to have expired. Neither a retry nor a late probe leaves after it."""
    cadence_s: float
    text: str
    probes: float = math.inf
    """How many the mode means to send, counting this one."""
    held: bool = False
    """The user's hold asks for it, whatever `maxidle` says."""
