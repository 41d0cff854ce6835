"""The names that programs rely on: commands, flags, JSON fields and the Python API.

`surface.json` is what this file prints under the released version's Python.
"""

import inspect
import json
import os
import signal
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import click
from click.testing import CliRunner

import keepwarm
from keepwarm.cli import main

HERE = Path(__file__).parent
REQUEST = json.dumps({"model": "kimi-k3", "messages": [{"role": "user", "content": "word" * 4000}]})
TRACE = (
    "source,user,session,t_start_s,duration_s,prompt_tokens,reusable_tokens,output_tokens,"
    "ended_with,kind\ns,u,a,0,5,9000,0,10,end_turn,main\ns,u,a,600,5,9100,9000,10,end_turn,main\n"
)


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
    }


def json_fields(folder):
    """The fields that each command really prints. It keeps all its files in `folder`."""
    (folder / "trace.csv").write_text(TRACE)
    environment = {
        "HOME": str(folder),
        "KEEPWARM_HOME": str(folder / "keepwarm"),
        "CLAUDE_CONFIG_DIR": str(HERE.parent / "agents/logs/claude"),
        **dict.fromkeys(("CODEX_HOME", "KIMI_CODE_HOME", "PI_CODING_AGENT_DIR"), str(folder)),
        "PATH": os.defpath,
    }
    found = {}

    def run(name, *words, stdin=None):
        words = [*name.split(), *map(str, words), "--json"]
        printed = CliRunner(env=environment).invoke(main, words, stdin, catch_exceptions=False)
        found[name] = list(answer := json.loads(printed.stdout))
        return answer

    @contextmanager
    def serving(name, *words):
        command = [sys.executable, "-m", "keepwarm", name, *words, "--port", "0", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
            try:
                found[name] = list(answer := json.loads(process.stdout.readline()))
                yield answer
            finally:
                process.send_signal(signal.SIGTERM)

    for name in ("off", "on", "set", "install pi", "uninstall pi", "doctor", "whatif"):
        run(name)
    run("cost", "--model", "kimi-k3", stdin='{"prompt_tokens": 9, "completion_tokens": 1}')
    run("check", "-", stdin=REQUEST)
    run("replay", folder / "trace.csv", "--model", "kimi-k3", "--true-lifetime", "5m")
    for name in ("lab control", "lab lifetime", "lab renewal", "lab control --dry-run"):
        run(name, "--simulate")
    run("lab verify", HERE / "control.zip")
    with (
        serving("simulate") as provider,
        serving("serve", "--route", f"up={provider['url']}") as proxy,
        serving("dashboard"),
    ):
        urllib.request.urlopen(f"{proxy['url']}/up/v1/chat/completions", REQUEST.encode()).read()
        while not any(session["conversations"] for session in run("status")["sessions"]):
            pass
        [session] = run("status")["sessions"]
        found["status: session"] = list(session)
        found["status: conversation"] = list(session["conversations"][0])
        for name in ("now", "resume", "reset"):
            found[f"{name}: session"] = list(run(name)["sessions"][0])
    run("report")
    run("prune")
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        parts = {"flags": flags(), "python": python_names(), "json": json_fields(Path(scratch))}
    joined = {part: {key: " ".join(n) for key, n in names.items()} for part, names in parts.items()}
    print(json.dumps(joined, indent=2))
