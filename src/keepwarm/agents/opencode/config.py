"""opencode's settings, as far as they decide where its requests go."""

import json
from collections.abc import Mapping
from typing import Any

from keepwarm.agents.base import Invocation
from keepwarm.agents.configuration import agent_folder, ask, read_settings, table, text
from keepwarm.agents.routes import is_routable
from keepwarm.errors import KeepwarmError

INLINE_CONFIG = "OPENCODE_CONFIG_CONTENT"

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
URL_VARIABLES = {"anthropic": "ANTHROPIC_BASE_URL", "openai": "OPENAI_BASE_URL"}
# Other packages speak other dialects, and some sign the host into each request.
PACKAGES = {"@ai-sdk/openai-compatible", "@ai-sdk/anthropic", "@ai-sdk/openai"}


def inline_config(environment: Mapping[str, str]) -> dict[str, Any]:
    try:
        return table(json.loads(environment.get(INLINE_CONFIG) or "{}"))
    except (ValueError, RecursionError) as error:
        raise KeepwarmError(
            f"{INLINE_CONFIG} must be plain JSON, without comments, to be added to ({error})"
        ) from error


def upstreams(typed: Invocation, folder: str | None) -> dict[str, str]:
    """The base URL of each provider that can be routed, by opencode's id for it.

    A provider that the user has not set up is left out: naming it would add it to the model list.
    """
    configured = table(resolved_config(typed, folder), "provider")
    shell = typed.environment
    logins = read_settings(
        agent_folder("XDG_DATA_HOME", ".local/share", shell) / "opencode/auth.json"
    )
    keyed = [name for name, (_, key) in CATALOG.items() if name in logins or shell.get(key)]
    urls = {
        name: _url_of(name, table(configured, name), shell)
        for name in [*configured, *keyed]
        if text(logins, name, "type") != "oauth"  # Its plugin chooses the URL.
    }
    # opencode masks a URL that holds a secret, and fills in ${NAME} only later.
    return {name: url for name, url in urls.items() if is_routable(url) and "${" not in url}


def _url_of(name: str, provider: dict[str, Any], shell: Mapping[str, str]) -> str:
    if name not in CATALOG and text(provider, "npm") not in PACKAGES:
        return ""
    if chosen := text(provider, "options", "baseURL"):
        return chosen
    # A base URL of ours would win over those of single models.
    if any(text(model, "provider", "api") for model in table(provider, "models").values()):
        return ""
    from_shell = shell.get(URL_VARIABLES[name]) if name in URL_VARIABLES else None
    return text(provider, "api") or from_shell or CATALOG.get(name, ("",))[0]


def resolved_config(typed: Invocation, folder: str | None) -> dict[str, Any]:
    """opencode merges files from many places and fills in variables, so it is asked."""
    command = [typed.command[0], "debug", "config", "--pure"]
    answer, _ = ask(command, {**typed.environment, "OPENCODE_DISABLE_MODELS_FETCH": "1"}, folder)
    try:
        return table(json.loads(answer))
    except ValueError as error:
        raise KeepwarmError(
            "opencode could not read its settings; `opencode debug config` says why"
        ) from error
