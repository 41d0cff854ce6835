"""`install` changes all or nothing, and `doctor` knows what the user's shell really starts."""

import os
import random
import shutil
import subprocess

import pytest

from tests.support.shells import KEEPWARM, STAND_IN, ShellUser
from tests.support.systems import limiting_files_to, windows_lacks

pytestmark = windows_lacks("the shells that wrappers are for")


@pytest.fixture
def user(tmp_path):
    return ShellUser(tmp_path)


def install_with_room(user, room):
    """A limit on the size of files fails a write part of the way, as a full disk does."""
    return subprocess.run(
        [KEEPWARM, "install", "codex"],
        env=user.env | {"PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
        **limiting_files_to(room),
    )


@pytest.mark.parametrize("seed", range(8))
def test_an_install_that_runs_out_of_room_anywhere_changes_nothing(user, seed):
    dice = random.Random(seed)
    for name in dice.sample([".bashrc", ".profile", ".zshrc"], k=dice.randint(1, 3)):
        (user.home / name).write_text("# mine\n" * dice.randint(500, 520))
    if seed % 2:  # The blocks are there, and have to be moved.
        user.keepwarm("install", "kimi")
        (user.home / ".bashrc").write_text((user.home / ".bashrc").read_text() + "# later\n")
        room = dice.choice([0, dice.randrange(1500)])
    else:
        room = max(len(content or "") for _, content in user.files().values()) + dice.randrange(99)
    before = user.files()

    done = install_with_room(user, room)

    assert done.returncode == 1
    assert "nothing was installed or changed" in done.stderr
    assert user.files() == before


def prospects(user):
    user.run(KEEPWARM, "on")
    (check,) = (one for one in user.keepwarm("doctor")["checks"] if one["name"] == "codex cache")
    return check


def use_shell(user, name):
    if not (path := shutil.which(name, path=os.defpath)):
        pytest.skip(f"needs {name}")
    user.env["SHELL"] = path
    # Debian's /etc/profile starts PATH afresh.
    (user.home / ".profile").write_text(f'PATH="{user.env["PATH"]}"\n')
    user.add_program(user.home / "other" / "codex", STAND_IN)


@pytest.mark.parametrize(
    ("shell", "file", "later", "past"),
    [
        ("bash", ".bashrc", 'PATH="$HOME/other:$PATH"', "other/codex"),
        ("bash", ".profile", 'PATH="$HOME/other:$PATH"', "in a login bash"),
        ("bash", ".bashrc", "alias codex='~/other/codex'", "an alias"),
        ("bash", ".bashrc", 'codex() { ~/other/codex "$@"; }', "a function"),
        ("bash", ".bashrc", "echo hello; alias codex='A=1 codex --verbose'", ""),
        ("bash", ".bashrc", 'codex() { touch ~/ran; command codex "$@"; }', ""),
        ("zsh", ".zshenv", "ZDOTDIR=~/other", "programs/codex"),
        ("zsh", ".zshrc", "alias codex=~/other/codex", "an alias"),
        ("fish", ".config/fish/config.fish", "alias codex /usr/bin/true", "an alias"),
        ("fish", ".config/fish/config.fish", "alias codex 'codex --verbose'", ""),
    ],
)
def test_doctor_says_whether_the_shell_takes_the_wrapper(user, shell, file, later, past):
    use_shell(user, shell)
    user.keepwarm("install", "codex")
    with (user.home / file).open("a") as start_up:
        print(later, file=start_up)

    check = prospects(user)

    assert (check["result"] == "ok") is (not past), check
    assert past in check["finding"]
    assert not (user.home / "ran").exists()
    if "moves its line" in (check["remedy"] or ""):
        assert user.keepwarm("install", "codex")["warnings"] == []
