"""Each real agent, set up as its users would set it up, with made-up keys and a given upstream."""

import base64
import hashlib
import json
import time
from datetime import UTC, datetime

from tests.support.real import QUIET_CODEX

KEY = "sk-made-up"


def vouch_for(sandbox, *routes):
    """Says that these routes bill by the token, since keepwarm does not know a simulator's host."""
    sandbox.run("keepwarm", "set", *(f"route.{name}.provider=per-token" for name in routes))


def set_up_pi(sandbox, url):
    vouch_for(sandbox, "moonshotai")
    sandbox.write(".pi/agent/models.json", {"providers": {"moonshotai": {"baseUrl": f"{url}/v1"}}})
    sandbox.env["MOONSHOT_API_KEY"] = KEY


def set_up_kimi_key(sandbox, url, models=("kimi-k3",)):
    vouch_for(sandbox, "platform")
    provider = f'base_url = "{url}/v1"\napi_key = "{KEY}"'
    _write_kimi_config(sandbox, url, "platform", "platform", models, provider)


def set_up_kimi_login(sandbox, url):
    """Returns the token file."""
    pair = json.dumps({"oauthHost": url, "baseUrl": f"{url}/coding/v1"}, separators=(",", ":"))
    slot = "kimi-code-env-" + hashlib.sha256(pair.encode()).hexdigest()[:16]
    provider = f"""base_url = "{url}/coding/v1"
api_key = ""
oauth = {{ storage = "file", key = "oauth/{slot}", oauth_host = "{url}" }}"""
    _write_kimi_config(sandbox, url, "managed:kimi-code", "kimi-code", ["k3"], provider)
    return sandbox.write(f".kimi-code/credentials/{slot}.json", kimi_token("first-token"))


def kimi_token(access_token, *, seconds_left=900):
    return json.dumps(
        {
            "access_token": access_token,
            "refresh_token": "made-up",
            "expires_at": int(time.time()) + seconds_left,
            "expires_in": 900,
            "scope": "kimi-code",
            "token_type": "Bearer",
        }
    )


def _write_kimi_config(sandbox, url, provider_id, prefix, models, provider):
    # These two keep its calls for banners and quotas away from the vendor.
    sandbox.env |= {"KIMI_CODE_BASE_URL": f"{url}/coding/v1", "KIMI_CODE_OAUTH_HOST": url}
    config = f"""default_model = "{prefix}/{models[0]}"

[providers."{provider_id}"]
type = "kimi"
{provider}
"""
    for model in models:
        config += f"""
[models."{prefix}/{model}"]
provider = "{provider_id}"
model = "{model}"
max_context_size = 262144
capabilities = ["thinking", "tool_use"]
"""
    sandbox.write(".kimi-code/config.toml", config)


def set_up_claude(sandbox, url, **settings):
    vouch_for(sandbox, "anthropic", "bedrock", "mantle", "aws", "vertex", "foundry")
    state = {
        "hasCompletedOnboarding": True,
        "customApiKeyResponses": {"approved": [KEY]},
        "projects": {str(sandbox.project): {"hasTrustDialogAccepted": True}},
    }
    sandbox.write(".claude.json", state)
    settings["env"] = {"ANTHROPIC_BASE_URL": url}
    path = sandbox.home / ".claude/settings.json"  # An installed plugin is named there.
    sandbox.write(path, (json.loads(path.read_text()) if path.exists() else {}) | settings)
    sandbox.env["ANTHROPIC_API_KEY"] = KEY
    sandbox.env.setdefault("ANTHROPIC_MODEL", "claude-opus-5")


def log_in_to_claude(sandbox, plan="max"):
    del sandbox.env["ANTHROPIC_API_KEY"]
    login = {
        "accessToken": "sk-ant-oat01-made-up",
        "refreshToken": "made-up",
        "expiresAt": int(time.time() + 86_400) * 1000,
        "scopes": ["user:inference"],
        "subscriptionType": plan,
    }
    sandbox.write(".claude/.credentials.json", {"claudeAiOauth": login})


def set_up_codex(sandbox, url, accounts_url=None):
    vouch_for(sandbox, "openai")
    config = f"""{QUIET_CODEX}
openai_base_url = "{url}/v1"
chatgpt_base_url = "{accounts_url or url}/backend-api/"
projects.{json.dumps(str(sandbox.project))}.trust_level = "trusted"
"""
    sandbox.write(".codex/config.toml", config)
    sandbox.write(".codex/auth.json", {"auth_mode": "apikey", "OPENAI_API_KEY": KEY})


def log_in_to_chatgpt(sandbox):
    account = {"chatgpt_plan_type": "plus", "chatgpt_account_id": "made-up"}
    claims = {"exp": int(time.time()) + 86_400, "https://api.openai.com/auth": account}
    token = f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.x"
    tokens = {"id_token": token, "access_token": token}
    tokens |= {"refresh_token": "made-up", "account_id": "made-up"}
    refreshed = datetime.now(UTC).isoformat()
    sandbox.write(
        ".codex/auth.json", {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": refreshed}
    )


def set_up_opencode(sandbox, url, provider="moonshotai", model="kimi-k3"):
    vouch_for(sandbox, provider)
    config = {
        "$schema": "https://opencode.ai/config.json",
        **({"model": f"{provider}/{model}"} if model else {}),
        "provider": {provider: {"options": {"baseURL": f"{url}/v1"}}},
    }
    sandbox.write(".config/opencode/opencode.jsonc", f"// My own gateway.\n{json.dumps(config)}")
    sandbox.write(".local/share/opencode/auth.json", {provider: {"type": "api", "key": KEY}})
