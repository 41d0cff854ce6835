"""The wrappers in each real shell."""

import pytest

from tests.support.shells import ShellUser

OWN_FILES = {
    "bash": (".bashrc", 'PATH="{}:$PATH"'),
    "zsh": (".zshrc", 'path=("{}" $path)'),
    "fish": (".config/fish/config.fish", 'fish_add_path --global --move "{}"'),
}


@pytest.mark.parametrize("shell", OWN_FILES)
def test_the_wrapper_comes_before_the_users_own_path_and_goes_without_a_trace(tmp_path, shell):
    user = ShellUser(tmp_path)
    name, line = OWN_FILES[shell]
    own = user.home / name
    own.parent.mkdir(parents=True, exist_ok=True)
    own.write_text(line.format(user.programs))

    def is_routed():
        done = user.run(shell, "-ic", "echo piped | codex -p 'two words'")
        (start,) = user.starts()
        assert (start["arguments"][-2:], start["input"]) == (["-p", "two words"], "piped\n")
        assert done.returncode == 7
        return start["routed"]

    user.keepwarm("install", "codex")
    assert is_routed()
    user.keepwarm("uninstall", "codex")
    assert not is_routed()
    assert own.read_text() == line.format(user.programs)
