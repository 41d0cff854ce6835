"""`keepwarm install codex`, with a stand-in for the agent. tests/real has zsh and fish."""

import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import keepwarm
from keepwarm.cli import main
from keepwarm.cli.install import installable
from keepwarm.launcher import wrappers
from tests.support.shells import KEEPWARM, STAND_IN, ShellUser
from tests.support.systems import windows_lacks

pytestmark = windows_lacks("the shells that wrappers are for")
ARGUMENTS = ["-p", "two words", "", "$HOME `x` 'é'\n*", "--", "--help"]


@pytest.fixture
def user(tmp_path):
    return ShellUser(tmp_path)


@pytest.fixture
def wrapper(user):
    return Path(user.keepwarm("install", "codex")["file"])


@pytest.fixture
def as_user(user, monkeypatch):
    """For calls within this process."""
    for name in ("KEEPWARM_HOME", "ZDOTDIR", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.delenv(name, raising=False)
    for name, value in user.env.items():
        monkeypatch.setenv(name, value)
    return user


def start_once(user, *command):
    """Whether the agent was routed, and what was said beside its output."""
    done = user.run(*command, *ARGUMENTS, typed="piped in")
    (start,) = user.starts()
    assert start["arguments"][-len(ARGUMENTS) :] == ARGUMENTS
    assert start["routed"] or start["arguments"] == ARGUMENTS
    assert (start["input"], done.stdout, done.returncode) == ("piped in", "the agent's output\n", 7)
    return start["routed"], done.stderr


def replace_keepwarm(user, wrapper, script):
    stand_in = user.home / "keepwarm"
    if script is not None:
        user.add_program(stand_in, script)
    for program in (str(KEEPWARM), sys.executable):
        wrapper.write_text(wrapper.read_text().replace(program, '"$HOME/keepwarm"'))


@pytest.mark.parametrize("how", ["-ic", "-lc"])
def test_the_plain_command_goes_through_keepwarm_until_it_is_uninstalled(user, wrapper, how):
    (user.home / ".profile").write_text(
        f'PATH="{user.env["PATH"]}"\n' + (user.home / ".profile").read_text()
    )
    plain = ("bash", how, 'codex "$@"', "bash")
    assert start_once(user, *plain)[0]
    user.keepwarm("uninstall", "codex")
    assert not start_once(user, *plain)[0]


@pytest.mark.parametrize(
    "script",
    [
        None,
        "",
        "#!/gone/python\n",
        "#!/bin/sh\ncat; echo noise; exit 0\n",
        "#!/bin/sh\nkill -SEGV $$\n",
        "#!/bin/sh\necho 'Usage: keepwarm run [--route] [--set]'\n",
    ],
    ids=["deleted", "empty", "no-python", "eats-input", "crashes", "older"],
)
def test_without_a_working_keepwarm_the_agent_starts_as_typed(user, wrapper, script):
    replace_keepwarm(user, wrapper, script)
    routed, said = start_once(user, wrapper)
    assert not routed
    assert "starts without it" in said


def break_module(user, module, source="half a file("):
    copy = shutil.copytree(Path(keepwarm.__file__).parent, user.programs / "copy" / "keepwarm")
    (copy / module).write_text(source)
    user.env["PYTHONPATH"] = str(copy.parent)


@pytest.mark.parametrize(
    "module", ["__init__.py", "agents/base.py", "launcher/supervisor.py", "server/forward.py"]
)
def test_a_broken_module_of_keepwarm_does_not_stop_the_agent(user, wrapper, module):
    break_module(user, module)
    routed, said = start_once(user, wrapper)
    assert not routed
    assert len(said.splitlines()) == 1


def test_the_last_releases_wrapper_works(user, wrapper):
    script = (Path(__file__).parents[1] / "released" / "baf656b" / "wrapper.sh").read_text()
    blanks = {"AGENT": wrapper.name, "RECORD": ".keepwarm-wrappers.json", "PYTHON": sys.executable}
    for blank, value in (blanks | {"KEEPWARM": str(KEEPWARM)}).items():
        script = script.replace(f"@{blank}@", value)
    wrapper.write_text(script)
    assert start_once(user, wrapper)[0]


def test_a_fault_after_the_agent_has_run_neither_starts_it_again_nor_hides_its_status(
    user, wrapper
):
    break_module(user, "launcher/summary.py", "costliest = summary = verdict = None")
    routed, said = start_once(user, wrapper)
    assert routed
    assert said.startswith("keepwarm: no summary")


def test_a_keepwarm_that_has_moved_is_found_on_path(user, wrapper):
    replace_keepwarm(user, wrapper, None)
    (user.programs / "keepwarm").symlink_to(KEEPWARM)
    assert start_once(user, wrapper)[0]


def test_an_agent_that_cannot_be_routed_starts_with_the_reason(user, wrapper):
    user.add_program(user.home / ".codex/config.toml", 'openai_base_url = "not a URL"')
    routed, said = start_once(user, wrapper)
    assert not routed
    assert said.startswith("keepwarm: codex starts without keepwarm: ")


def test_an_agent_that_has_moved_is_found_and_one_that_is_gone_is_not_found(user, wrapper):
    user.env["PATH"] = f"{wrapper.parent}:{user.home}/new:{user.env['PATH']}:{wrapper.parent}"
    (user.programs / "codex").unlink()
    assert user.run("codex").returncode == 127
    assert "not found" in user.run(KEEPWARM, "run", "codex").stderr
    user.add_program(user.home / "new" / "codex", STAND_IN)
    assert start_once(user, "codex")[0]


def test_one_proxy_serves_however_the_wrapper_is_reached(user, wrapper):
    """By `run`, by a link, and by another tool's wrapper that takes the next on PATH."""
    links, shims = user.home / "links", user.home / "shims"
    links.mkdir()
    (links / "codex").symlink_to(wrapper)
    user.add_program(shims / "codex", '#!/bin/sh\nPATH=${PATH#*shims:} exec codex "$@"')
    path = user.env["PATH"]
    for first in (wrapper.parent, links, f"{wrapper.parent}:{shims}:{wrapper.parent}"):
        user.env["PATH"] = f"{first}:{path}"
        for command in (["codex"], [KEEPWARM, "run", "--", "codex"]):
            routed, said = start_once(user, *command)
            assert routed
            assert said.count("no request came") == 1


def test_it_says_what_changed_is_safe_to_repeat_and_leaves_nothing(user):
    before = user.files()
    first = user.keepwarm("install", "codex")
    written = [path for path, (_, content) in user.files().items() if content]
    unnamed = [path.name for path in written if str(path) not in "\n".join(first["changes"])]
    assert unnamed == [".keepwarm-wrappers.json"]

    installed = user.files()
    assert not user.keepwarm("install", "codex")["changed"]
    assert user.files() == installed
    assert "kimi is not on your PATH" in user.keepwarm("install", "kimi")["warnings"]
    user.keepwarm("uninstall", "kimi")
    assert user.files() == installed
    assert user.keepwarm("uninstall", "codex")["changed"]
    assert not user.keepwarm("uninstall", "codex")["changed"]
    assert user.files() == before


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from([b"\n", b"\r\n", b"\r", b"\xef\xbb\xbf", b"\xff", b"x"])))
def test_any_start_up_file_is_put_back_byte_for_byte(as_user, pieces):
    (as_user.home / ".bashrc").write_bytes(b"".join(pieces))
    before = as_user.files()
    wrappers.install("kimi")
    wrappers.uninstall("kimi")
    assert as_user.files() == before


def test_a_link_a_mode_and_later_lines_stay_even_if_keepwarms_folder_is_deleted(as_user):
    kept = as_user.home / "dotfiles"
    kept.write_text("earlier")
    kept.chmod(0o640)
    (as_user.home / ".bashrc").symlink_to(kept)
    wrappers.install("kimi")
    kept.write_text(kept.read_text() + "later\n")
    shutil.rmtree(wrappers.wrapper_file("kimi").parent)
    wrappers.uninstall("kimi")
    assert (as_user.home / ".bashrc").is_symlink()
    assert (kept.read_text(), kept.stat().st_mode & 0o777) == ("earlier\nlater\n", 0o640)


def test_a_file_that_cannot_be_edited_and_an_alias_past_the_wrapper_are_named(as_user):
    (as_user.home / ".profile").mkdir()
    (as_user.home / ".bashrc").write_text('alias codex="~/.codex/local/codex"\n')
    unedited, alias = wrappers.install("codex").warnings
    assert ".profile cannot be edited" in unedited and "export PATH=" in unedited
    # On macOS every terminal is a login, which reads the other file.
    found = "is not found" if sys.platform == "darwin" else "is an alias or a function"
    assert f"`codex` {found}, past the wrapper" in alias


def test_setup_is_offered_only_the_agents_that_are_there_and_not_covered(as_user, monkeypatch):
    monkeypatch.setenv("PATH", str(as_user.programs))
    assert installable() == ["codex"]
    wrappers.install("codex")
    assert installable() == []


@pytest.mark.parametrize(("answer", "is_installed"), [("y", True), ("", False)])
def test_setup_installs_only_when_told_to(as_user, answer, is_installed):
    said = CliRunner().invoke(main, ["setup"], input="\n" * 6 + f"{answer}\n").output
    assert "Start `codex` with keepwarm" in said
    assert wrappers.wrapper_file("codex").exists() is is_installed
