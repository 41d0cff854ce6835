"""A user's home and shell, for asking how an agent would be started."""

import json
from dataclasses import dataclass
from pathlib import Path

from keepwarm.agents.base import Invocation, Link, agent_for
from keepwarm.control.spec import ProxySpec, parse_routes
from keepwarm.launcher.launch import routes_for
from tests.support.systems import BASICS, HOME, add_program

PROXY = "http://127.0.0.1:9/secret"


@dataclass
class User:
    home: Path
    env: dict[str, str]

    @classmethod
    def create(cls, folder, monkeypatch):
        home = folder / "user"
        (home / "project").mkdir(parents=True)
        monkeypatch.chdir(home / "project")
        return cls(home, {**BASICS, HOME: str(home), "PATH": str(home / "bin")})

    def write(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return path

    def install(self, program, script=""):
        """A stand-in in Python, for the questions that keepwarm asks of a program."""
        return add_program(self.home / "bin" / program, script)

    def is_left_alone(self, *command):
        return not agent_for(command[0]).talks_to_a_model(Invocation(command, self.env))

    def routes(self, *command, chosen=()):
        typed = Invocation(command, self.env)
        return routes_for(agent_for(command[0]), typed, parse_routes(chosen))

    def upstreams(self, *command, chosen=()):
        return {route.name: route.url for route in self.routes(*command, chosen=chosen)}

    def started(self, *command, chosen=()):
        spec = ProxySpec(self.routes(*command, chosen=chosen), secret="secret", control_token="t")
        link = Link(spec, 9, self.home / "scratch")
        return agent_for(command[0]).behind(Invocation(command, self.env), link)
