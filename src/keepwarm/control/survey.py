"""Asking every running proxy at once."""

from keepwarm.control.registry import Address, Unreachable, running_proxies
from keepwarm.control.words import Status
from keepwarm.errors import KeepwarmError, UsageError


def survey(*, newest: bool = False, timeout_s: float = 10) -> list[tuple[Address, Status]]:
    """The status of each proxy that answers; with `newest`, of its last used session alone."""
    statuses = []
    for address in running_proxies():
        try:
            what = "status?newest" if newest else "status"
            statuses.append((address, address.ask(what, timeout_s=timeout_s)))
        except Unreachable:
            continue
    return statuses


def sessions_named(
    statuses: list[tuple[Address, Status]], name: str | None
) -> list[tuple[Address, str]]:
    """All running sessions, or the one with this name. Its first few characters will do."""
    every = [(address, s["session"]) for address, status in statuses for s in status["sessions"]]
    if not every:
        raise KeepwarmError("no session is running; start one with `keepwarm run -- AGENT`")
    if name is None:
        return every
    exact = [found for found in every if found[1] == name]
    matches = exact or [found for found in every if found[1].startswith(name)]
    if not matches:
        raise KeepwarmError(f"no session is called {name!r}; running: {names_of(every)}")
    if len(matches) > 1 and not exact:
        raise UsageError(f"several sessions begin with {name!r}: {names_of(matches)}")
    return matches


def names_of(sessions: list[tuple[Address, str]]) -> str:
    return ", ".join(name for _, name in sessions[:10]) + (", ..." if len(sessions) > 10 else "")
