"""The dashboard's buttons. An order goes to every proxy that knows the session."""

from typing import Any, Literal, NamedTuple

import msgspec

from keepwarm.control.registry import Address
from keepwarm.control.survey import ask_each, last_used_copies
from keepwarm.durations import parse_duration
from keepwarm.errors import UsageError
from keepwarm.report.running import Lookout

_TIMEOUT_S = 20.0
_FOR_TERMINALS = "; add --force to hold anyway"


class PageOrder(msgspec.Struct):
    session: str
    duration: str = ""
    force: bool = False


class OrderResult(NamedTuple):
    result: Literal["success", "refusal", "error"]
    message: str
    forceable: bool = False


def give(what: str, order: PageOrder, lookout: Lookout) -> OrderResult:
    """`what` is `hold` or `done`."""
    if not (session := lookout.look().sessions.get(order.session)):
        return OrderResult("refusal", "that session has ended")
    body: dict[str, object] = {"session": order.session}
    places = session.places
    if what == "hold":
        try:
            body |= {"duration_s": parse_duration(order.duration), "force": order.force}
        except UsageError as error:
            return OrderResult("error", str(error))
        places = last_used_copies(session.holdable or places)
    return _as_one(ask_each([place.proxy for place in places], what, body, timeout_s=_TIMEOUT_S))


def _as_one(answers: dict[Address, Any]) -> OrderResult:
    """A success only if every proxy obeyed."""
    given = [answer for answer in answers.values() if answer]
    lines = [line for answer in given for line in answer["message"].splitlines()]
    lines += [
        f"the proxy (process {proxy.pid}) is not answering; it may still obey when it wakes"
        for proxy, answer in answers.items()
        if not answer
    ]
    message = "\n".join(dict.fromkeys(lines)).replace(_FOR_TERMINALS, "").replace("`", "")
    if len(given) < len(answers):
        return OrderResult("error", message)
    if all(answer["ok"] for answer in given):
        return OrderResult("success", message)
    return OrderResult("refusal", message, any(answer.get("forceable") for answer in given))
