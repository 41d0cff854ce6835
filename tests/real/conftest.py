from contextlib import ExitStack

import pytest

from tests.support import real


@pytest.fixture(scope="session", autouse=True)
def isolation():
    real.require_isolation()


@pytest.fixture
def sandbox(tmp_path, home, monkeypatch):
    """Runs real programs as a new user. keepwarm's state is in the `home` fixture."""
    monkeypatch.setenv("PATH", real.SEARCH_PATH)
    return real.Sandbox.create(tmp_path, home)


@pytest.fixture
def llama_server(tmp_path):
    """`llama_server("-np", "1")` starts a server with those flags, and returns its URL."""
    with ExitStack() as servers:

        def start(*flags):
            log = tmp_path / "llama-server.log"
            return servers.enter_context(real.llama_server(*flags, log=log))

        yield start
