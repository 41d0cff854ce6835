"""`keepwarm status --line`, and how a process inside an agent finds that agent's proxy.

A status line runs every second, so this imports next to nothing: the proxy finds the words.
"""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from keepwarm.control.registry import Address, Unreachable, running_proxies
from keepwarm.system import has_input

OWN_PROXY = "KEEPWARM_PROXY"
"""Inside an agent under `keepwarm run`, this variable names its proxy's file in the registry."""
_TIMEOUT_S = 0.5
_FIRST_INPUT_S = 0.03
"""Under tmux or in a script, the input may be a pipe that nobody writes to."""
_LARGEST_INPUT = 16 * 2**20


def ask(registry_file: Path | str, what: str, body: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the answer of the proxy that this file names; empty if there is none."""
    if address := address_in(registry_file):
        with suppress(Unreachable):
            return dict(address.ask(what, body, timeout_s=_TIMEOUT_S))
    return {}


def address_in(registry_file: Path | str) -> Address | None:
    try:
        fields = json.loads(Path(registry_file).read_bytes())
        return Address(*(fields[name] for name in Address._fields))
    except (OSError, ValueError, LookupError, TypeError):
        return None


def own_proxy() -> Address | None:
    return address_in(os.environ.get(OWN_PROXY, ""))


def session_in(body: Mapping[str, Any]) -> str:
    """Returns the session's id in a hook's input, under any agent's name for it."""
    ids = [body.get(name) for name in ("session_id", "sessionId", "thread_id")]
    return next((id_ for id_ in ids if id_ and isinstance(id_, str)), "")


def status_line() -> str:
    """Returns the line of the session that standard input names, or of the one last used."""
    session = session_in(_object_in(_read_input()))
    own = own_proxy()
    addresses, answers = [own] if own else running_proxies(), []
    for address in addresses:
        with suppress(Unreachable):
            answers.append(address.ask("agent/line", {"session_id": session}, timeout_s=_TIMEOUT_S))
    if not answers:
        return f"keepwarm: {'not answering' if addresses else 'not running'}"
    best = min(answers, key=lambda a: (not a["known"], a["idle_s"] is None, a["idle_s"] or 0))
    if session and not own and not best["known"]:
        return "keepwarm: no request from this session yet"
    return str(best["line"])


def _read_input() -> bytes:
    """Reads one JSON object and no more, since an agent need not close the pipe after it."""
    given = b""
    with suppress(OSError):
        while (
            not os.isatty(0)
            and len(given) < _LARGEST_INPUT
            and has_input(_TIMEOUT_S if given else _FIRST_INPUT_S)
            and (more := os.read(0, 2**20))
        ):
            given += more
            if more.rstrip().endswith(b"}") and _object_in(given):
                break
    return given


def _object_in(given: bytes) -> dict[str, Any]:
    try:
        value = json.loads(given)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
