import os
import ssl

import pytest
import truststore
from hypothesis import settings

from tests.support.systems import NOON, in_time_zone

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")
os.environ["WAKEPY_FAKE_SUCCESS"] = "1"  # No test's hold may reach the machine's power service.

if "WINEPREFIX" in os.environ:  # Wine cannot add an authority to the system's, so OpenSSL checks.
    truststore.SSLContext = lambda _: ssl.create_default_context()


@pytest.fixture(autouse=True, scope="session")
def far_from_midnight():
    """A daily cap starts again then, and agents write another date into their prompts."""
    with in_time_zone(NOON):
        yield


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test may touch the user's own settings and ledger, or leave through the user's proxy."""
    folder = tmp_path / "keepwarm-home"
    monkeypatch.setenv("KEEPWARM_HOME", str(folder))
    for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.lower(), raising=False)
    return folder
