"""The known culprits, which are data in `culprits.toml`."""

import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import msgspec


class Culprit(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    label: str
    """A noun, for a table or a status line."""
    happened: str
    """A clause. `{name}` stands for the file or server, or else for `unnamed`."""
    remedy: str
    unnamed: str = ""
    avoidable: bool = True
    remedies: dict[str, str] = {}
    """By agent, where its users can do something else."""


class Sign(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How a culprit shows in a request. A pattern's group `name`, if any, names it."""

    culprit: str
    agents: tuple[str, ...] = ()
    """Empty for all."""
    setting: str = ""
    tool: str = ""
    line: str = ""
    """It matches a line that changed."""
    after: str = ""
    """It matches the heading of the passage that changed, which lasts up to `until`."""
    until: str = ""
    announced: str = ""
    """It matches a line that is new in the newest messages."""
    has_side_effects: bool = False
    """It also accounts for the changes that show no sign of their own."""


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    culprits: dict[str, Culprit]
    signs: tuple[Sign, ...]
    causes: dict[str, str]


@cache
def _table() -> _Table:
    text = Path(__file__).with_suffix(".toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text), _Table)


def culprit_of(kind: str, agent: str = "") -> Culprit:
    """Returns a culprit with this agent's remedy, even of a kind that a newer keepwarm stored."""
    found = _table().culprits.get(kind) or Culprit(kind.replace("_", " "), "", "")
    return msgspec.structs.replace(found, remedy=found.remedies.get(agent, found.remedy))


def kind_for(cause: str) -> str:
    """Returns the general culprit of a cause, or nothing if no token was lost."""
    return _table().causes.get(cause, "")


def signs_in(agent: str) -> Iterator[Sign]:
    return (sign for sign in _table().signs if not sign.agents or agent in sign.agents)
