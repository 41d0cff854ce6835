"""A credential stays in memory only while a probe could use it."""

import gc

import pytest

from tests.support.proxy import chat, until
from tests.support.upstream import HIT, connect, probes_among, raw_post, whole

SECRET = b"kept-for-probes"


def is_in_memory():
    """As text, which is how the proxy holds it. The test and its upstream have only bytes."""
    gc.collect()
    texts = (one for one in gc.get_referents(*gc.get_objects()) if type(one) is str)
    return any(SECRET in text.encode(errors="replace") for text in texts if len(text) < 200)


async def ask(proxy, turn=1):
    request = raw_post(chat(turn), "X-Session-Id: s", "X-Own-Key: made-up-key")
    request = request.replace(b"made-up-key", SECRET)
    reader, writer = await connect(proxy.url, request)
    await reader.readuntil(HIT)
    writer.close()
    await until(lambda: not proxy.proxy.forwarder.in_flight)
    await proxy.status()


async def switch_off(proxy, _):
    await proxy.proxy.control.order("off", "s")
    await ask(proxy, 2)
    await proxy.idle(310)  # Until its entry has expired, `on` would let a probe use it.


async def pass_maxidle(proxy, _):
    await proxy.idle(2200)


async def lose_the_login(proxy, upstream):
    upstream.will(whole(b"", "401 No"))
    await proxy.idle(600)


@pytest.mark.parametrize("ending", [switch_off, pass_maxidle, lose_the_login])
async def test_it_is_forgotten_until_the_next_request(proxy, upstream, ending):
    await ask(proxy)
    await proxy.idle(290)
    assert is_in_memory()
    await ending(proxy, upstream)
    assert not is_in_memory()

    await proxy.proxy.control.order("on", "s")
    assert not (await proxy.proxy.control.order("now", "s"))["ok"]
    sent = len(probes_among(upstream.received))
    await ask(proxy, 3)
    await proxy.idle(290)
    assert [probe.head.count(SECRET) for probe in probes_among(upstream.received)[sent:]] == [2]
