"""Where agents keep their files."""

import os
from pathlib import Path


def agent_folder(variable: str, default: str) -> Path:
    """The folder that an environment variable names, or else `default` in the user's home."""
    return Path(os.environ.get(variable) or Path.home() / default).expanduser()
