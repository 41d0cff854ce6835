"""With keepwarm or without, each real agent and its script send each key the same way."""

import json
import subprocess
import sys

import pytest

from keepwarm.simulator import Simulator
from tests.support.internet import DIRECT, Internet
from tests.support.real_agents import KEY
from tests.support.real_drivers import DRIVERS

ADDRESS = "192.0.2.1"
"""Agents treat loopback apart, so the mock gets a further address in this network namespace."""
HEADLESS = {
    "claude": ("claude", "--allowedTools=Bash", "-p"),
    "codex": ("codex", "exec", "--skip-git-repo-check", "--sandbox=danger-full-access"),
    "kimi": ("kimi", "-p"),
    "opencode": ("opencode", "run"),
    "opencode2": ("opencode2", "--standalone", "run"),
    "pi": ("pi", "-p"),
}
SCRIPT = """
import contextlib, json, os, dotenv, openai
json.dump(dict(os.environ), open("variables.json", "w"))
dotenv.load_dotenv()
with contextlib.suppress(openai.APIStatusError):
    openai.OpenAI(api_key="the-scripts").chat.completions.create(model="m", messages=[])
"""
SHELLS = {
    "http": ("HTTP_PROXY",),
    "http and all": ("HTTP_PROXY", "ALL_PROXY"),
    "both cases": ("https_proxy", "HTTPS_PROXY"),
}


@pytest.fixture(scope="module", autouse=True)
def address(isolation):
    command = f"PATH=$PATH:/usr/sbin:/sbin ip address replace {ADDRESS}/32 dev lo"
    subprocess.run(command, shell=True, check=True)


@pytest.fixture
def internet(agent, sandbox, tmp_path):
    with (
        Simulator(style=DRIVERS[agent].style) as simulator,
        Internet(tmp_path, [ADDRESS], ADDRESS, simulator) as internet,
    ):
        DRIVERS[agent].set_up(sandbox, url := f"https://{ADDRESS}:{internet.port}")
        variable = "CODEX_CA_CERTIFICATE" if agent == "codex" else "NODE_EXTRA_CA_CERTS"
        sandbox.env[variable] = internet.authority_file
        if agent == "opencode":  # As its first start with a network leaves things.
            needs = {"dependencies": {"@opencode-ai/plugin": "*"}}
            sandbox.write(".config/opencode/package-lock.json", {"packages": {"": needs}})
            sandbox.write(".config/opencode/node_modules/@opencode-ai/plugin/package.json", {})
        (sandbox.project / "script.py").write_text(SCRIPT)
        gateway = f"OPENAI_BASE_URL={url}/gateway\nSSL_CERT_FILE={internet.authority_file}\n"
        (sandbox.project / ".env").write_text(f"{gateway}HTTPS_PROXY={internet.proxy('.env')}")
        yield internet


def compare(agent, sandbox, internet):
    """Returns the ways that the agent's key took, and the variables that its script saw changed."""
    command = *HEADLESS[agent], f"USE_TOOL `{sys.executable} script.py`"
    sandbox.run(*command)
    alone = internet.take_arrivals()
    before = json.loads((sandbox.project / "variables.json").read_text())
    done = sandbox.run("keepwarm", "run", "--", *command)
    after = json.loads((sandbox.project / "variables.json").read_text())
    assert internet.take_arrivals() == alone
    assert {arrival.key for arrival in alone} == {KEY, "the-scripts"}
    assert "of prompt tokens cached" in done.stderr
    changed = {name.upper() for name in after if after[name] != before.get(name, "")}
    about_routing = ("_PROXY", "_URL", "_CONFIG", "_CONTENT", "_OPTIONS", "_VARIABLES", "_KIMI")
    ways = {arrival.by for arrival in alone if arrival.key == KEY}
    return ways, {name for name in changed - {"KEEPWARM_PROXY"} if name.endswith(about_routing)}


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize("agent", HEADLESS)
def test_the_shells_proxies_are_taken_as_the_agent_takes_them(agent, shell, sandbox, internet):
    sandbox.env |= {name: internet.proxy(name) for name in SHELLS[shell]}
    ways, changed = compare(agent, sandbox, internet)
    if shell == "http":
        assert ways == {"HTTP_PROXY" if agent in ("claude", "kimi", "pi") else DIRECT}
    if agent == "claude" or (agent == "pi" and "HTTP_PROXY" in sandbox.env):
        changed.remove("NO_PROXY")  # Neither can keep a variable from what it starts.
    assert not changed


@pytest.mark.parametrize("agent", ["claude", "codex", "pi"])
def test_a_proxy_in_the_agents_own_settings_is_taken(agent, sandbox, internet):
    proxy = internet.proxy("its own")
    sandbox.write(".codex/.env", f"HTTP_PROXY={proxy}\nexport HTTPS_PROXY='{proxy}'\n")
    sandbox.write(".pi/agent/settings.json", {"httpProxy": proxy})
    if agent == "claude":
        settings = json.loads((sandbox.home / ".claude/settings.json").read_text())
        settings["env"]["HTTPS_PROXY"] = proxy
        sandbox.write(".claude/settings.json", settings)
    assert compare(agent, sandbox, internet)[0] == {"its own"}


@pytest.mark.parametrize("agent", ["kimi", "opencode", "opencode2"])
def test_an_mcp_server_gets_the_users_own_variables(agent, sandbox, internet):
    program, *arguments = command = ["sh", "-c", f"env > {sandbox.home}/seen"]
    server = {"command": program, "args": arguments}
    sandbox.write(".kimi-code/mcp.json", {"mcpServers": {"mine": server}})
    servers = {"mcp": {"mine": {"type": "local", "command": command}}}
    (sandbox.project / "opencode.json").write_text(json.dumps(servers))
    sandbox.env["HTTP_PROXY"] = internet.proxy("HTTP_PROXY")
    done = sandbox.run("keepwarm", "run", "--", *HEADLESS[agent], "Hello there.")
    assert "of prompt tokens cached" in done.stderr
    seen = dict(line.split("=", 1) for line in (sandbox.home / "seen").read_text().splitlines())
    ours = ("NODE_OPTIONS", "KEEPWARM_KIMI", "OPENCODE_CONFIG_CONTENT")
    assert not any(map(seen.get, ours))
    if agent == "opencode":  # Each of the others adds loopback itself.
        assert not seen.get("NO_PROXY")
