"""TLS under an authority of the test's own, directly and through an HTTP proxy."""

import asyncio
import base64
import json
import ssl
import sys
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from urllib.parse import urlsplit

import aiohttp
import pytest
import trustme

from tests.support.audit import PRIVATE
from tests.support.proxy import KEY, chat, ledger_rows, running
from tests.support.upstream import CHUNKED, HIT, chunk, head, raw_upstream, reset, whole

AUTHORITY = trustme.CA()
LOGIN = "ann:p%40ssword"


def served_as(name="127.0.0.1", authority=AUTHORITY, **validity):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # Wine finds an IP address only in the common name.
    authority.issue_cert(name, common_name=name, **validity).configure_cert(context)
    return context


@pytest.fixture(autouse=True)
def authority_file(tmp_path, monkeypatch):
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"):
        monkeypatch.delenv(name, raising=False)
    AUTHORITY.cert_pem.write_to_path(path := str(tmp_path / "authority.pem"))
    monkeypatch.setenv("SSL_CERT_FILE", path)
    return path


@asynccontextmanager
async def http_proxy(upstream, answer="200 Connection established", tls=None):
    """Yields its address and all that clients send it. Every tunnel leads to the one upstream."""
    seen = bytearray()

    async def copy(reader, writer, kept):
        with suppress(OSError):
            while data := await reader.read(2**16):
                kept += data
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        seen.extend(await reader.readuntil(b"\r\n\r\n"))
        writer.write(head(answer))
        far = await asyncio.open_connection("127.0.0.1", urlsplit(upstream.url).port)
        await asyncio.gather(copy(reader, far[1], seen), copy(far[0], writer, bytearray()))

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0, ssl=tls) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", seen


async def assert_a_request_and_its_probe_pass(upstream):
    async with running(upstream.url) as proxy:
        assert await proxy.post(chat(tokens=100_000)) == (200, HIT)
        await proxy.idle(290)
    assert upstream.received[0].body == json.dumps(chat(tokens=100_000)).encode()
    assert [row["outcome"] for row in ledger_rows("role = 'probe'")] == ["hit"]


async def refusal_from(url):
    async with running(url) as proxy:
        status, body = await proxy.post(chat())
    assert status == 502
    return json.loads(body)["error"]["message"]


@pytest.mark.parametrize(
    "variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"]
)
async def test_the_users_own_authority_is_trusted(monkeypatch, authority_file, variable):
    monkeypatch.setenv("SSL_CERT_FILE", f"{authority_file}.missing")
    monkeypatch.setenv(variable, authority_file)
    async with raw_upstream(served_as()) as upstream:
        await assert_a_request_and_its_probe_pass(upstream)


@pytest.mark.parametrize(
    ("certificate", "why"),
    [
        ({"authority": trustme.CA()}, "unable to get local issuer"),
        ({"name": "another.test"}, "mismatch"),
        ({"not_after": datetime(2020, 1, 1)}, "expired"),
    ],
)
async def test_no_key_goes_to_a_server_that_cannot_prove_its_name(certificate, why):
    async with raw_upstream(served_as(**certificate)) as upstream:
        refusal = await refusal_from(upstream.url)
    assert "its certificate is not trusted" in refusal
    if sys.platform == "linux":  # Other systems check certificates themselves, in their own words.
        assert why in refusal
    assert upstream.received == []


async def test_https_to_a_port_that_speaks_plain_http_is_named_as_a_tls_failure():
    async def plain(reader, writer):
        await reader.read(1)
        writer.write(whole(b"", "400 Bad Request"))
        await reader.read()
        writer.close()

    async with await asyncio.start_server(plain, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        assert "SSL" in await refusal_from(f"https://127.0.0.1:{port}")


@pytest.mark.parametrize("opening", [head("200 OK", CHUNKED) + chunk(b"one"), head() + b"one"])
async def test_a_tls_stream_that_is_reset_breaks_for_the_client(opening):
    async with raw_upstream(served_as()) as upstream, running(upstream.url) as proxy:
        upstream.will(opening, has_first := asyncio.Event(), reset)
        async with proxy.client.post(f"{proxy.url}/chat/completions", json=chat()) as response:
            assert await response.content.readexactly(3) == b"one"
            has_first.set()
            with pytest.raises(aiohttp.ClientPayloadError):
                await response.read()


@pytest.mark.parametrize(
    ("variable", "scheme"),
    [("HTTPS_PROXY", "http://"), ("https_proxy", ""), ("ALL_PROXY", "https://")],
)
async def test_a_proxy_gets_its_own_login_and_sees_no_key_or_prompt(monkeypatch, variable, scheme):
    tls = served_as() if scheme == "https://" else None
    async with raw_upstream(served_as()) as upstream, http_proxy(upstream, tls=tls) as (at, seen):
        monkeypatch.setenv(variable, f"{scheme}{LOGIN}@{at}")
        await assert_a_request_and_its_probe_pass(upstream)
    assert seen.startswith(f"CONNECT {urlsplit(upstream.url).netloc} ".encode())
    assert base64.b64encode(b"ann:p@ssword") in seen and len(seen) > 800_000
    assert not any(private.encode() in seen for private in PRIVATE)
    for request in upstream.received:
        assert KEY.encode() in request.head and b"proxy-" not in request.head.lower()


@pytest.mark.parametrize(("tls", "exempt"), [(served_as(), "localhost, 127.0.0.1"), (None, "")])
async def test_exempt_hosts_and_plain_loopback_pass_the_proxy_by(monkeypatch, tls, exempt):
    async with raw_upstream(tls) as upstream, http_proxy(upstream) as (at, seen):
        monkeypatch.setenv("ALL_PROXY", at)
        monkeypatch.setenv("NO_PROXY", exempt)
        await assert_a_request_and_its_probe_pass(upstream)
    assert seen == b""


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ("refusing", "the HTTP proxy answered 407"),
        ("stopped", "the HTTP proxy cannot be reached"),
        ("mistyped", "the HTTP proxy's URL"),
    ],
)
async def test_a_proxy_that_fails_is_named_and_never_gone_round(monkeypatch, fault, why):
    async with raw_upstream(served_as()) as upstream:
        async with http_proxy(upstream) as (stopped, _):
            pass
        async with http_proxy(upstream, "407 Who are you") as (refusing, _):
            urls = {
                "refusing": f"http://{LOGIN}@{refusing}",
                "stopped": f"http://{LOGIN}@{stopped}",
                "mistyped": f"http://{LOGIN}@{refusing}x",
            }
            monkeypatch.setenv("HTTPS_PROXY", urls[fault])
            message = await refusal_from(upstream.url)
    assert why in message and "ssword" not in message
    assert upstream.received == []
