from contextlib import ExitStack

import pytest

from tests.support import real


def pytest_collection_modifyitems(items):
    """The usual limit would cut a test off before it could say what it was waiting for."""
    for item in items:
        item.add_marker(pytest.mark.timeout(600))


@pytest.fixture(scope="session", autouse=True)
def isolation():
    real.require_isolation()


@pytest.fixture(scope="session")
def temporary(tmp_path_factory):
    """Shared, because Node keeps compiled code there, which halves an agent's start."""
    return tmp_path_factory.mktemp("tmp")


@pytest.fixture
def sandbox(tmp_path, home, temporary, monkeypatch):
    """Runs real programs as a new user. keepwarm's state is in the `home` fixture."""
    monkeypatch.setenv("PATH", real.SEARCH_PATH)
    return real.Sandbox.create(tmp_path, home, temporary)


@pytest.fixture
def llama_server(tmp_path):
    """`llama_server("-np", "1")` starts a server with those flags, and returns its URL."""
    with ExitStack() as servers:

        def start(*flags):
            log = tmp_path / "llama-server.log"
            return servers.enter_context(real.llama_server(*flags, log=log))

        yield start
