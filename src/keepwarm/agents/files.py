"""Where agents keep their files, and how to read their settings."""

import json
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keepwarm.errors import KeepwarmError


def agent_folder(variable: str, default: str, environment: Mapping[str, str] | None = None) -> Path:
    """The folder that an environment variable names, or else `default` in the user's home."""
    variables = os.environ if environment is None else environment
    usual = Path(variables.get("HOME") or Path.home(), default)
    return Path(variables.get(variable) or usual).expanduser().absolute()


def read_settings(path: Path) -> dict[str, Any]:
    """A JSON or TOML file. One that is missing or blank has no settings."""
    try:
        source = path.read_text("utf-8-sig").strip()
        parse = tomllib.loads if path.suffix == ".toml" else json.loads
        return table(parse(source)) if source else {}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise KeepwarmError(f"{path} cannot be read ({error}); mend it first") from error


def table(value: object, *keys: str) -> dict[str, Any]:
    """The table under these keys. Judging a wrong shape is left to the agent that owns the file."""
    if not isinstance(value, dict):
        return {}
    return table(value.get(keys[0]), *keys[1:]) if keys else value


def text(value: object, *keys: str) -> str:
    found = table(value, *keys[:-1]).get(keys[-1])
    return found.strip() if isinstance(found, str) else ""


def merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Tables are merged at every depth. Any other value of `over` replaces that of `base`."""
    return base | {
        key: merged(table(base, key), value) if isinstance(value, dict) else value
        for key, value in over.items()
    }
