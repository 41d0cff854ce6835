"""A real terminal for the agents' full-screen interfaces."""

import shlex
from contextlib import contextmanager

from tests.support.real import wait_until


class Terminal:
    def __init__(self, sandbox):
        self._sandbox = sandbox

    def tmux(self, *arguments, check=True):
        # A relative path, because a socket's whole path must be short.
        return self._sandbox.run("tmux", "-S", "../tmux", *arguments, check=check).stdout

    def screen(self):
        return self.tmux("capture-pane", "-p", "-J", "-S", "-200")

    def expect(self, text):
        try:
            wait_until(lambda: text in self.screen(), repr(text))
        except AssertionError as error:
            raise AssertionError(f"{error} on this screen:\n{self.screen()}") from None

    def press(self, key):
        self.tmux("send-keys", key)

    def submit(self, line):
        self.tmux("set-buffer", "--", line)
        self.tmux("paste-buffer", "-p")  # As a marked paste, or Enter is taken for part of it.
        self.expect(line)
        self.press("Enter")


@contextmanager
def terminal(sandbox, *command):
    """When the command ends, the screen stays and says `exit status N`."""
    screen = Terminal(sandbox)
    script = f'{shlex.join(map(str, command))}; echo "exit status $?"; read'
    screen.tmux("-f", "/dev/null", "new-session", "-d", "-x", "160", "-y", "50", script)
    try:
        yield screen
    finally:
        screen.tmux("kill-server", check=False)
