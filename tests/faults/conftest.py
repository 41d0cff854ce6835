import asyncio
import logging

import pytest

from keepwarm.system.loop import new_loop
from tests.support.audit import assert_ledger_is_whole, assert_nothing_private
from tests.support.proxy import running
from tests.support.upstream import raw_upstream


def pytest_asyncio_loop_factories(item):
    """The product's own loop, except where its time must jump, which uvloop does not allow."""
    if item.path.name == "test_processes.py":  # On Windows, ours can start no process.
        return {"usual": asyncio.new_event_loop}
    if "skip_loop_time" in item.fixturenames:
        return {"asyncio": asyncio.SelectorEventLoop}
    return {"own": _strict_loop}


def _strict_loop():
    """uvloop would only log what a callback raises, and that includes the test's own timeout."""

    def fail(loop, context):
        loop.default_exception_handler(context)
        loop.stop()

    loop = new_loop()
    loop.set_exception_handler(fail)
    return loop


@pytest.fixture(autouse=True)
def audited(home, caplog):
    """Whatever the fault, nothing private is written, and keepwarm has no fault of its own."""
    caplog.set_level(logging.DEBUG, "keepwarm")
    yield
    records = caplog.get_records("call") + caplog.records
    assert [r.getMessage() for r in records if r.levelno >= logging.ERROR] == []
    assert_nothing_private(home, *(record.getMessage() for record in records))


@pytest.fixture
async def upstream():
    async with raw_upstream() as upstream:
        yield upstream


@pytest.fixture
async def proxy(upstream):
    async with running(upstream.url) as proxy:
        yield proxy
    assert_ledger_is_whole()


@pytest.fixture
async def skip_loop_time(monkeypatch):
    """Moves the clock that timeouts run on."""
    loop = asyncio.get_running_loop()

    async def skip(seconds):
        earlier = loop.time
        monkeypatch.setattr(loop, "time", lambda: earlier() + seconds)
        await asyncio.sleep(0.01)

    return skip
