"""Any other program: keepwarm stands in for each base URL that the user has set or named.

It cannot know where such a program sends a key by itself, and a variable that it made up would
overrule both the program's `.env` file and a default in its code.
"""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from keepwarm.agents.base import (
    Agent,
    Invocation,
    Link,
    check_for_a_system_proxy,
    loopback_exemption,
)
from keepwarm.agents.clouds import CLOUDS
from keepwarm.agents.configuration import read_dotenv
from keepwarm.agents.problem import Problem
from keepwarm.agents.routes import is_routable, route_to
from keepwarm.control.network import NETWORK_VARIABLES, Network
from keepwarm.control.spec import Route
from keepwarm.system.programs import exporting

SDKS = {
    "openai": ("OPENAI", "https://api.openai.com/v1"),
    "anthropic": ("ANTHROPIC", "https://api.anthropic.com"),
    "kimi": ("MOONSHOT", "https://api.moonshot.ai/v1"),
    "kimi-cn": ("MOONSHOT", "https://api.moonshot.cn/v1"),
    "kimi-coding": ("KIMI", "https://api.kimi.com/coding/v1"),
    "kimi-coding-global": ("KIMI", "https://api.kimi.ai/coding/v1"),
    "deepseek": ("DEEPSEEK", "https://api.deepseek.com"),
    "minimax": ("MINIMAX", "https://api.minimax.io/v1"),
    "openrouter": ("OPENROUTER", "https://openrouter.ai/api/v1"),
    "qwen": ("DASHSCOPE", "https://dashscope-intl.aliyuncs.com/compatible-mode/v1"),
    "qwen-cn": ("DASHSCOPE", "https://dashscope.aliyuncs.com/compatible-mode/v1"),
    "zai": ("ZAI", "https://api.z.ai/api/paas/v4"),
}
"""For each built-in route, how its variables begin, and the URL that its name alone stands for."""
AZURE = "AZURE_OPENAI_ENDPOINT"
_CLOUDS = {cloud.name: cloud for cloud in CLOUDS}


class AnyProgram(Agent):
    name = ""
    routed_by = "the usual variables"
    why_no_requests = (
        "The program may not read the variable that was set for it, such as OPENAI_BASE_URL. "
        "If so, start `keepwarm serve`, and paste a URL that it prints into the program's settings."
    )

    def routes(self, typed: Invocation, chosen: Sequence[Route]) -> list[Route]:
        named = {route.name: route.url for route in chosen}
        _check_names(typed, named)
        routes = [*_sdk_routes(typed, named), *_cloud_routes(typed, named)]
        if not routes:
            raise _asking("no base URL is set or named, and keepwarm guesses none", typed, named)
        # Where its variable is missing, OpenAI's SDK calls OpenAI, whoever's key it was given.
        known = {**_dotenv(typed)[1], **typed.environment}
        has_kimi = any(map(known.get, ("MOONSHOT_API_KEY", "KIMI_API_KEY", "MOONSHOT_API_BASE")))
        given = {variable for route in routes for variable in route.variables}
        if (has_kimi or "moonshot" in known.get("OPENAI_API_BASE", "")) and given.isdisjoint(
            ("OPENAI_BASE_URL", "MOONSHOT_BASE_URL", "KIMI_BASE_URL")
        ):
            raise _asking("with no base URL for it, your Kimi key could go to OpenAI", typed, named)
        return routes

    def network(self, typed: Invocation) -> Network:
        path, in_file = _dotenv(typed)
        for name in NETWORK_VARIABLES:
            if in_file.get(name) not in (None, "", typed.environment.get(name)):
                raise Problem(
                    f"{path} sets {name}, and keepwarm cannot tell whether the program loads that",
                    f"export {name} with the same value, so that both take the same way out",
                )
        check_for_a_system_proxy()
        return super().network(typed)

    def behind(self, typed: Invocation, link: Link) -> Invocation:
        moved = {"KEEPWARM_URL": link.spec.url_on(link.port)}  # Add /NAME for any route.
        for route in link.spec.routes:
            moved |= dict.fromkeys(route.variables, link.url(route.name))
            if route.name in _CLOUDS:
                moved |= _CLOUDS[route.name].moved_to(link.url(route.name), typed.environment)
        return typed.routed(moved | loopback_exemption(typed.environment))


def variables_of(name: str) -> tuple[str, ...]:
    """Those that hold a route's base URL. Different libraries read different ones."""
    if name in SDKS:
        return f"{SDKS[name][0]}_BASE_URL", f"{SDKS[name][0]}_API_BASE"
    if name in _CLOUDS:
        return (_CLOUDS[name].base_url,)
    return (AZURE,) if name == "azure" else ()


def _sdk_routes(typed: Invocation, named: Mapping[str, str]) -> Iterator[Route]:
    """A variable that is set leads to its own value, and one that is not only to a named route."""
    shell, taken = typed.environment, set[str]()
    for name in sorted([*SDKS, "azure"], key=lambda name: name not in named):
        variables = [variable for variable in variables_of(name) if variable not in taken]
        taken.update(variables)
        own, provider = _first_of(variables, shell), "azure" if name == "azure" else ""
        same = [v for v in variables if shell.get(v) == own or (name in named and not shell.get(v))]
        if own or name in named:
            url = named.get(name) or own or _usual_url(typed, name, named)
            route = route_to(url, otherwise_named=name, provider=provider)
            yield replace(route, name=name, variables=tuple(same))
        for twin in variables:
            if shell.get(twin) and twin not in same:
                route = route_to(shell[twin], otherwise_named=name)
                yield replace(route, name=f"{name}-2", variables=(twin,))


def _cloud_routes(typed: Invocation, named: Mapping[str, str]) -> Iterator[Route]:
    for name, cloud in _CLOUDS.items():
        own = typed.environment.get(cloud.base_url)
        if own or name in named:
            url = named.get(name) or own or _usual_url(typed, name, named)
            given = replace(route_to(url, otherwise_named=name), name=name) if url else None
            yield cloud.route(typed.environment, given)


def _usual_url(typed: Invocation, name: str, named: Mapping[str, str]) -> str:
    """It is empty for a cloud, whose URL follows from a region."""
    path, in_file = _dotenv(typed)
    usual = SDKS[name][1] if name in SDKS else ""
    if _first_of(variables_of(name), in_file).rstrip("/") not in ("", usual):
        raise _asking(f"{path} has another base URL for {name}", typed, named)
    return usual


def _check_names(typed: Invocation, named: Mapping[str, str]) -> None:
    """A lone `--route kimi=URL` looks as if it moved OpenAI's SDK, so a program may count on it."""
    for name, url in named.items():
        variables = variables_of(name)
        if not (url or variables):
            raise Problem(f"{name} is no built-in route", f"give NAME=URL, or {', '.join(SDKS)}")
        if len(named) > 1 or not url or name in ("openai", "anthropic", "azure", *_CLOUDS):
            continue
        sdk = "anthropic" if "anthropic" in url else "openai"
        remedy = (
            f"if the program reads that, for this host alone, run:\n  {_command(typed, {sdk: url})}"
        )
        if variables:
            own = f"{exporting(variables[0], shlex.quote(url))}; {_command(typed, {})}"
            remedy += f"\nIf it reads {variables[0]}, run:\n  {own}"
        raise Problem(f"--route {name}=URL does not set {variables_of(sdk)[0]}", remedy)


def _asking(cause: str, typed: Invocation, named: Mapping[str, str]) -> Problem:
    """With the command that the user's keys and `.env` file suggest."""
    shell, in_file, likely = typed.environment, _dotenv(typed)[1], dict(named)
    known, taken = {**in_file, **shell}, {variables_of(name) for name in named}
    for name in (*SDKS, "azure", *_CLOUDS):
        if name not in named and variables_of(name) in taken:
            continue
        taken.add(variables := variables_of(name))
        has_key = name in SDKS and known.get(f"{SDKS[name][0]}_API_KEY")
        if (url := _first_of(variables, in_file)) and not _first_of(variables, shell):
            likely[name] = named.get(name) or (url if is_routable(url) else "URL")
        elif (
            has_key
            or _first_of(variables, shell)
            or (name in _CLOUDS and _CLOUDS[name].is_mentioned(shell))
        ):
            likely.setdefault(name, "")
    remedy = "name each provider that the program calls, as NAME=URL if it uses another URL:"
    return Problem(cause, f"{remedy}\n  {_command(typed, likely or {'openai': ''})}")


def _command(typed: Invocation, routes: Mapping[str, str]) -> str:
    words = ["keepwarm", "run", *typed.options]
    for name, url in routes.items():
        words += ["--route", f"{name}={url}" if url else name]
    return shlex.join([*words, "--", *typed.command])


def _dotenv(typed: Invocation) -> tuple[Path, dict[str, str]]:
    """The `.env` that the program is likely to load: the nearest to its script, or else to here."""
    for start in (*filter(os.path.isfile, typed.command[1:2]), ".env"):
        for folder in Path(start).absolute().parents:
            if variables := read_dotenv(folder / ".env"):
                return folder / ".env", variables
    return Path(), {}


def _first_of(names: Sequence[str], variables: Mapping[str, str]) -> str:
    return next(filter(None, map(variables.get, names)), "")


AGENT = AnyProgram()
