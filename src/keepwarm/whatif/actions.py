"""What the user could change, ranked by the least that it would have saved.

Each command pays by itself, so nobody is left worse off when another of them cannot work.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from keepwarm.durations import format_duration
from keepwarm.limits import typed_cap
from keepwarm.money import DOLLAR, Money, format_usd
from keepwarm.text import counted
from keepwarm.whatif.study import WORTH_A_CHANGE, Range, SetUp, Study, TierUser

MOST_ACTIONS = 3
_WORTH_THE_BOTHER = DOLLAR // 2
_RECURRING = 3
# Each has the command for the 1-hour tier and that for 5 minutes. No other agent can choose.
_TIER_SWITCHES = {
    TierUser("claude", "anthropic", False): (
        "export CLAUDE_CODE_PROMPT_CACHE_TTL=1h",
        "export CLAUDE_CODE_PROMPT_CACHE_TTL=5m",
    ),
    TierUser("claude", "anthropic", True): (
        "export CLAUDE_CODE_SUBAGENT_PROMPT_CACHE_TTL=1h",
        "export CLAUDE_CODE_SUBAGENT_PROMPT_CACHE_TTL=5m",
    ),
    TierUser("pi", "anthropic", False): (
        "export PI_CACHE_RETENTION=long",
        "export PI_CACHE_RETENTION=short",
    ),
}
_PREFIX_REMEDIES = {
    "model": "Choose the model before a session's first prompt",
    "effort": "Choose the effort before a session's first prompt",
    "agent": "Keep one agent or mode within a session",
    "tools": "Keep the tools and MCP servers the same within a session",
    "system": "Keep the system prompt the same within a session",
    "history": "Find what rewrites earlier messages",
}


class Action(NamedTuple):
    kind: Literal["probes", "tier", "prefix"]
    text: str
    commands: list[str]
    saving: Range
    choice: Literal["off", "probes", "1h_tier"] = "probes"
    """What it comes to for keepwarm itself."""
    needs_api_key: bool = False


def long_tier_command(user: TierUser) -> str | None:
    return _TIER_SWITCHES[user][0] if user in _TIER_SWITCHES else None


def actions(study: Study) -> list[Action]:
    found = [*_long_tier(study), *_probes(study), *_short_tier(study), *_prefixes(study)]
    worthwhile = [action for action in found if action.saving.low >= _least(study)]
    return sorted(worthwhile, key=lambda action: -action.saving.low)[:MOST_ACTIONS]


def recommendation(study: Study) -> Action:
    """The best way to deal with expiry. Probes and the tiers are alternatives to one another."""
    if best := next((action for action in actions(study) if action.kind != "prefix"), None):
        return best
    text, commands = "Change nothing." if study.settings.enabled else "Leave it off.", []
    in_force = study.as_set(study.settings.mode)
    if study.settings.enabled and study.probed and study.net(in_force).high <= 0:
        text, commands = "Turn it off.", ["keepwarm off"]
    return Action("probes", f"{text} {_why_not(study)}", commands, Range(0, 0), "off")


def raised_limits(set_up: SetUp, study: Study) -> list[str]:
    """As `keepwarm set` takes them."""
    own = study.as_set()
    cap, maxidle = (
        f"cap={typed_cap(set_up.cap or 0)}",
        f"maxidle={format_duration(set_up.maxidle_s or 0)}",
    )
    return ([cap] if set_up.cap != own.cap else []) + (
        [maxidle] if set_up.maxidle_s != own.maxidle_s else []
    )


def _least(study: Study) -> Money:
    return max(_WORTH_THE_BOTHER, round(WORTH_A_CHANGE * study.bill))


def _probes(study: Study) -> Iterator[Action]:
    if not study.probed or _loses_on_a_login(study):
        return
    raised, net = raised_limits(study.best, study), study.net(study.best)
    text = f"Probe in auto mode{(', with higher limits' if raised else '')}. {_netted(net, study)}"
    if any(cache.key.provider.subscription for cache in study.probed):
        text += " On Kimi Code's plan, probes may count against the quota."
    command = " ".join(["keepwarm set enabled=true mode=auto", *raised])
    needs_key = not all(cache.key.provider.subscription for cache in study.probed)
    yield Action("probes", text, [command], net, "probes", needs_key)


def _loses_on_a_login(study: Study) -> bool:
    """Whether the probes that are sure to be sent would lose without those that are not."""
    result = study.result(study.best)
    return result.net < result.doubtful_net


def _long_tier(study: Study) -> Iterator[Action]:
    commands, saving = _switches(study.long_tier_savings, 0)
    text = f"Use the 1-hour tier. {_netted(saving, study)}"
    yield Action("tier", text, commands, saving, "1h_tier", needs_api_key=True)


def _short_tier(study: Study) -> Iterator[Action]:
    commands, saving = _switches(study.short_tier_savings, 1)
    text = f"Use the 5-minute tier. {_netted(saving, study)}"
    yield Action("tier", text, commands, saving, "off", needs_api_key=True)


def _switches(savings: dict[TierUser, Money], to: int) -> tuple[list[str], Range]:
    gains = {user: gain for user, gain in savings.items() if user in _TIER_SWITCHES and gain > 0}
    total = sum(gains.values())
    return [_TIER_SWITCHES[user][to] for user in gains], Range(total, total)


def _prefixes(study: Study) -> Iterator[Action]:
    times: Counter[tuple[str, str]] = Counter()
    costs: Counter[tuple[str, str]] = Counter()
    for cache in study.caches:
        for conversation in cache.history.conversations:
            for request in conversation.requests:
                cause = str(request.call.change)
                if cause in _PREFIX_REMEDIES and (cost := cache.change_cost(request)):
                    times[conversation.agent, cause] += 1
                    costs[conversation.agent, cause] += cost
    for (agent, cause), cost in costs.items():
        if times[agent, cause] >= _RECURRING:
            changes = counted(times[agent, cause], "such change")
            text = (
                f"{_PREFIX_REMEDIES[cause]}. In {agent}, {changes}"
                f" cost {format_usd(cost)}. Behind keepwarm, each is named."
            )
            yield Action("prefix", text, [f"keepwarm run -- {agent}"], Range(cost, cost))


def _why_not(study: Study) -> str:
    if not (probed := study.probed):
        logins = (cache for cache in study.caches if cache.obstacle == "login")
        can_hold = any(cache.expired and "claude" in cache.history.agents for cache in logins)
        hold = " On a Claude login, a `keepwarm hold` can bridge a long break." if can_hold else ""
        return f"keepwarm would probe none of these calls by itself.{hold}"
    net = study.net(study.best)
    if net.low >= _least(study):
        return "Probes would pay only where a login may be in use, and logins are not probed."
    if net.high >= _least(study):
        doubt = "Probes would pay only if you close your sessions when you are done."
        if study.is_lifetime_in_doubt:
            doubt = "The lifetime is in doubt; on an API key, `keepwarm lab lifetime` measures it."
        return f"{doubt} They would have netted {_in_words(net, study)}."
    if any(cache.lifetime.outlives_stated for cache in probed):
        return (
            "Late returns hit, so entries outlive their stated lifetime."
            " If another keepalive caused those hits, keep it or replace it with keepwarm."
        )
    if not any(cache.expired for cache in probed):
        return "Expiry has cost nothing that probes could have saved."
    if net.high <= 0:
        return "Probes would not have paid for themselves."
    return f"Probes would have netted only {_in_words(net, study)}."


def _netted(net: Range, study: Study) -> str:
    return f"That would have netted {_in_words(net, study)}."


def _in_words(net: Range, study: Study) -> str:
    amounts = " to ".join(dict.fromkeys(map(format_usd, net)))
    if not (bill := sum(cache.bill for cache in study.caches)):
        return amounts
    shares = " to ".join(dict.fromkeys(f"{end / bill:z.1%}" for end in net))
    return f"{amounts}, or {shares} of the input bill"
