"""Asking an agent about its own set-up, where a guess could send a key to the wrong host."""

import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence

from keepwarm.errors import KeepwarmError

PATIENCE_S = 60


def ask(
    command: Sequence[str], environment: Mapping[str, str], folder: str | None = None
) -> tuple[str, str]:
    """What a command printed on its two streams. A command that failed has said nothing."""
    # A nameless file, since opencode exits before a pipe has taken more than 64 KB.
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
        try:
            done = subprocess.run(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.PIPE,
                errors="replace",
                timeout=PATIENCE_S,
            )
        except subprocess.TimeoutExpired as error:
            message = f"`{shlex.join(command)}` gave no answer in {PATIENCE_S}s"
            raise KeepwarmError(message) from error
        output.seek(0)
        return ("", "") if done.returncode else (output.read(), done.stderr)
