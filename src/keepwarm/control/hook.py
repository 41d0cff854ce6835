"""The program that agents run as a status line, and `keepwarm status --line`.

It runs every second, so it imports next to nothing: the proxy finds the
words. It always succeeds, and adds nothing if the proxy is gone.

    python -m keepwarm.control.hook REGISTRY_FILE [--after COMMAND | --fields NAME,...] line
"""

import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from keepwarm.control.registry import Address, Unreachable, running_proxies
from keepwarm.system import has_input, write_utf8
from keepwarm.text import printable

OWN_PROXY = "KEEPWARM_PROXY"
"""Inside an agent under `keepwarm run`, this variable names its proxy's file in the registry."""
_TIMEOUT_S = 0.5
_LARGEST_INPUT = 16 * 2**20


def command_line(registry_file: Path, *arguments: str) -> list[str]:
    # -P keeps the user's project, which is the working folder, off the import path.
    return [sys.executable, "-P", "-m", "keepwarm.control.hook", str(registry_file), *arguments]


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
    # Under tmux or in a script, the input may be a pipe that nobody writes to.
    session = session_in(_object_in(_read_input(patience_s=0.03)))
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


def main(registry_file: str, *options: str) -> None:
    write_utf8()
    given = _read_input(patience_s=_TIMEOUT_S)
    fields = _object_in(given)
    body = {"session_id": session_in(fields), "model": json.dumps(fields.get("model"))}
    parts = [ask(registry_file, "agent/line", body).get("line", "")]
    if options[0] == "--after":
        parts.insert(0, _output_of(options[1], given))
    elif options[0] == "--fields":
        parts[:0] = (_in_short(name, fields.get(name)) for name in options[1].split(","))
    print(" · ".join(filter(None, parts)))


def _output_of(command: str, given: bytes) -> str:
    """The user's own status line."""
    import subprocess

    output = subprocess.run(command, shell=True, input=given, stdout=subprocess.PIPE).stdout
    return output.decode(errors="replace").rstrip()


def _in_short(name: str, value: object) -> str:
    if value is True:
        return name.removesuffix("Mode")
    return printable(Path(str(value)).name if name == "cwd" else str(value or ""))


def _read_input(*, patience_s: float) -> bytes:
    """Reads one JSON object and no more, since an agent need not close the pipe after it."""
    given = b""
    with suppress(OSError):
        while (
            not os.isatty(0)
            and len(given) < _LARGEST_INPUT
            and has_input(_TIMEOUT_S if given else patience_s)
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


if __name__ == "__main__":
    main(*sys.argv[1:])
