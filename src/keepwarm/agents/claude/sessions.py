"""Which sessions Claude Code has open, for a proxy that it reports nothing to, as under `serve`.

Each of its processes keeps a file that names its session. /clear and /resume change the name, and
an exit removes the file. That format is not documented, so a doubt ends no session.
"""

import json
from contextlib import suppress

from keepwarm.agents.configuration import agent_folder
from keepwarm.system import is_alive


class OpenSessions:
    def __init__(self) -> None:
        self._folder = agent_folder("CLAUDE_CONFIG_DIR", ".claude") / "sessions"
        self._open: set[str] = set()

    def newly_closed(self) -> set[str]:
        """Returns those that were open at the last look, and are not now."""
        before = self._open
        with suppress(OSError, ValueError, LookupError, TypeError, OverflowError):
            records = [json.loads(path.read_bytes()) for path in self._folder.glob("[0-9]*.json")]
            self._open = {record["sessionId"] for record in records if is_alive(record["pid"])}
        return before - self._open
