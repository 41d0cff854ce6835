"""Kimi Code's settings, as far as they tell where its requests may go and with which login."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from keepwarm.agents.configuration import agent_folder, read_settings, table, text
from keepwarm.errors import KeepwarmError

MAINLAND = "https://auth.kimi.com", "https://api.kimi.com/coding/v1"
GLOBAL = "https://auth.kimi.ai", "https://api.kimi.ai/coding/v1"
PLATFORM_URLS = "https://api.moonshot.ai/v1", "https://api.moonshot.cn/v1"
DEFAULT_URLS = {
    "kimi": PLATFORM_URLS[0],
    "anthropic": "https://api.anthropic.com",
    "openai": "https://api.openai.com/v1",
    "openai_responses": "https://api.openai.com/v1",
}


class KimiUpstream(NamedTuple):
    name: str
    url: str
    token_file: str = ""
    """Empty where a key pays."""


class Config:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self._shell = dict(environment)
        self._home = agent_folder("KIMI_CODE_HOME", ".kimi-code", environment)
        self.tui_file = self._home / "tui.toml"

    def default_model(self) -> tuple[str, KimiUpstream]:
        if model := text(self._shell, "KIMI_MODEL_NAME"):
            return model, next(self.upstreams())
        config = read_settings(self._home / "config.toml")
        chosen = table(config, "models", text(config, "default_model"))
        provider = table(config, "providers", name := text(chosen, "provider"))
        url = text(chosen, "base_url") or self._url_of(provider)
        return text(chosen, "model"), self._upstream(name, provider, url)

    def upstreams(self) -> Iterator[KimiUpstream]:
        """Every base URL that may be called. Some come twice, and some are empty."""
        config = read_settings(self._home / "config.toml")
        if text(self._shell, "KIMI_MODEL_NAME"):
            kind = text(self._shell, "KIMI_MODEL_PROVIDER_TYPE") or "kimi"
            url = text(self._shell, "KIMI_MODEL_BASE_URL")
            yield KimiUpstream("kimi", url or self._url_of({"type": kind}))
        for name, provider in table(config, "providers").items():
            yield self._upstream(name, provider, self._url_of(provider))
        for alias, model in table(config, "models").items():
            name = text(model, "provider")
            provider = {} if text(model, "api_key") else table(config, "providers", name)
            yield self._upstream(name or alias, provider, text(model, "base_url"))
        # These are what /login can add while Kimi Code runs.
        for host, url in (MAINLAND, GLOBAL):
            yield KimiUpstream("kimi-coding", url, self._token_file(host, url))
        for url in PLATFORM_URLS:
            yield KimiUpstream("kimi", url)

    def lifetime_estimates(self) -> dict[str, float]:
        """The vendor's own figure for each model, in seconds, where Kimi Code has fetched it."""
        estimates = {}
        for path in sorted(self._home.glob("cache/client-configs/*estimated_cache_duration.json")):
            with suppress(KeepwarmError):  # It is only a cache.
                for model, rule in table(read_settings(path), "config", "config").items():
                    seconds = table(rule).get("cache_duration")
                    if isinstance(seconds, int | float) and 0 < seconds < 10**7:
                        estimates[model] = float(seconds)
        return estimates

    def _url_of(self, provider: Any) -> str:
        kind = text(provider, "type")
        variable = f"{kind.partition('_')[0].upper()}_BASE_URL"
        return (
            text(provider, "base_url")
            or text(provider, "env", variable)
            or text(self._shell, variable)
            or DEFAULT_URLS.get(kind, "")
        )

    def _upstream(self, name: str, provider: Any, url: str) -> KimiUpstream:
        if not table(provider, "oauth"):
            return KimiUpstream(name, url)
        host = text(self._shell, "KIMI_CODE_OAUTH_HOST") or text(self._shell, "KIMI_OAUTH_HOST")
        audience = text(self._shell, "KIMI_CODE_BASE_URL")
        if not host and not audience:
            host = text(provider, "oauth", "oauth_host")
        file = self._token_file(host or MAINLAND[0], audience or self._url_of(provider))
        return KimiUpstream("kimi-coding", url, file)

    def _token_file(self, host: str, url: str) -> str:
        """Kimi Code names the file for the pair of hosts that the token belongs to."""
        host, url = host.rstrip("/"), url.rstrip("/")
        pair = json.dumps({"oauthHost": host, "baseUrl": url}, separators=(",", ":"))
        digest = hashlib.sha256(pair.encode()).hexdigest()[:16]
        slot = "kimi-code" if (host, url) == MAINLAND else f"kimi-code-env-{digest}"
        return str(self._home / "credentials" / f"{slot}.json")
