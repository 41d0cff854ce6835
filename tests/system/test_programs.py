"""A program gets what the user typed, and the user gets the program's status, on any system."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from keepwarm.agents.base import agent_for
from keepwarm.system.programs import find
from tests.support.systems import IS_WINDOWS, KEEPWARM, add_program

PROMPTS = ["%PATH%", "$PATH", "~", "*", "a^b & c", 'say "hi"', "", "two\nlines", "é·日本", "end\\"]
ECHO = "import json, sys; print(json.dumps(sys.argv[1:]))"
only_windows = pytest.mark.skipif(not IS_WINDOWS, reason="only Windows has batch files")


def run(*command, **options):
    words = [KEEPWARM, "run", "--route=openai", "--", *command]
    return subprocess.run(words, capture_output=True, encoding="utf-8", **options)


def test_arguments_arrive_as_they_were_typed():
    assert json.loads(run(sys.executable, "-c", ECHO, *PROMPTS).stdout) == PROMPTS


def test_the_largest_exit_status_comes_back():
    given, status = (-1, 2**32 - 1) if IS_WINDOWS else (255, 255)
    assert run(sys.executable, "-c", f"import os; os._exit({given})").returncode == status


def test_output_in_a_pipe_is_utf_8():
    done = subprocess.run([KEEPWARM, "prices", "日本·"], capture_output=True)
    assert "日本·".encode() in done.stdout + done.stderr


def test_a_program_is_found_on_path_and_never_in_the_project(tmp_path, monkeypatch):
    add_program(tmp_path / "project/pi", "")
    installed = add_program(tmp_path / "my programs/pi", "")
    monkeypatch.chdir(tmp_path / "project")
    assert find("pi", {"PATH": str(installed.parent)}) == str(installed)
    assert find("pi", {"PATH": str(tmp_path)}) is None
    assert agent_for(str(installed)).name == "pi"


@only_windows
@pytest.mark.parametrize(
    "last_line",
    [
        'endLocal & goto #_undefined_# 2>NUL || title %COMSPEC% & "%_prog%"  "%dp0%\\cli.js" %*',
        '  node  "%~dp0\\cli.js" %*',
    ],
    ids=["npm", "pnpm"],
)
def test_a_package_managers_batch_file_is_passed_by(tmp_path, monkeypatch, last_line):
    """Python stands in for Node."""
    shutil.copy(sys._base_executable, tmp_path / "node.exe")
    (tmp_path / "cli.js").write_text(ECHO)
    (tmp_path / "tool.cmd").write_text(f'IF EXIST "%dp0%\\node.exe" ()\n{last_line}\n')
    monkeypatch.setenv("PYTHONHOME", sys.base_prefix)
    monkeypatch.setenv(
        "PATH", os.pathsep.join([str(tmp_path), sys.base_prefix, os.environ["PATH"]])
    )
    assert json.loads(run("tool", *PROMPTS).stdout) == PROMPTS


@only_windows
def test_any_other_batch_file_gets_its_arguments_whole_or_does_not_start(tmp_path):
    tool, whole = add_program(tmp_path / "my programs/tool", ECHO), ["a^b & c", "", "x|y", "end\\"]
    assert json.loads(run(tool, *whole).stdout) == whole
    refused = run(tool, "%PATH%")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "is a batch file" in refused.stderr


@only_windows
def test_what_windows_cannot_do_is_refused_at_once_with_the_way_round(home):
    for words, remedy in ("install codex", "keepwarm run -- codex"), ("serve --host=::", "Linux"):
        done = subprocess.run([KEEPWARM, *words.split()], capture_output=True, text=True)
        assert done.returncode and remedy in done.stderr
    assert not home.exists()
