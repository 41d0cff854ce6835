"""`doctor`'s trial of a real proxy on this machine. It needs no key and no network."""

import json
import platform
from collections.abc import Generator
from contextlib import closing
from http.client import HTTPConnection
from importlib.metadata import version

from keepwarm.control.registry import running_proxies
from keepwarm.control.spec import LOOPBACK, ProxySpec, Route
from keepwarm.demo.stage import scratch_home
from keepwarm.launcher.checkup import Check
from keepwarm.launcher.owned import OwnedProxy
from keepwarm.simulator import Simulator
from keepwarm.store import files
from keepwarm.store.reading import read_ledger
from keepwarm.system.folders import is_on_a_network

_STEPS = ("start a proxy", "forward a request", "send a probe", "stop", "read the ledger")
_REQUEST = {"model": "kimi-k3", "messages": [{"role": "user", "content": "word" * 4000}]}
_PATIENCE_S = 30


def system_facts() -> Check:
    """Returns what a bug report needs. It names no user, machine or folder."""
    disk = "a network" if is_on_a_network(files.ledger_file()) else "a local"
    python = f"Python {platform.python_version()}"
    facts = f"keepwarm {version('keepwarm')}, {python}, {platform.platform()}, {disk} disk"
    return Check("system", "ok", facts)


def self_test() -> Check:
    """Names the step that failed and the kind of error, whose words could hold a path."""
    passed, cause = 0, ""
    try:
        with scratch_home(), Simulator() as provider, closing(_steps(provider)) as steps:
            while next(steps, False):
                passed += 1
    except Exception as error:
        cause = f" ({type(error).__name__})"
    if passed == len(_STEPS):
        return Check("self-test", "ok", f"it can {', '.join(_STEPS[:-1])} and {_STEPS[-1]}")
    remedy = "If no other fault explains it, report this with the lines `system` and `sqlite`."
    return Check("self-test", "fault", f"it could not {_STEPS[passed]}{cause}", remedy)


def _steps(provider: Simulator) -> Generator[bool, None, None]:
    settings = {"enabled": "true", "route.test.provider": "kimi"}
    with OwnedProxy(ProxySpec((Route("test", provider.url),), settings, "test")) as proxy:
        yield bool(running_proxies())
        with closing(HTTPConnection(LOOPBACK, proxy.address.port, _PATIENCE_S)) as client:
            client.request("POST", "/test/v1/chat/completions", json.dumps(_REQUEST))
            yield "choices" in json.load(client.getresponse())
        proxy.address.ask("now", {"session": "test"}, timeout_s=_PATIENCE_S)
        yield provider.calls[-1].cached_tokens > 0
    yield not any(files.state_folder().glob("proxies/*"))  # A proxy that is killed leaves its file.
    with read_ledger(files.ledger_file()) as ledger:
        yield sorted(row.role for row in ledger.latest_calls(10)) == ["main", "probe"]
