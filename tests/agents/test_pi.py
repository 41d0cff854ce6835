import json
import sys

import pytest
from click.testing import CliRunner

from keepwarm.agents.base import Invocation, Link
from keepwarm.agents.pi import AGENT, EXTENSION
from keepwarm.cli import main
from keepwarm.control.spec import ProxySpec, Route
from tests.support.systems import HOME, IS_WINDOWS


@pytest.fixture
def user(tmp_path, monkeypatch):
    folder = tmp_path / ("a 'user' __FILE__" if IS_WINDOWS else 'a "user" __FILE__')
    folder.mkdir()
    monkeypatch.setenv(HOME, str(folder))
    monkeypatch.delenv("PI_CODING_AGENT_DIR", raising=False)
    monkeypatch.chdir(tmp_path)
    return folder


def keepwarm(*arguments):
    result = CliRunner().invoke(main, [*arguments, "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("arguments", "routed"),
    [
        ("", True),
        ("-p list", True),
        ("--model k3 install", True),
        ("-- --help", True),
        ("list", False),
        ("--agent-dir here auth login kimi-coding", False),
        ("--version", False),
    ],
)
def test_subcommands_are_left_alone(arguments, routed):
    assert AGENT.talks_to_a_model(Invocation(["pi", *arguments.split()], {})) == routed


def test_run_loads_the_extension_and_hands_over_no_token(tmp_path):
    spec = ProxySpec((Route("kimi-coding", "https://example.com/v1"),), secret="made-up")
    routed = AGENT.behind(Invocation(["pi", "--", "hello"], {}), Link(spec, 1234, tmp_path))
    assert routed.command == ["pi", "-e", str(EXTENSION), "--", "hello"]
    run = json.loads(routed.environment["KEEPWARM_PI"])
    assert run["routes"] == {"kimi-coding": "https://example.com/v1"}
    assert spec.control_token not in str(routed)


@pytest.mark.parametrize("existing", [None, "settings.json", "extensions/other.ts"])
def test_uninstall_leaves_pis_files_as_they_were(user, existing):
    if existing:
        write(user / ".pi/agent" / existing, "{ }")
    before = contents(user)
    assert [keepwarm("install", "pi")["changed"] for _ in range(2)] == [True, False]
    loader = user / ".pi/agent/extensions/keepwarm.ts"
    assert json.dumps(sys.executable) in loader.read_text()
    assert json.dumps(str(loader)) in loader.read_text()
    assert [keepwarm("uninstall", "pi")["changed"] for _ in range(2)] == [True, False]
    assert contents(user) == before


def test_what_came_later_to_a_folder_that_install_made_stays(user, monkeypatch):
    monkeypatch.setenv("PI_CODING_AGENT_DIR", str(user / "pi"))
    keepwarm("install", "pi")
    write(user / "pi/auth.json", "{}")
    keepwarm("uninstall", "pi")
    assert list(contents(user)) == [user / "pi", user / "pi/auth.json"]


@pytest.mark.parametrize("command", ["install", "uninstall"])
def test_the_users_own_file_of_that_name_is_left_alone(user, command):
    write(user / ".pi/agent/extensions/keepwarm.ts", "// mine")
    before = contents(user)
    result = CliRunner().invoke(main, [command, "pi"])
    assert (result.exit_code, contents(user)) == (1, before)
    assert "was not written by keepwarm" in result.stderr


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ('{"packages": ["npm:pi-kimi-keepalive"]}', "`pi remove npm:pi-kimi-keepalive`"),
        ('{"packages": [{"source": "git:x/pi-kimi-keepalive"}]}', "remove git:x/pi-kimi-keepalive"),
        ('{"extensions": ["/x/pi-kimi-keepalive/index.ts"]}', 'out of "extensions"'),
        ("{broken", "could not look for pi-kimi-keepalive"),
    ],
)
def test_install_says_how_to_remove_the_other_keepalive(user, settings, advice):
    write(user / ".pi/agent/settings.json", settings)
    assert advice in keepwarm("install", "pi")["warnings"][0]
