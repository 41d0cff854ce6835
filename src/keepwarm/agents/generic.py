"""Any other program: the base URL variables that SDKs and agents commonly read."""

from collections.abc import Sequence

from msgspec.structs import replace

from keepwarm.agents.base import Agent, Invocation, Link
from keepwarm.agents.clouds import CLOUDS, Cloud
from keepwarm.agents.routes import route_to
from keepwarm.control.spec import Route

# Each route's URL if the user has set none, and the variables that name it for various programs.
USUAL = {
    "openai": ("https://api.openai.com/v1", ("OPENAI_BASE_URL", "OPENAI_API_BASE")),
    "anthropic": ("https://api.anthropic.com", ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE")),
    "kimi": ("https://api.moonshot.ai/v1", ("MOONSHOT_BASE_URL", "MOONSHOT_API_BASE")),
}
AZURE = "AZURE_OPENAI_ENDPOINT"


class AnyProgram(Agent):
    name = ""
    routed_by = "the usual variables"
    why_no_requests = (
        "The program may not read OPENAI_BASE_URL or ANTHROPIC_BASE_URL. "
        "If so, start `keepwarm serve`, and paste a URL that it prints into the program's settings."
    )

    def routes(self, typed: Invocation, chosen: Sequence[Route]) -> list[Route]:
        named = {route.name: route for route in chosen}
        clouds = [cloud.route(typed.environment, named.get(cloud.name)) for cloud in _clouds(typed)]
        if azure := typed.environment.get(AZURE):
            clouds.append(
                replace(route_to(azure, otherwise_named="azure", provider="azure"), name="azure")
            )
        if len(chosen) == 1 and named.keys().isdisjoint(("openai", "anthropic")) and not clouds:
            return list(chosen)  # Other providers are reached through these two SDKs.
        usual = (route_to(_own_url(typed, name), otherwise_named=name) for name in USUAL)
        return [*(replace(r, name=name) for r, name in zip(usual, USUAL, strict=True)), *clouds]

    def behind(self, typed: Invocation, link: Link) -> Invocation:
        served = {route.name: route for route in link.spec.routes}
        moved = {"KEEPWARM_URL": link.spec.url_on(link.port)}  # Add /NAME for any route.
        for name, (_, variables) in USUAL.items():
            route = served.get(name, link.spec.routes[0])
            if name == "anthropic" and name not in served and route.url.endswith("/v1"):
                continue  # Anthropic's SDK would add a second /v1.
            for variable in variables:
                # One that disagrees with its twin is meant for some other program.
                if typed.environment.get(variable) in (None, "", _own_url(typed, name)):
                    moved[variable] = link.url(route.name)
        for cloud in _clouds(typed):
            moved |= cloud.moved_to(link.url(cloud.name), typed.environment)
        if typed.environment.get(AZURE):
            moved[AZURE] = link.url("azure")
        return typed.routed(moved)


def _clouds(typed: Invocation) -> list[Cloud]:
    return [cloud for cloud in CLOUDS if cloud.is_mentioned(typed.environment)]


def _own_url(typed: Invocation, name: str) -> str:
    default, variables = USUAL[name]
    return next(filter(None, map(typed.environment.get, variables)), default)


AGENT = AnyProgram()
