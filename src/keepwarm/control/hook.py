"""The program that agents run as a status line or a hook, and `keepwarm status --line`.

It runs every second and may hold up a prompt, so it imports next to nothing: the proxy finds the
words. As a hook it always succeeds, and says nothing if the proxy is gone.

    python -m keepwarm.control.hook REGISTRY_FILE [--session ID] [--as KEY] [--after COMMAND]
        line | warning | prompt | signal NAME | command WORD...
"""

import json
import os
import select
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from keepwarm.control.registry import Address, Unreachable, running_proxies

OWN_PROXY = "KEEPWARM_PROXY"
"""Inside an agent under `keepwarm run`, this variable names its proxy's file in the registry."""
_TIMEOUT_S = 0.5
_COMMAND_TIMEOUT_S = 90  # `now` waits for its probe.
_LARGEST_INPUT = 16 * 2**20


def command_line(registry_file: Path, *arguments: str) -> list[str]:
    # -P keeps the user's project, which is the working folder, off the import path.
    return [sys.executable, "-P", "-m", "keepwarm.control.hook", str(registry_file), *arguments]


def ask(registry_file: Path | str, what: str, body: Mapping[str, Any]) -> dict[str, Any]:
    """The answer of the proxy that this file names; empty if there is none."""
    from_user = what == "agent/command" or "keepalive" in str(body.get("prompt"))[:20]
    if address := address_in(registry_file):
        with suppress(Unreachable):
            timeout_s = _COMMAND_TIMEOUT_S if from_user else _TIMEOUT_S
            return dict(address.ask(what, body, timeout_s=timeout_s))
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
    """The session's id in a hook's input, under any agent's name for it."""
    thread = body.get("thread")
    ids = [body.get(name) for name in ("session_id", "sessionId", "thread_id")]
    ids.append(thread.get("id") if isinstance(thread, dict) else None)
    return next((id_ for id_ in ids if id_ and isinstance(id_, str)), "")


def status_line() -> str:
    """For the session that standard input names, or else the one that was last used."""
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


def main(arguments: Sequence[str]) -> None:
    registry_file, *words = arguments
    options = {}
    while words[0].startswith("--"):
        options[words[0]], words = words[1], words[2:]
    verb, rest = words[0], " ".join(words[1:])
    given = b"" if verb == "command" else _read_input(patience_s=_TIMEOUT_S)
    hook = _object_in(given)
    body = {
        "session_id": options.get("--session") or session_in(hook),
        "text": rest,
        **{name: hook.get(name) for name in ("agent_id", "client", "prompt")},
    }
    answer = ask(registry_file, f"signal/{rest}" if verb == "signal" else f"agent/{verb}", body)
    if verb == "prompt":
        text = json.dumps(answer) if answer else ""
    else:
        text = answer.get("text" if verb == "command" else verb, "")
    if "--after" in options:
        text = _after(options["--after"], given, text)
    if text:
        print(json.dumps({options["--as"]: text}) if "--as" in options else text)


def _after(command: str, given: bytes, ours: str) -> str:
    """The user's own status line, with ours at its end."""
    import subprocess

    output = subprocess.run(command, shell=True, input=given, stdout=subprocess.PIPE).stdout
    return " · ".join(filter(None, (output.decode(errors="replace").rstrip(), ours)))


def _read_input(*, patience_s: float) -> bytes:
    """Up to the end of one JSON object, since an agent need not close the pipe after it."""
    given = b""
    with suppress(OSError):
        while (
            not os.isatty(0)
            and len(given) < _LARGEST_INPUT
            and select.select([0], [], [], _TIMEOUT_S if given else patience_s)[0]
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
    main(sys.argv[1:])
