"""A user's home with a stand-in for Codex, for trying the wrappers in real shells."""

import json
import subprocess
import sys

from tests.support.systems import KEEPWARM

STAND_IN = f"""#!{sys.executable} -IS
import json, os, sys
if sys.argv[1:] in (["login", "status"], ["--version"]):
    sys.exit(print("Logged in using an API key"))
given = sys.argv[1:]
arguments = [word for before, word in zip(["", *given], given) if "-c" not in (before, word)]
start = {{
    "program": sys.argv[0],
    "arguments": arguments,
    "input": sys.stdin.read(),
    "routed": "127.0.0.1" in " ".join(given),
}}
with open(os.environ["HOME"] + "/../starts", "a") as log:
    print(json.dumps(start), file=log)
print("the agent's output")
sys.exit(7)
"""


class ShellUser:
    def __init__(self, folder):
        self.home, self.programs = folder / "it's a $home", folder / "programs"
        self.home.mkdir()
        self.env = {"HOME": str(self.home), "PATH": f"{self.programs}:/usr/bin:/bin"}
        self.env |= {"LANG": "C.UTF-8", "SHELL": "/bin/bash", "TERM": "dumb"}
        self.add_program(self.programs / "codex", STAND_IN)

    def add_program(self, path, script):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(script)
        path.chmod(0o755)

    def run(self, *command, typed=""):
        return subprocess.run(
            [str(word) for word in command],
            cwd=self.home,
            env=self.env,
            input=typed,
            capture_output=True,
            text=True,
            start_new_session=True,  # An interactive shell would take the terminal of the tests.
        )

    def keepwarm(self, *arguments):
        done = self.run(KEEPWARM, *arguments, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def starts(self):
        """Each start of the stand-in since this was last asked."""
        log = self.home.with_name("starts")
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return [json.loads(line) for line in lines]

    def files(self):
        return {
            path: (path.lstat().st_mode, path.is_file() and path.read_bytes())
            for path in self.home.rglob("*")
        }
