import pytest

from tests.support.agent_user import User


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setattr("keepwarm.agents.codex.config.SYSTEM_CONFIG", tmp_path / "user/system.toml")
    return User.create(tmp_path, monkeypatch)
