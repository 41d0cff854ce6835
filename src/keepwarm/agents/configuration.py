"""How the user has set an agent up, as told by its command line, its files, or the agent itself."""

import json
import logging
import os
import shlex
import subprocess
import tomllib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from keepwarm.agents.problem import Problem
from keepwarm.errors import KeepwarmError
from keepwarm.system import IS_WINDOWS
from keepwarm.system.programs import startable

PATIENCE_S = 60


def split_at_dashes(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Nothing after `--` is an option."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    return list(arguments[:end]), list(arguments[end:])


def find_flag(arguments: Sequence[str], *names: str) -> str | None:
    """The first of these options that is present, with or without a value."""
    given = (word.partition("=")[0] for word in split_at_dashes(arguments)[0])
    return next((name for name in given if name in names), None)


def take_option(arguments: Sequence[str], *names: str) -> tuple[list[str], list[str]]:
    """The values that an option was given, and the arguments without it."""
    options, literal = split_at_dashes(arguments)
    values, rest = [], []
    words = iter(options)
    for word in words:
        name, equals, value = word.partition("=")
        if name in names and equals:
            values.append(value)
        elif word in names and (following := next(words, None)) is not None:
            values.append(following)
        elif word[2:] and word[:2] in names:  # As in -ckey=value.
            values.append(word[2:])
        else:
            rest.append(word)
    return values, rest + literal


def last_option(arguments: Sequence[str], *names: str) -> str | None:
    return next(reversed(take_option(arguments, *names)[0]), None)


def first_word(arguments: Sequence[str], *, valued: Collection[str] = ()) -> str | None:
    """The subcommand, or else the prompt. `valued` names the options that take a value."""
    words = split_at_dashes(take_option(arguments, *valued)[1])[0]
    return next((word for word in words if not word.startswith("-")), None)


def agent_folder(variable: str, default: str, environment: Mapping[str, str] | None = None) -> Path:
    """The folder that an environment variable names, or else `default` in the user's home."""
    variables = os.environ if environment is None else environment
    # Git Bash sets HOME on Windows too, where the agents pay it no heed.
    usual = Path(variables.get("USERPROFILE" if IS_WINDOWS else "HOME") or Path.home(), default)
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
        raise Problem(f"{path} cannot be read ({error})", "mend it first") from error


def read_dotenv(path: Path) -> dict[str, str]:
    """The variables in a `.env` file. One that is missing or cannot be read has none."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):  # noqa: PTH113
        return {}
    from dotenv import dotenv_values

    logging.getLogger("dotenv").setLevel(logging.ERROR)  # A wrong line is its program's affair.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return {name: value or "" for name, value in dotenv_values(stream=file).items()}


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


def ask(
    command: Sequence[str],
    environment: Mapping[str, str],
    folder: Path | None = None,
    patience_s: float | None = None,
) -> tuple[str, str]:
    """Returns what a command printed on its two streams. One that failed has said nothing.

    A program is asked about its own set-up where a guess could send a key to the wrong host.
    """
    # Files, since opencode exits before a pipe has taken 64 KB, and a daemon would hold one open.
    with TemporaryFile() as output, TemporaryFile() as errors:
        try:
            done = subprocess.run(
                startable(command, environment),
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
                timeout=patience_s or PATIENCE_S,
                start_new_session=True,  # An interactive shell would take the terminal.
            )
        except subprocess.TimeoutExpired as error:
            message = f"`{shlex.join(command)}` gave no answer in {error.timeout:.0f}s"
            raise KeepwarmError(message) from error
        output.seek(0)
        errors.seek(0)
        printed = output.read().decode(errors="replace"), errors.read().decode(errors="replace")
        return ("", "") if done.returncode else printed
