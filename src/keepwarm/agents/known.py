"""Finds the agents: each is a module or folder here that has an `AGENT`."""

import importlib
import pkgutil
from pathlib import Path

from keepwarm.agents.base import Agent


def known_agents() -> dict[str, Agent]:
    names = (module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]))
    return {name: agent for name in names if name != "generic" and (agent := _agent_in(name))}


def agent_for(program: str) -> Agent:
    name = Path(program).name
    is_module = any(m.name == name for m in pkgutil.iter_modules([str(Path(__file__).parent)]))
    agent = (_agent_in(name) if is_module else None) or _agent_in("generic")
    assert agent is not None
    return agent


def _agent_in(module: str) -> Agent | None:
    agent: Agent | None = getattr(importlib.import_module(f"{__package__}.{module}"), "AGENT", None)
    return agent
