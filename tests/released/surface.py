"""The names that programs rely on: commands, flags, JSON fields, routes and the Python API.

A release's `surface.json` is what this file printed under that release's Python.
"""

import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from contextlib import chdir, contextmanager
from pathlib import Path

import click
from click.testing import CliRunner

import keepwarm.api
from keepwarm.cli import main
from tests.support.systems import BASICS, HOME

HERE = Path(__file__).parent
REQUEST = json.dumps({"model": "kimi-k3", "messages": [{"role": "user", "content": "word" * 4000}]})
TRACE = (
    "source,user,session,t_start_s,duration_s,prompt_tokens,reusable_tokens,output_tokens,"
    "ended_with,kind\ns,u,a,0,5,9000,0,10,end_turn,main\ns,u,a,600,5,9100,9000,10,end_turn,main\n"
)


def fields(value, within=""):
    """Every field at any depth, as in `sessions.conversations.state`."""
    if isinstance(value, list):
        return sorted({name for item in value for name in fields(item, within)})
    if not isinstance(value, dict):
        return []
    paths = {within + name.replace(" ", "_"): inner for name, inner in value.items()}
    return [name for path, inner in paths.items() for name in (path, *fields(inner, f"{path}."))]


def flags(command=main, path="keepwarm"):
    """Each command with its flags. A flag that takes a value ends in `=`, or in its choices."""
    found = {path: []}
    for option in command.params:
        if isinstance(option, click.Option):
            choices = getattr(option.type, "choices", [""])
            values = [""] if option.is_flag else [f"={choice}" for choice in choices]
            names = (*option.opts, *option.secondary_opts)
            found[path] += [name + value for name in names for value in values]
    if isinstance(command, click.Group):
        for name in command.list_commands(context := click.Context(command)):
            found |= flags(command.get_command(context, name), f"{path} {name}")
    return found


def python_names():
    options = inspect.get_annotations(keepwarm.api.Options)
    members = [name for name in vars(keepwarm.Proxy) if name.endswith(("enter__", "exit__"))]
    members += [name for name in dir(keepwarm.Proxy) if not name.startswith("_")]
    return {
        "keepwarm": keepwarm.__all__,
        "keepwarm.proxy": [*inspect.signature(keepwarm.proxy).parameters, *options],
        "keepwarm.Proxy": members,
        "keepwarm.Proxy.end": list(inspect.signature(keepwarm.Proxy.end).parameters),
        "keepwarm.Proxy.hold": list(inspect.signature(keepwarm.Proxy.hold).parameters),
    }


class Commands:
    """Runs commands with all their files in one folder, and notes the fields that each prints."""

    def __init__(self, folder):
        self.found = {}
        self.environment = {
            **BASICS,
            HOME: str(folder),
            "KEEPWARM_HOME": str(folder / "keepwarm"),
            "CLAUDE_CONFIG_DIR": str(HERE.parent / "agents/logs/claude"),
            **dict.fromkeys(("CODEX_HOME", "KIMI_CODE_HOME", "PI_CODING_AGENT_DIR"), str(folder)),
            "PATH": os.defpath,
        }

    def run(self, name, *words, stdin=None):
        words = [*name.split(), *map(str, words), "--json"]
        printed = CliRunner(env=self.environment).invoke(main, words, stdin, catch_exceptions=False)
        self.found[name] = fields(answer := json.loads(printed.stdout))
        return answer

    @contextmanager
    def serving(self, name, *words):
        command = [sys.executable, "-m", "keepwarm", name, *words, "--port", "0", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=self.environment) as process:
            try:
                self.found[name] = fields(answer := json.loads(process.stdout.readline()))
                yield answer["url"]
            finally:
                process.terminate()

    @contextmanager
    def proxy_with_a_session(self):
        self.run("on")
        self.run("set", "route.up.provider=kimi")
        with self.serving("simulate") as up, self.serving("serve", "--route", f"up={up}") as url:
            urllib.request.urlopen(f"{url}/up/v1/chat/completions", REQUEST.encode()).read()
            while not any(session["requests"] for session in self.run("status")["sessions"]):
                pass
            yield url


def json_fields(folder):
    """The fields that each command really prints."""
    (folder / "trace.csv").write_text(TRACE)
    commands = Commands(folder)
    run, found = commands.run, commands.found
    for name in ("off", "on", "set", "install pi", "uninstall pi", "doctor", "whatif", "prices"):
        run(name)
    run("prices kimi-k3")
    run("cost", "--model", "kimi-k3", stdin='{"prompt_tokens": 9, "completion_tokens": 1}')
    run("check", "-", stdin=REQUEST)
    run("replay", folder / "trace.csv", "--model", "kimi-k3", "--true-lifetime", "5m")
    for name in ("control", "lifetime", "renewal", "smoke", "control --dry-run"):
        with chdir(folder):  # A bundle is written there.
            run(f"lab {name}", "--simulate")
    run("lab verify", HERE / "8109bc5/control.zip")
    with commands.proxy_with_a_session(), commands.serving("dashboard"):
        [session] = run("status")["sessions"]
        found["status: session"] = list(session)
        found["status: conversation"] = list(session["conversations"][0])
        for name in ("now", "resume", "reset"):
            found[f"{name}: session"] = list(run(name)["sessions"][0])
        run("hold", "10m", "--force")
        run("done")
    run("report")
    run("prune")
    return found


def routes(folder):
    """The routes of a running proxy that exist, with the fields or the metrics of each answer."""
    commands, found = Commands(folder), {}
    with commands.proxy_with_a_session() as url:
        for path in ("/healthz", "/metrics"):
            with urllib.request.urlopen(url + path) as reply:
                found[path] = _names_in(reply)
    return found


def _names_in(reply):
    if reply.headers.get_content_type() == "application/json":
        return fields(json.load(reply))
    metrics = re.findall(r"^# TYPE (keepwarm\w+)", reply.read().decode(), re.MULTILINE)
    return [name for name in metrics if not name.endswith("_created")]  # The library adds these.


PARTS = {
    "flags": lambda _: flags(),
    "python": lambda _: python_names(),
    "json": json_fields,
    "routes": routes,
}

if __name__ == "__main__":
    surface = {}
    for part, look in PARTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            surface[part] = {place: " ".join(names) for place, names in look(Path(scratch)).items()}
    print(json.dumps(surface, indent=2))
