"""Asking every running proxy at once."""

from contextlib import suppress

from keepwarm.control.hook import own_proxy
from keepwarm.control.registry import Address, Unreachable, running_proxies
from keepwarm.control.words import Status
from keepwarm.errors import KeepwarmError, UsageError


def survey(*, timeout_s: float = 10) -> list[tuple[Address, Status]]:
    """The status of each proxy that answers."""
    statuses = []
    for address in running_proxies():
        with suppress(Unreachable):
            statuses.append((address, address.ask("status", timeout_s=timeout_s)))
    return statuses


def tell_all(what: str) -> None:
    for address in running_proxies():
        with suppress(Unreachable):
            address.ask(what, {})


def one_session(name: str | None) -> list[tuple[Address, str]]:
    """The one with this name, in each proxy that has it. With no name, the only one there is.

    Inside an agent, as in `!keepwarm hold 1h`, that is the one which the agent last used.
    """
    if not name and (own := own_proxy()):
        return sessions_named([(own, own.ask("status?newest"))], None)
    statuses = survey()
    sessions = sessions_named(statuses, name or None)
    if name:
        return sessions
    # A session with no conversation is no rival. Codex opens one just to write a title.
    every = (session for _, status in statuses for session in status["sessions"])
    in_use = {session["session"] for session in every if session["conversations"]}
    rivals = [found for found in sessions if found[1] in in_use] or sessions
    if len(rivals) > 1:
        raise UsageError(f"several sessions run; pick one with --session: {_names_of(rivals)}")
    return rivals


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
        raise KeepwarmError(f"no session is called {name!r}; running: {_names_of(every)}")
    if len(matches) > 1 and not exact:
        raise UsageError(f"several sessions begin with {name!r}: {_names_of(matches)}")
    return matches


def _names_of(sessions: list[tuple[Address, str]]) -> str:
    return ", ".join(name for _, name in sessions[:10]) + (", ..." if len(sessions) > 10 else "")
