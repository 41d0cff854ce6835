"""The private file by which each running proxy is found, and the requests that it answers."""

import json
import socket
from collections.abc import Iterator
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, NamedTuple

from keepwarm.errors import KeepwarmError
from keepwarm.store import files
from keepwarm.system import is_alive, start_of

CONTROL_PATH = "/_keepwarm"
VERSION = 2


class Unreachable(KeepwarmError):
    pass


class Address(NamedTuple):
    pid: int
    host: str
    port: int
    token: str

    def ask(self, what: str, body: object = None, *, timeout_s: float = 5) -> Any:
        """Returns the control API's answer. Raises `Unreachable` if there is none."""
        headers = {"Host": "localhost", "Authorization": f"Bearer {self.token}"}
        try:
            with closing(HTTPConnection(self.host, self.port, timeout_s)) as connection:
                connection.request("POST", f"{CONTROL_PATH}/{what}", json.dumps(body), headers)
                if (reply := connection.getresponse()).status == 200:
                    return json.load(reply)
        except (OSError, ValueError, HTTPException) as error:
            raise Unreachable(f"the proxy on port {self.port} does not answer") from error
        raise Unreachable(f"the proxy on port {self.port} answered {reply.status}")


def register(name: str, address: Address) -> None:
    fields = {"version": VERSION, "machine": socket.gethostname(), "started": start_of(address.pid)}
    files.write_private(file_of(name), json.dumps(fields | address._asdict()))


def unregister(name: str) -> None:
    with suppress(OSError):
        file_of(name).unlink()


def file_of(name: str) -> Path:
    return _folder() / f"{name}.json"


def running_proxies() -> list[Address]:
    addresses = []
    for fields in _registered():
        with suppress(LookupError):
            if fields["version"] == VERSION:
                addresses.append(Address(*(fields[name] for name in Address._fields)))
    return addresses


def lasting_warnings() -> list[str]:
    """Returns the warnings that no running proxy would give, each as "finding; remedy"."""
    # Slow to import, and a status line has no use for them.
    from keepwarm.control.faults import past_faults
    from keepwarm.store.spool import count_spooled
    from keepwarm.text import counted

    running = list(_registered())
    warnings = past_faults({fields["pid"] for fields in running}).warnings()
    warnings = [f"in the last week, {warning}" for warning in warnings]
    if waiting := count_spooled():
        rows = counted(waiting, "row")
        warnings.append(f"{rows} not yet in the ledger; a report puts them in if it can")
    for fields in running:
        if fields.get("version") != VERSION:
            process = f"process {fields['pid']} is the proxy of another version of keepwarm"
            warnings.append(f"{process}; restart it or its agent")
    return warnings


def _registered() -> Iterator[dict[str, Any]]:
    """A proxy that was killed leaves its file behind, which is removed here.

    Machines may share the folder, and one may change its name. So a file with another name in it
    is never removed, and counts only if its very process runs here.
    """
    here = socket.gethostname()
    for path in sorted(_folder().glob("*.json")):
        with suppress(OSError, ValueError, LookupError, TypeError, OverflowError):
            fields = json.loads(path.read_bytes())
            if fields.get("machine", here) != here:
                if start_of(fields["pid"]) == (fields["started"] or 0):
                    yield fields
            elif is_alive(fields["pid"]):
                yield fields
            else:
                unregister(path.stem)


def _folder() -> Path:
    return files.state_folder() / "proxies"


def is_running(name: str) -> bool:
    running_proxies()  # This clears away the files of those that have died.
    return file_of(name).exists()
