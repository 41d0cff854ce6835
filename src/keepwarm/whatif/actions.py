"""What the user could change, ranked by the dollars that it would have saved."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from keepwarm.money import DOLLAR, Money, format_usd
from keepwarm.text import counted
from keepwarm.whatif.study import WORTH_A_CHANGE, Study, TierUser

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
    saving: Money
    choice: Literal["off", "probes", "1h_tier"] = "probes"
    """What it comes to for keepwarm itself."""


def long_tier_command(user: TierUser) -> str | None:
    return _TIER_SWITCHES[user][0] if user in _TIER_SWITCHES else None


def actions(study: Study) -> list[Action]:
    found = [*_long_tier(study), *_probes(study), *_short_tier(study), *_prefixes(study)]
    worthwhile = [action for action in found if action.saving >= _least(study)]
    return sorted(worthwhile, key=lambda action: -action.saving)[:MOST_ACTIONS]


def recommendation(study: Study) -> Action:
    """The best way to deal with expiry. Probes and the tiers are alternatives to one another."""
    leave_off = Action("probes", f"Leave it off. {_why_not(study)}", _off(study), 0, "off")
    return next((action for action in actions(study) if action.kind != "prefix"), leave_off)


def _least(study: Study) -> Money:
    return max(_WORTH_THE_BOTHER, round(WORTH_A_CHANGE * study.bill))


def _off(study: Study) -> list[str]:
    return ["keepwarm off"] if study.settings.enabled else []


def _probes(study: Study) -> Iterator[Action]:
    if not study.outcomes or (study.net_range and study.net_range[0] < 0):
        return
    (mode, lifted), net = study.best, study.outcomes[study.best].net
    without = f", without {' or '.join(lifted)}" if lifted else ""
    text = f"Probe in {mode} mode{without}. That would have netted {_of_bill(net, study)}."
    if lifted and study.settings.dailycap:
        text += f" dailycap still limits probes to {format_usd(study.settings.dailycap)} a day."
    assignments = ["enabled=true", f"mode={mode}", *(f"{limit}=0" for limit in lifted)]
    yield Action("probes", text, [f"keepwarm set {' '.join(assignments)}"], net)


def _long_tier(study: Study) -> Iterator[Action]:
    nets = study.long_tier_nets.items()
    gains = {
        _TIER_SWITCHES[user][0]: net for user, net in nets if user in _TIER_SWITCHES and net > 0
    }
    gain = sum(gains.values())
    text = f"Use the 1-hour tier and no probes. That would have netted {_of_bill(gain, study)}."
    yield Action("tier", text, [*gains, *_off(study)], gain, "1h_tier")


def _short_tier(study: Study) -> Iterator[Action]:
    moves = {u: move for u, move in study.short_tier_moves.items() if u in _TIER_SWITCHES}
    gains = {user: move for user, move in moves.items() if move.saving > 0}
    gain, probes = sum(m.saving for m in gains.values()), any(m.probes for m in gains.values())
    commands = [_TIER_SWITCHES[user][1] for user in gains]
    commands += ["keepwarm set enabled=true mode=auto"] * probes
    text = f"Use the 5-minute tier{', with probes' * probes}."
    text += f" That would have netted {_of_bill(gain, study)}."
    yield Action("tier", text, commands, gain, "probes" if probes else "off")


def _prefixes(study: Study) -> Iterator[Action]:
    times: Counter[tuple[str, str]] = Counter()
    costs: Counter[tuple[str, str]] = Counter()
    for cache in study.caches:
        for stretch in cache.history.stretches:
            for request in stretch.requests:
                cause = str(request.call.change)
                if cause in _PREFIX_REMEDIES and (cost := cache.change_cost(request)):
                    times[stretch.agent, cause] += 1
                    costs[stretch.agent, cause] += cost
    for (agent, cause), cost in costs.items():
        if times[agent, cause] >= _RECURRING:
            changes = counted(times[agent, cause], "such change")
            text = (
                f"{_PREFIX_REMEDIES[cause]}. In {agent}, {changes}"
                f" cost {format_usd(cost)}. Behind keepwarm, its status line names each one."
            )
            yield Action("prefix", text, [f"keepwarm run -- {agent}"], cost)


def _why_not(study: Study) -> str:
    if not study.outcomes:
        return "keepwarm would probe none of these calls."
    net = study.outcomes[study.best].net
    if net >= _least(study):
        return (
            "Probes might have paid or lost, as the lifetime is in doubt."
            " On an API key, `keepwarm lab lifetime` measures it."
        )
    probed = [cache for cache in study.caches if not cache.obstacle]
    if any(cache.lifetime.outlives_stated for cache in probed):
        return (
            "Late returns hit, so entries outlive their stated lifetime."
            " If another keepalive caused those hits, keep it or replace it with keepwarm."
        )
    if not any(cache.expired for cache in probed):
        return "Expiry has cost nothing that probes could have saved."
    if net <= 0:
        return "Probes would not have paid for themselves."
    return f"Probes would have netted only {_of_bill(net, study)}."


def _of_bill(net: Money, study: Study) -> str:
    share = f", {net / study.bill:.1%} of the input bill" if study.bill else ""
    return format_usd(net) + share
