"""One local server that answers for every host, and HTTP proxies that lead nowhere else."""

import json
import socket
import ssl
import threading
from contextlib import ExitStack, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

import trustme

DIRECT = "direct"


class Arrival(NamedTuple):
    key: str
    url: str
    """It begins with http:// if the key could be read on the way."""
    by: str
    """The name of the proxy that it came through, or `DIRECT`."""


class Internet(ExitStack):
    """Notes each request that bears a key. A `simulator` answers it, or else it is refused."""

    def __init__(self, folder, hosts, address="127.0.0.1", simulator=None):
        super().__init__()
        self.arrivals, self.simulator = set(), simulator
        authority, self.authority_file = trustme.CA(), str(folder / "authority.pem")
        authority.cert_pem.write_to_path(self.authority_file)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(*hosts).configure_cert(self.tls)
        self.port = self._listen(DIRECT, address)

    def proxy(self, name):
        return f"http://127.0.0.1:{self._listen(name, '127.0.0.1')}"

    def take_arrivals(self):
        taken, self.arrivals = self.arrivals, set()
        return taken

    def _listen(self, name, address):
        server = self.enter_context(ThreadingHTTPServer((address, 0), _Handler))
        server.name, server.internet = name, self
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        self.callback(server.shutdown)
        return server.server_port


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        with suppress(OSError), ExitStack() as stack:
            self.scheme = "http"
            if self.connection.recv(1, socket.MSG_PEEK) == b"\x16":  # A TLS handshake.
                secured = self.server.internet.tls.wrap_socket(self.connection, server_side=True)
                self.scheme, self.request = "https", stack.enter_context(secured)
                self.setup()
            self.handle_one_request()

    def do_CONNECT(self):
        self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        _Handler(self.connection.dup(), self.client_address, self.server).request.close()

    def do_GET(self):
        self.send_error(426 if "upgrade" in self.headers else 404)

    def do_POST(self):
        internet, path = self.server.internet, urlsplit(self.path).path
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if key := self.headers.get("x-api-key") or self.headers.get("authorization"):
            url = f"{self.scheme}://{self.headers['host']}{path}"
            internet.arrivals.add(Arrival(key.removeprefix("Bearer "), url, self.server.name))
        status, kind, content = 400, "application/json", json.dumps({"error": {}}).encode()
        if internet.simulator:
            connection = HTTPConnection(urlsplit(internet.simulator.url).netloc)
            headers = {k: v for k, v in self.headers.items() if k.lower() != "accept-encoding"}
            connection.request("POST", path, body, headers)
            with connection.getresponse() as reply:
                status, kind, content = reply.status, reply.headers["content-type"], reply.read()
            connection.close()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
