"""Headless Chromium, driven over its DevTools socket."""

import asyncio
import base64
import os
import shutil
import subprocess
from contextlib import asynccontextmanager
from itertools import count

import aiohttp

from tests.support.proxy import until
from tests.support.real import started

FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --hide-scrollbars --remote-debugging-port=0"""


class Tab:
    def __init__(self, socket):
        self._socket, self._ids = socket, count(1)
        self.events = []

    async def call(self, method, **params):
        id_ = next(self._ids)
        await self._socket.send_json({"id": id_, "method": method, "params": params})
        while (message := await self._socket.receive_json(timeout=60)).get("id") != id_:
            self.events.append(message)
        assert "error" not in message, message
        return message["result"]

    async def value(self, script):
        answer = await self.call("Runtime.evaluate", expression=script, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    async def until(self, script):
        async with asyncio.timeout(40):
            while not (value := await self.value(script)):
                await asyncio.sleep(0.1)
        return value

    async def open(self, url, *, width=1200, height=900, scheme="light", scale=1):
        size = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        await self.call("Emulation.setDeviceMetricsOverride", **size)
        feature = {"name": "prefers-color-scheme", "value": scheme}
        await self.call("Emulation.setEmulatedMedia", features=[feature])
        await self.call("Page.navigate", url=url)
        await self.until("document.readyState == 'complete' && location.href != 'about:blank'")

    async def screenshot(self, down_to="html"):
        """As a PNG, from the top of the page to the bottom of an element."""
        width = await self.value("innerWidth")
        bottom = await self.value(
            f"document.querySelector('{down_to}').getBoundingClientRect().bottom + scrollY"
        )
        clip = {"x": 0, "y": 0, "width": width, "height": round(bottom) + 24, "scale": 1}
        shot = await self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        return base64.b64decode(shot["data"])

    def heard(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    @property
    def fetched(self):
        return {sent["request"]["url"] for sent in self.heard("Network.requestWillBeSent")}

    @property
    def complaints(self):
        """Script errors, failed loads, and whatever the page's policy blocked."""
        return self.heard("Runtime.exceptionThrown") + self.heard("Log.entryAdded")


@asynccontextmanager
async def browser(profile):
    """`profile` is an empty folder."""
    program = shutil.which("chromium")
    assert program, "install chromium: scripts/install-tools.sh system"
    command = [program, *FLAGS.split(), f"--user-data-dir={profile}", "about:blank"]
    if os.geteuid() == 0:
        command.append("--no-sandbox")  # It refuses to start as root otherwise.
    port_file = profile / "DevToolsActivePort"
    with started(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        port, *_ = await until(lambda: port_file.exists() and port_file.read_text().split(), 60)
        async with aiohttp.ClientSession() as client:
            async with client.put(f"http://127.0.0.1:{port}/json/new") as response:
                address = (await response.json())["webSocketDebuggerUrl"]
            async with client.ws_connect(address, max_msg_size=0) as socket:
                tab = Tab(socket)
                for domain in ("Network", "Log", "Runtime"):
                    await tab.call(f"{domain}.enable")
                yield tab
