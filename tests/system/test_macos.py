"""What a Mac does that can be imitated anywhere."""

import errno
import plistlib
import socket
import subprocess
from pathlib import Path

import aiohttp
import pytest

from keepwarm.simulator import Simulator
from tests.support.proxy import chat, running
from tests.support.systems import add_program, windows_lacks


@pytest.mark.parametrize(
    ("kind", "cause", "pauses"),
    [
        (aiohttp.ClientConnectorDNSError, socket.gaierror(8, "no name server"), False),
        (aiohttp.ClientConnectorError, OSError(errno.ENETUNREACH, ""), False),
        (aiohttp.ClientConnectorError, OSError(errno.ECONNREFUSED, ""), True),
    ],
)
async def test_a_wake_without_a_network_is_no_reason_to_pause(monkeypatch, kind, cause, pauses):
    async def connect(_, request, *__, **___):
        raise kind(request.connection_key, cause)

    async with Simulator() as sim, running(sim.url, errors=1, interval="4m") as proxy:
        await proxy.post(chat())
        proxy.time.slept += 200
        with monkeypatch.context() as offline:
            offline.setattr(aiohttp.TCPConnector, "connect", connect)
            await proxy.idle(41)
        assert len(sim.calls) == 1
        await proxy.idle(50)
    assert len(sim.calls) == (1 if pauses else 2)


@windows_lacks("launchd")
def test_the_launchd_file_starts_serve_in_a_home_with_a_space(tmp_path):
    job = plistlib.loads((Path(__file__).parents[2] / "deploy/keepwarm.plist").read_bytes())
    (logs := tmp_path / "Ann Lee/Library/Logs").mkdir(parents=True)
    add_program(tmp_path / "Ann Lee/.local/bin/keepwarm", "print(*sys.argv[1:])")
    subprocess.run(job["ProgramArguments"], env={"HOME": str(tmp_path / "Ann Lee")}, check=True)
    assert (logs / "keepwarm.log").read_text() == "serve\n"
