import json

import pytest
from click.testing import CliRunner

from keepwarm.cli import main
from tests.support.systems import HOME

_KEYS = "ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN CLAUDE_CODE_OAUTH_TOKEN KIMI_SHARE_DIR"
_FOLDERS = "CLAUDE_CONFIG_DIR CODEX_HOME KIMI_CODE_HOME OPENCODE_DB XDG_DATA_HOME"
_OPENCODE = "XDG_CONFIG_HOME OPENCODE_CONFIG OPENCODE_CONFIG_CONTENT OPENCODE_CONFIG_DIR"
_PI_FOLDERS = "PI_CODING_AGENT_DIR PI_CODING_AGENT_SESSION_DIR"
_TIERS = "CLAUDE_CODE_PROMPT_CACHE_TTL CLAUDE_CODE_SUBAGENT_PROMPT_CACHE_TTL PI_CACHE_RETENTION"


@pytest.fixture(autouse=True)
def user(tmp_path, monkeypatch):
    """An empty home folder."""
    monkeypatch.setenv(HOME, str(user := tmp_path / "user"))
    for variable in f"{_FOLDERS} {_OPENCODE} {_PI_FOLDERS} {_KEYS} {_TIERS}".split():
        monkeypatch.delenv(variable, raising=False)
    return user


@pytest.fixture
def whatif():
    return lambda *arguments: CliRunner().invoke(main, ["whatif", *arguments])


@pytest.fixture
def figures(whatif):
    def run(*arguments):
        result = whatif("--json", *arguments)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return run
