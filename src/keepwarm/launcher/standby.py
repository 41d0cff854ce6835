"""Forwards the agent's requests for as long as no proxy can be started.

It runs in the owner's process and needs only the standard library, so it works while keepwarm is
being reinstalled or is broken. It inspects nothing, keeps nothing and sends nothing twice.
"""

import hmac
import json
import selectors
import socket
import threading
from contextlib import suppress
from http.client import HTTPException, HTTPResponse
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib import request
from urllib.parse import urlsplit

from keepwarm.control.spec import ProxySpec
from keepwarm.server.network import trusting_the_users_authorities
from keepwarm.urls import is_loopback
from keepwarm.wire.endpoints import destination

_POLL_S = 0.05
_SILENCE_S = 3600
_FOR_ONE_HOP = {
    *("connection", "expect", "host", "keep-alive", "proxy-authenticate", "proxy-authorization"),
    *("proxy-connection", "te", "trailer", "transfer-encoding", "upgrade"),
}


class Standby:
    def __init__(self, spec: ProxySpec, listener: socket.socket) -> None:
        self.spec, self.forwarded = spec, 0
        self._listener = listener
        self._relieved: threading.Event | None = None

    @property
    def serves_every_route(self) -> bool:
        """An AWS signature covers the host, and only the proxy can make it again."""
        return not any(route.provider in ("aws", "bedrock") for route in self.spec.routes)

    def take_over(self) -> None:
        if self._relieved is None:
            self._relieved = threading.Event()
            threading.Thread(target=self._accept, args=[self._relieved], daemon=True).start()

    def step_back(self) -> None:
        """Replies under way run to their end. Each closes its connection, so no client stays."""
        if self._relieved:
            self._relieved.set()
            self._relieved = None

    def _accept(self, relieved: threading.Event) -> None:
        with suppress(OSError, ValueError), selectors.DefaultSelector() as waiting:
            self._listener.setblocking(False)  # A new proxy may take the connection first.
            waiting.register(self._listener, selectors.EVENT_READ)
            while not relieved.is_set():
                with suppress(OSError):
                    if waiting.select(_POLL_S) and not relieved.is_set():
                        client = self._listener.accept()
                        threading.Thread(target=self._serve, args=client, daemon=True).start()

    def _serve(self, connection: socket.socket, address: Any) -> None:
        # The screen is the agent's. A reply that breaks off lacks its last chunk, and so shows.
        with connection, suppress(OSError, ValueError, HTTPException):
            connection.settimeout(_SILENCE_S)
            _Relay(connection, address, self)


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, connection: socket.socket, address: Any, standby: Standby) -> None:
        self._standby = standby
        super().__init__(connection, address, None)  # type: ignore[arg-type]

    def log_message(self, *_: object) -> None:
        pass

    def _relay(self) -> None:
        body, url = self._read_body(), self._upstream_url()
        if "websocket" in self.headers.get("upgrade", "").lower():
            self._refuse(426, "WebSockets are not supported; use HTTP")
        elif not url or self.headers.get("authorization", "").startswith("AWS4-"):
            self._refuse(503, "the proxy cannot be started; try `keepwarm doctor`")
        else:
            try:
                reply = self._send(url, body)
            except (OSError, ValueError, HTTPException):
                self._refuse(502, f"no answer from {urlsplit(url).netloc}")
            else:
                with reply:
                    self._pass_back(reply)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _relay

    def _upstream_url(self) -> str:
        """Empty for a request that the proxy would not let in, or that was meant for the proxy."""
        spec, path = self._standby.spec, self.path[1:]
        host = urlsplit(f"//{self.headers.get('host', '')}").hostname
        given, path = path.partition("/")[::2] if spec.secret else ("", path)
        knows_secret = hmac.compare_digest(given.encode(), spec.secret.encode())
        if knows_secret and is_loopback(host) and "origin" not in self.headers:
            for route in spec.routes:
                if path.startswith(route.name) and (rest := path[len(route.name) :])[:1] in "/?":
                    return destination(route.url, rest)
        return ""

    def _read_body(self) -> bytes:
        if "chunked" not in self.headers.get("transfer-encoding", "").lower():
            return self._read_exactly(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline().partition(b";")[0], 16):
            chunks.append(self._read_exactly(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _read_exactly(self, size: int) -> bytes:
        if len(content := self.rfile.read(size)) < size:
            raise ConnectionResetError
        return content

    def _send(self, url: str, body: bytes) -> HTTPResponse:
        # With only these handlers, it follows no redirect and takes no status for an error.
        opener, parts = request.OpenerDirector(), urlsplit(url)
        opener.addheaders, network = [], self._standby.spec.network
        opener.add_handler(request.HTTPHandler())
        if parts.scheme == "https":
            opener.add_handler(
                request.HTTPSHandler(context=trusting_the_users_authorities(network))
            )
        if proxy := network.proxy_for(url):
            if not proxy.lower().startswith("http://"):
                raise ConnectionError("urllib would send that proxy its login in the clear")
            opener.add_handler(request.ProxyHandler({parts.scheme: proxy}))
        headers = {
            name: ", ".join(self.headers.get_all(name, []))
            for name in map(str.lower, self.headers)
            if name not in _FOR_ONE_HOP and not name.startswith("x-keepwarm-")
        }
        self._standby.forwarded += 1
        outgoing = request.Request(url, body or None, headers, method=self.command)
        reply: HTTPResponse = opener.open(outgoing, timeout=_SILENCE_S)
        return reply

    def _pass_back(self, reply: HTTPResponse) -> None:
        self.send_response_only(reply.status, reply.reason)
        for name, value in reply.headers.items():
            if name.lower() not in _FOR_ONE_HOP:
                self.send_header(name, value)
        if in_chunks := reply.length is None:
            self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()
        while chunk := reply.read1(2**16):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk) if in_chunks else chunk)
        if in_chunks:
            self.wfile.write(b"0\r\n\r\n")

    def _refuse(self, status: int, why: str) -> None:
        content = json.dumps({"error": {"message": f"keepwarm: {why}"}}).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(content)
