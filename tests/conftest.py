import os
import ssl
from contextlib import ExitStack

import pytest
import truststore
from hypothesis import settings

from tests.support.systems import NOON, in_time_zone

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")
os.environ["WAKEPY_FAKE_SUCCESS"] = "1"  # No test's hold may reach the machine's power service.

if "WINEPREFIX" in os.environ:  # Wine cannot add an authority to the system's, so OpenSSL checks.
    truststore.SSLContext = lambda _: ssl.create_default_context()


def pytest_configure(config):
    """No test runs near midnight, when a daily cap starts again and agents' prompts change."""
    stack = ExitStack()
    stack.enter_context(in_time_zone(NOON))
    config.add_cleanup(stack.close)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test may touch the user's own settings and ledger, or leave through the user's proxy."""
    folder = tmp_path / "keepwarm-home"
    monkeypatch.setenv("KEEPWARM_HOME", str(folder))
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    return folder
