"""What both generations of opencode share: the providers, the inline settings, and being asked."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from keepwarm.agents.base import Invocation, loopback_exemption
from keepwarm.agents.configuration import ask, first_word, last_option, table
from keepwarm.errors import KeepwarmError

INLINE_CONFIG = "OPENCODE_CONFIG_CONTENT"
SESSION_SUBCOMMANDS = {"acp", "mini", "pr", "run", "serve", "web"}
VALUED_OPTIONS = {
    *("-m", "--model", "-s", "--session", "--agent", "--cors", "--hostname", "--log-level"),
    *("--mdns-domain", "--port", "--prompt", "--replay-limit", "--server"),
}

# From opencode's catalog: each provider's base URL, and the variable that holds its key.
CATALOG = {
    "moonshotai": ("https://api.moonshot.ai/v1", "MOONSHOT_API_KEY"),
    "moonshotai-cn": ("https://api.moonshot.cn/v1", "MOONSHOT_API_KEY"),
    "kimi-code-plan-cn": ("https://api.kimi.com/coding/v1", "KIMI_API_KEY"),
    "kimi-code-plan-global": ("https://api.kimi.ai/coding/v1", "KIMI_API_KEY"),
    "anthropic": ("https://api.anthropic.com/v1", "ANTHROPIC_API_KEY"),
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "deepseek": ("https://api.deepseek.com", "DEEPSEEK_API_KEY"),
    "minimax": ("https://api.minimax.io/anthropic/v1", "MINIMAX_API_KEY"),
    "openrouter": ("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "zai": ("https://api.z.ai/api/paas/v4", "ZHIPU_API_KEY"),
}


def inline_config(environment: Mapping[str, str]) -> dict[str, Any]:
    try:
        return table(json.loads(environment.get(INLINE_CONFIG) or "{}"))
    except (ValueError, RecursionError) as error:
        raise KeepwarmError(
            f"{INLINE_CONFIG} must be plain JSON, without comments, to be added to ({error})"
        ) from error


def with_variables(
    typed: Invocation, ours: Mapping[str, str], command: Sequence[str] | None = None
) -> Invocation:
    """The user's own values go along, for `variables.ts` to give to what opencode starts."""
    ours = {**ours, **loopback_exemption(typed.environment)}
    theirs = {name: typed.environment.get(name) for name in ours}
    return typed.routed({**ours, "KEEPWARM_OWN_VARIABLES": json.dumps(theirs)}, command)


def subcommand(arguments: Sequence[str]) -> str | None:
    """Or the project's folder, which stands in the same place."""
    return first_word(arguments, valued=VALUED_OPTIONS)


def answer_of(typed: Invocation, *arguments: str, folder: Path | None = None) -> Any:
    """Returns the JSON that it prints for other arguments, by default in the project it opens.

    It merges files from many places and fills in variables, so it is asked rather than imitated.
    It starts slowly, so each question is put once.
    """
    environment = {**typed.environment, "OPENCODE_DISABLE_MODELS_FETCH": "1"}
    command = (typed.command[0], *arguments)
    return _answer(command, frozenset(environment.items()), folder or _project(typed.command[1:]))


@cache
def _answer(command: tuple[str, ...], environment: frozenset[tuple[str, str]], folder: Path) -> Any:
    try:
        return json.loads(ask(command, dict(environment), folder)[0])
    except ValueError:
        return None


def _project(arguments: Sequence[str]) -> Path:
    folder = subcommand(arguments)
    if folder in SESSION_SUBCOMMANDS:
        folder = last_option(arguments, "--dir", "--cwd")
    return Path(folder if folder and Path(folder).is_dir() else "").absolute()
