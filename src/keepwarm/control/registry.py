"""The private file by which each running proxy is found, and the requests that it answers."""

import http.client
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from keepwarm.errors import KeepwarmError
from keepwarm.store import files

CONTROL_PATH = "/_keepwarm"
VERSION = 1


class Unreachable(KeepwarmError):
    pass


class Address(NamedTuple):
    pid: int
    host: str
    port: int
    token: str

    def ask(self, what: str, body: object = None, *, timeout_s: float = 5) -> Any:
        """GET `what` from the control API, or POST it if there is a body."""
        connection = http.client.HTTPConnection(self.host, self.port, timeout=timeout_s)
        try:
            connection.request(
                "GET" if body is None else "POST",
                f"{CONTROL_PATH}/{what}",
                body=None if body is None else json.dumps(body),
                headers={"Authorization": f"Bearer {self.token}"},
            )
            response = connection.getresponse()
            answer = json.load(response)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Unreachable(f"the proxy on port {self.port} does not answer") from error
        finally:
            connection.close()
        if response.status != 200:
            raise Unreachable(f"the proxy on port {self.port} answered {response.status}")
        return answer


def register(name: str, address: Address) -> None:
    files.write_private(file_of(name), json.dumps({"version": VERSION, **address._asdict()}))


def unregister(name: str) -> None:
    with suppress(OSError):
        file_of(name).unlink()


def file_of(name: str) -> Path:
    return _folder() / f"{name}.json"


def running_proxies() -> list[Address]:
    """A proxy that was killed leaves its file behind, which is removed here."""
    addresses = []
    for path in sorted(_folder().glob("*.json")):
        try:
            fields = json.loads(path.read_bytes())
            address = Address(*(fields[name] for name in Address._fields))
            os.kill(address.pid, 0)
        except ProcessLookupError:
            unregister(path.stem)
        except (OSError, ValueError, LookupError, TypeError):
            continue
        else:
            addresses.append(address)
    return addresses


def _folder() -> Path:
    return files.state_folder() / "proxies"
