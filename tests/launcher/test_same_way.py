"""With keepwarm or without, each key reaches the same host by the same path, or none is sent.

The programs use the real SDKs. Every host is a local mock, and so is every HTTP proxy.
"""

import os
import random
import re
import socket
import subprocess
import sys
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import pytest

from tests.support.internet import Internet
from tests.support.systems import BASICS, HOME, IS_WINDOWS

ONE_HOST = Path(__file__).parents[1] / "support" / "one_host"
USUAL = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "kimi": "https://api.moonshot.ai/v1",
}
VARIABLES = {"openai": "OPENAI", "anthropic": "ANTHROPIC", "kimi": "MOONSHOT"}
HOSTS = ("api.openai.com", "api.anthropic.com", "api.moonshot.ai", "*.corp.test")
PROXIES = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "ALL_PROXY")
if IS_WINDOWS:  # It does not tell names apart by their case.
    PROXIES = tuple(filter(str.isupper, PROXIES))
SDK_VARIABLE = re.compile(r"^(OPENAI|ANTHROPIC|MOONSHOT|SSL)_|_PROXY$", re.IGNORECASE)
PROGRAM = """
import contextlib, os, dotenv
dotenv.load_dotenv(".env", override={override})
for name, variable, default in {calls}:
    options = dict(api_key=name, base_url=os.getenv(variable, default), max_retries=0)
    if name == "anthropic":
        import anthropic as sdk
        create = sdk.Anthropic(**options).messages.create
    else:
        import openai as sdk
        create = sdk.OpenAI(**options).chat.completions.create
    with contextlib.suppress(sdk.BadRequestError):
        create(model="m", messages=[], max_tokens=1)
"""


@dataclass
class SetUp:
    calls: dict[str, str | None]
    """Each provider that the program calls, and the default for its URL in the code."""
    shell: dict[str, str] = field(default_factory=dict)
    dotenv: dict[str, str] = field(default_factory=dict)
    routes: list[str] = field(default_factory=list)
    override: bool = False


def set_up_from(seed):
    """A user who names a route names it truly, but may not know what the `.env` file holds."""
    dice = random.Random(seed)
    set_up = SetUp({}, override=dice.random() < 0.15)
    for name in dice.sample(list(USUAL), dice.randint(1, 3)):
        variable = f"{VARIABLES[name]}_BASE_URL"
        usual = USUAL[name] if name == "kimi" else None
        set_up.calls[name] = default = dice.choice([usual, f"https://code.corp.test/{name}"])
        for place, variables in (("shell", set_up.shell), ("dotenv", set_up.dotenv)):
            if dice.random() < 0.35:
                variables[variable] = f"https://{place}.corp.test/{name}"
        if dice.random() < 0.2:
            set_up.shell[f"{VARIABLES[name]}_API_BASE"] = f"https://twin.corp.test/{name}"
        true_url = set_up.shell.get(variable) or set_up.dotenv.get(variable) or default
        if dice.random() < 0.5:
            one_word = default == usual and dice.random() < 0.7
            set_up.routes.append(name if one_word else f"{name}={true_url or USUAL[name]}")
    for variables, chance in ((set_up.shell, 0.3), (set_up.dotenv, 0.05)):
        variables |= {name: "" for name in PROXIES if dice.random() < chance}
        if dice.random() < chance:
            variables["NO_PROXY"] = dice.choice([".corp.test", "api.openai.com, shell.corp.test"])
    return set_up


@pytest.fixture
def internet(tmp_path):
    with Internet(tmp_path, HOSTS) as internet:
        yield internet


@pytest.fixture
def shell(tmp_path, home, internet):
    """Runs a command line in the project, and returns its result and what reached any host."""

    def run(command, variables):
        environment = {
            **BASICS,
            HOME: str(tmp_path),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
            "KEEPWARM_HOME": str(home),
            "PYTHONPATH": str(ONE_HOST),
            "MOCK_PORT": str(internet.port),
            "SSL_CERT_FILE": internet.authority_file,
        }
        options = {"cwd": tmp_path, "env": environment | variables, "capture_output": True}
        done = subprocess.run(command, shell=True, text=True, **options)
        return done, internet.take_arrivals()

    return run


def run_in_this_process(folder, internet, variables):
    """Returns what reached any host. A process of its own would take seconds to import the SDKs."""
    look_up = socket.getaddrinfo

    def one_host(host, port, *more, **options):
        return look_up(
            "127.0.0.1", port if host == "127.0.0.1" else internet.port, *more, **options
        )

    # The rest stays, since OpenSSL under Wine finds no entropy in an empty environment.
    rest = {k: v for k, v in os.environ.items() if not SDK_VARIABLE.search(k)}
    variables = rest | {"SSL_CERT_FILE": internet.authority_file, HOME: str(folder)} | variables
    with (
        chdir(folder),
        mock.patch.dict(os.environ, variables, clear=True),
        mock.patch("socket.getaddrinfo", one_host),
    ):
        exec((folder / "agent.py").read_text(), {})
    return internet.take_arrivals()


def compare(set_up, folder, internet, shell):
    """Returns what `run` said, and what arrived without it."""
    for place, variables in (("shell", set_up.shell), ("dotenv", set_up.dotenv)):
        variables |= {n: internet.proxy(f"{place} {n}") for n in PROXIES if n in variables}
    calls = [(name, f"{VARIABLES[name]}_BASE_URL", url) for name, url in set_up.calls.items()]
    (folder / "agent.py").write_text(PROGRAM.format(calls=calls, override=set_up.override))
    (folder / ".env").write_text("".join(f'{k}="{v}"\n' for k, v in set_up.dotenv.items()))
    alone = run_in_this_process(folder, internet, set_up.shell)
    assert {arrival.key for arrival in alone} == set(set_up.calls)
    routes = "".join(f"--route {route} " for route in set_up.routes)
    done, routed = shell(f"keepwarm run {routes}-- python agent.py", set_up.shell)
    assert routed == (set() if done.stderr.startswith("Error: ") else alone), done.stderr
    return done.stderr, alone


@pytest.mark.parametrize("seed", range(24))
def test_any_mix_of_variables_files_defaults_routes_and_proxies(seed, tmp_path, internet, shell):
    set_up = set_up_from(seed)
    said, _ = compare(set_up, tmp_path, internet, shell)
    if said.startswith("Error: "):
        names = [route.partition("=")[0] for route in set_up.routes]
        has_a_twin = "_API_BASE" in said or "MOONSHOT_API_BASE" in set_up.shell
        assert ".env " in said or names in ([], ["kimi"]) or has_a_twin


GATEWAY = {"OPENAI_BASE_URL": "https://gateway.corp.test/v1"}
KIMI = {"kimi": USUAL["kimi"]}


@pytest.mark.parametrize(
    "set_up",
    [
        SetUp({"openai": None}, dotenv=GATEWAY),
        SetUp({"openai": None}, dotenv=GATEWAY, routes=["openai"]),
        SetUp(KIMI, shell={"MOONSHOT_API_BASE": USUAL["kimi"]}),
        SetUp(KIMI, shell={"MOONSHOT_API_KEY": "kimi", "HTTP_PROXY": "", "HTTPS_PROXY": ""}),
        SetUp(KIMI | {"openai": None}, routes=[f"kimi={USUAL['kimi']}"]),
    ],
)
def test_the_command_that_a_refusal_gives_works(set_up, tmp_path, internet, shell):
    said, alone = compare(set_up, tmp_path, internet, shell)
    command = re.findall(r"^  (.*keepwarm run .*)", said, re.M)[-1]
    command = re.sub(r'\$env:(\w+)="(.*?)";', r'set "\1=\2" &', command)  # Wine has no PowerShell.
    done, routed = shell(command, set_up.shell)
    assert routed == alone
    assert done.stderr.startswith("keepwarm: 1 request")


def test_a_proxy_block_keeps_the_key_from_the_users_http_proxy(tmp_path, internet, shell):
    (tmp_path / "agent.py").write_text(
        "import keepwarm, openai\n"
        f"with keepwarm.proxy({USUAL['kimi']!r}) as warm:\n"
        "    client = openai.OpenAI(base_url=warm.url, api_key='kimi')\n"
        "    client.chat.completions.create(model='m', messages=[])\n"
    )
    _, arrivals = shell("python agent.py", {"ALL_PROXY": internet.proxy("the user's")})
    assert arrivals == {("kimi", f"{USUAL['kimi']}/chat/completions", "the user's")}
