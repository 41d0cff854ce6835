"""The shipped nginx configuration, with the real nginx in front of two replicas."""

import http.client
import json
import shutil
import socket
import ssl
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import trustme

from keepwarm.simulator import Simulator
from tests.support.gateway import TOKEN, gateway
from tests.support.proxy import chat
from tests.support.real import free_port, started, wait_until

SHIPPED = Path(__file__).parents[2] / "deploy" / "nginx.conf"
LIFETIME_S = 8
KEYS = [f"sk-made-up-{number}" for number in range(24)]


@contextmanager
def nginx(replicas, folder):
    """Yields a function that makes one HTTPS request, and returns its status and body."""
    authority, port = trustme.CA(), free_port()
    certificate = folder / "certificate.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(certificate)
    site = SHIPPED.read_text()
    for example, ours in {
        "10.0.0.11:8377": urlsplit(replicas[0].url).netloc,
        "10.0.0.12:8377": urlsplit(replicas[1].url).netloc,
        "listen 443": f"listen 127.0.0.1:{port}",
        "/etc/keepwarm/fullchain.pem": str(certificate),
        "/etc/keepwarm/key.pem": str(certificate),
    }.items():
        assert example in site
        site = site.replace(example, ours)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {folder / kind};" for kind in kinds)
    main = f"daemon off; master_process off; pid {folder}/pid; events {{}}"
    (folder / "nginx.conf").write_text(f"{main} http {{ {scratch}\n{site} }}")
    context = ssl.create_default_context()
    authority.configure_trust(context)

    def ask(path, body=None, **headers):
        with closing(http.client.HTTPSConnection("127.0.0.1", port, context=context)) as connection:
            connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read()

    def listens():
        with socket.socket() as knock:
            return knock.connect_ex(("127.0.0.1", port)) == 0

    program = shutil.which("nginx") or "/usr/sbin/nginx"
    with started([program, "-e", "stderr", "-c", folder / "nginx.conf"]):
        wait_until(listens, "nginx")
        yield ask


@pytest.fixture
def cluster(tmp_path):
    timing = (f"--set=route.up.lifetime={LIFETIME_S}s", "--set=interval=2s")
    with ExitStack() as stack:
        simulator = stack.enter_context(Simulator(lifetime=LIFETIME_S))
        replicas = [
            stack.enter_context(
                gateway(simulator.url, "--log-json", *timing, KEEPWARM_HOME=str(tmp_path / name))
            )
            for name in ("one", "two")
        ]
        yield replicas, stack.enter_context(nginx(replicas, tmp_path)), simulator


def cached_tokens(ask, key, turns):
    request = chat(turns, salt=key)
    status, body = ask(f"/{TOKEN}/up/chat/completions", request, Authorization=f"Bearer {key}")
    assert status == 200
    return json.loads(body)["usage"].get("cached_tokens", 0)


def held_by(replica):
    with closing(http.client.HTTPConnection(urlsplit(replica.url).netloc)) as connection:
        connection.request("GET", "/metrics")
        page = connection.getresponse().read().decode()
    return int(float(page.split("\nkeepwarm_held_conversations ")[1].split()[0]))


def test_when_a_replica_is_killed_requests_go_on_and_only_its_entries_are_lost(cluster):
    (killed, survivor), ask, _ = cluster
    kept = []
    for number, key in enumerate(KEYS, 1):
        assert cached_tokens(ask, key, turns=1) == 0
        wait_until(lambda n=number: held_by(killed) + held_by(survivor) == n, "the capture")
        kept += [key] * (held_by(survivor) > len(kept))
    assert 0 < len(kept) < len(KEYS)

    killed.kill()
    time.sleep(LIFETIME_S + 1)
    assert [key for key in KEYS if cached_tokens(ask, key, turns=2)] == kept
    wait_until(lambda: held_by(survivor) == len(KEYS), "the survivor to hold every conversation")


def test_clients_reach_their_routes_and_nothing_of_the_operators(cluster):
    _, ask, _ = cluster
    paths = ("/healthz", "/up/models", "/metrics", "/_keepwarm/status")
    assert [ask(path)[0] for path in paths] == [200, 401, 404, 404]
    assert ask(f"/{TOKEN}/up/responses", Connection="Upgrade", Upgrade="websocket")[0] == 426


def test_an_agents_unusual_headers_reach_the_provider(cluster):
    _, ask, simulator = cluster
    headers = {"session_id": "s", "x.dotted": "d", "Authorization": "Bearer " + "k" * 20_000}
    assert ask(f"/{TOKEN}/up/chat/completions", chat(1), **headers)[0] == 200
    assert {name: simulator.calls[0].headers[name] for name in headers} == headers
