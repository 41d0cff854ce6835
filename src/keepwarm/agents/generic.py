"""Any other program: keepwarm stands in for each base URL that the user has set or named.

It cannot know where such a program sends a key by itself, and a variable that it made up would
overrule both the program's `.env` file and a default in its code.
"""

import re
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
from keepwarm.agents.routes import is_routable, named_apart, route_to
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
_CLOUDS = {cloud.name: cloud for cloud in CLOUDS}
_NAMES = (*SDKS, "azure", *_CLOUDS)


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
        routes = named_apart(_routes(typed, named))
        if not routes:
            raise _asking("no base URL is set or named, and keepwarm guesses none", typed, named)
        # Where its variable is missing, OpenAI's SDK calls OpenAI, whoever's key it was given.
        known = _known(typed)
        has_kimi = any(map(known.get, ("MOONSHOT_API_KEY", "KIMI_API_KEY", "MOONSHOT_API_BASE")))
        given = {variable for route in routes for variable in route.variables}
        if (has_kimi or "moonshot" in known.get("OPENAI_API_BASE", "")) and given.isdisjoint(
            ("OPENAI_BASE_URL", "MOONSHOT_BASE_URL", "KIMI_BASE_URL")
        ):
            raise _asking("with no base URL for it, your Kimi key could go to OpenAI", typed, named)
        return routes

    def network(self, typed: Invocation) -> Network:
        for path, name, value in _in_dotenv_files(typed):
            if name in NETWORK_VARIABLES and typed.environment.get(name) not in (value, ""):
                raise Problem(
                    f"{path} sets {name}, and keepwarm cannot tell whether the program loads that",
                    f"if it does, export {name} with the same value, and if not, as empty",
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
    return ("AZURE_OPENAI_ENDPOINT",) if name == "azure" else ()


def _routes(typed: Invocation, named: Mapping[str, str]) -> Iterator[Route]:
    """A variable that is set leads to its own value, and one that is not only to a named route."""
    shell, known = typed.environment, _known(typed)
    for name in _names_in_use(named):
        variables = variables_of(name)
        urls = {variable: shell[variable] for variable in variables if shell.get(variable)}
        if named.get(name) or (name in named and variables[0] not in urls):
            url = named[name] or _usual_url(typed, name, named)
            alike = (None, "", url, known.get(variables[0]))
            urls |= {variable: url for variable in variables if known.get(variable) in alike}
        for url in dict.fromkeys(filter(None, map(urls.get, variables))):
            route = route_to(url, otherwise_named=name, provider="azure" if name == "azure" else "")
            route = replace(route, name=name, variables=tuple(v for v in urls if urls[v] == url))
            yield _CLOUDS[name].route(shell, route) if name in _CLOUDS else route


def _names_in_use(named: Mapping[str, str]) -> list[str]:
    """Of the routes that share their variables, it is the one that is named, or else the first."""
    owners: dict[tuple[str, ...], str] = {}
    for name in filter(variables_of, (*named, *_NAMES)):
        owners.setdefault(variables_of(name), name)
    return list(owners.values())


def _usual_url(typed: Invocation, name: str, named: Mapping[str, str]) -> str:
    """Returns what a name alone stands for, unless the program may have been given another URL."""
    usual = SDKS[name][1] if name in SDKS else ""
    exported = (("your shell", *variable) for variable in typed.environment.items())
    for place, variable, url in (*exported, *_in_dotenv_files(typed)):
        if variable in variables_of(name) and url.rstrip("/") not in ("", usual):
            raise _asking(f"{place} has another base URL for {name}, in {variable}", typed, named)
    return _CLOUDS[name].route(typed.environment).url if name in _CLOUDS else usual


def _check_names(typed: Invocation, named: Mapping[str, str]) -> None:
    for name, url in named.items():
        variables = variables_of(name)
        if not (url or name in (*SDKS, *_CLOUDS) or typed.environment.keys() & variables):
            raise Problem(f"{name} is no built-in route", f"give NAME=URL, or {', '.join(SDKS)}")
        if _is_misleading(named):
            sdk = "anthropic" if "anthropic" in url else "openai"
            remedy = "if the program reads that, for this host alone, run:"
            remedy += f"\n  {_command(typed, {sdk: url})}"
            if variables:
                remedy += f"\nIf it reads {variables[0]}, run:\n  {_command(typed, named)}"
            raise Problem(f"--route {name}=URL does not set {variables_of(sdk)[0]}", remedy)


def _is_misleading(named: Mapping[str, str]) -> bool:
    """A lone `--route kimi=URL` looks as if it moved OpenAI's SDK, so a program may count on it."""
    is_plain = named.keys() & {"openai", "anthropic", "azure", *_CLOUDS}
    return len(named) == 1 and all(named.values()) and not is_plain


def _asking(cause: str, typed: Invocation, named: Mapping[str, str]) -> Problem:
    """Returns a refusal with the command that the user's keys and `.env` files suggest."""
    shell, known, likely = typed.environment, _known(typed), dict(named)
    for name in _names_in_use(named):
        variables = variables_of(name)
        url = next(filter(None, map(known.get, variables)), "")
        has_key = name in SDKS and known.get(f"{SDKS[name][0]}_API_KEY")
        if url and not shell.get(variables[0]):
            likely[name] = named.get(name) or (url if is_routable(url) else "URL")
        elif url or has_key or (name in _CLOUDS and _CLOUDS[name].is_mentioned(shell)):
            likely.setdefault(name, "")
    remedy = "name each provider that the program calls, as NAME=URL if it uses another URL:"
    return Problem(cause, f"{remedy}\n  {_command(typed, likely or {'openai': ''})}")


def _command(typed: Invocation, routes: Mapping[str, str]) -> str:
    words = ["keepwarm", "run", *typed.options]
    for name, url in routes.items():
        if _is_misleading(routes):
            return f"{exporting(variables_of(name)[0], shlex.quote(url))}; {_command(typed, {})}"
        words += ["--route", f"{name}={url}" if url else name]
    return shlex.join([*words, "--", *typed.command])


def _in_dotenv_files(typed: Invocation) -> Iterator[tuple[Path, str, str]]:
    """Yields the file, name and value of each variable that the program may load, nearest first.

    Libraries look in or above the working folder or that of the script, which may be a module.
    """
    words = [word.rpartition("=")[2] for word in typed.command[1:]]
    modules = (word.replace(".", "/") for word in words if re.fullmatch(r"\w+(\.[\w:]+)+", word))
    starts = [Path(word).absolute() for word in (*words, *modules, "")]
    folders = dict.fromkeys(folder for start in starts for folder in (start, *start.parents))
    paths = [start for start in starts if ".env" in start.name]
    for folder in sorted(folders, key=lambda folder: -len(folder.parts)):
        paths += [folder / ".env.local", folder / ".env"]
    for path in paths:
        yield from ((path, name, value) for name, value in read_dotenv(path).items() if value)


def _known(typed: Invocation) -> dict[str, str]:
    """Returns the variables that the program has once it has loaded those files."""
    in_files = {name: value for _, name, value in reversed(list(_in_dotenv_files(typed)))}
    return {**in_files, **typed.environment}


AGENT = AnyProgram()
