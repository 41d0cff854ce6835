"""What the user could change, ranked by the least that it would have saved.

Each command pays by itself, so nobody is left worse off when another of them cannot work. None is
already in force.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from keepwarm.durations import format_duration
from keepwarm.money import DOLLAR, Money, format_usd
from keepwarm.text import counted
from keepwarm.whatif.cache import LONG_TIER, OBSTACLES, LoggedCache
from keepwarm.whatif.holds import best_holds
from keepwarm.whatif.spending import in_tokens
from keepwarm.whatif.study import WORTH_A_CHANGE, SetUp, Study
from keepwarm.whatif.trial import TierUser, tier_savings

MOST_ACTIONS = 3
_WORTH_THE_BOTHER = DOLLAR // 2
_RECURRING = 3
_SUBAGENTS = TierUser("claude", "anthropic", True)
# Each has a variable, and its values for the 1-hour tier and for 5 minutes. No other can choose.
_TIER_SWITCHES = {
    TierUser("claude", "anthropic", False): ("CLAUDE_CODE_PROMPT_CACHE_TTL", "1h", "5m"),
    _SUBAGENTS: ("CLAUDE_CODE_SUBAGENT_PROMPT_CACHE_TTL", "1h", "5m"),
    TierUser("pi", "anthropic", False): ("PI_CACHE_RETENTION", "long", "short"),
}
_PREFIX_REMEDIES = {
    "model": "Choose the model before a session's first prompt",
    "effort": "Choose the effort before a session's first prompt",
    "agent": "Keep one agent or mode within a session",
    "tools": "Keep the tools and MCP servers the same within a session",
    "system": "Keep the system prompt the same within a session",
    "history": "Find what rewrites the history, with `keepwarm why`",
}


class Action(NamedTuple):
    kind: Literal["probes", "hold", "tier", "prefix"]
    text: str
    commands: list[str]
    saving: Money
    choice: Literal["off", "probes", "hold", "1h_tier"]
    """What it comes to for keepwarm itself."""
    caches: list[LoggedCache]
    """Those that it bears on."""

    @property
    def needs_api_key(self) -> bool:
        return self.kind != "prefix" and any(cache.paid_by != "plan" for cache in self.caches)


def tier_command(user: TierUser, tier: str = LONG_TIER) -> str | None:
    if user not in _TIER_SWITCHES:
        return None
    variable, long, short = _TIER_SWITCHES[user]
    return f"export {variable}={long if tier == LONG_TIER else short}"


def actions(study: Study) -> list[Action]:
    found = [*_tiers(study), *_probes(study), *_on_a_login(study), *_prefixes(study)]
    worthwhile = [
        one._replace(text=f"{one.text} That would have saved {_worth(one, study)}.")
        for one in found
        if one.saving >= _least(one.caches, study)
    ]
    return sorted(worthwhile, key=lambda action: -action.saving)


def recommendation(found: list[Action], study: Study) -> Action:
    """The best way to deal with expiry. Probes and the tiers are alternatives to one another."""
    if best := next((action for action in found if action.kind != "prefix"), None):
        return best
    text, commands = "Leave it off.", []
    if study.settings.enabled or not study.probed:
        text = "Change no setting."
    if study.net_in_force < 0 and study.most_net(SetUp(study.settings.mode)) < 0:
        text, commands = "Turn it off.", ["keepwarm off"]
    return Action("probes", " ".join([text, *_why_not(study)]), commands, 0, "off", [])


def _least(caches: list[LoggedCache], study: Study) -> Money:
    return max(_WORTH_THE_BOTHER, round(WORTH_A_CHANGE * study.bill_around(caches)))


def _worth(action: Action, study: Study) -> str:
    share = f"{action.saving / study.bill_around(action.caches):.1%} of your input"
    if all(cache.paid_by == "plan" for cache in action.caches):
        return f"{share} at API prices"
    return f"{format_usd(action.saving)}, or {share} bill"


def _probes(study: Study) -> Iterator[Action]:
    result, settings = study.result(study.best), study.settings
    changes = [] if settings.enabled else ["enabled=true"]
    changes += [] if settings.mode == "auto" else ["mode=auto"]
    changes += [f"{limit}=" for limit in study.best.lifted]
    # The probes that are sure to be sent must pay without those that a login would not get.
    if not changes or result.net < result.doubtful_net:
        return
    text = f"Probe in auto mode{', with fewer limits' if study.best.lifted else ''}."
    if result.plan_probe_tokens:
        text += (
            f" On Kimi Code's plan, probes would have read {in_tokens(result.plan_probe_tokens)}"
            f" to spare {in_tokens(result.plan_saved_tokens)}, and may count against the quota."
        )
    command = "keepwarm on" if changes == ["enabled=true"] else f"keepwarm set {' '.join(changes)}"
    saving = study.least_net(study.best) - study.net_in_force
    yield Action("probes", text, [command], saving, "probes", study.probed)


def _tiers(study: Study) -> Iterator[Action]:
    commands, saving = _switches(tier_savings(study.probed, LONG_TIER), LONG_TIER, study)
    yield Action("tier", "Use the 1-hour tier.", commands, saving, "1h_tier", study.probed)
    if not study.settings.enabled or study.settings.mode == "auto":  # Others may lose there.
        long = [cache for cache in study.probed if cache.key.tier == LONG_TIER]
        commands, saving = _switches(tier_savings(long, "5m"), "5m", study)
        yield Action("tier", "Use the 5-minute tier.", commands, saving, "off", long)


def _switches(savings: dict[TierUser, Money], tier: str, study: Study) -> tuple[list[str], Money]:
    """Returns the commands that are not yet in force and beat any probes that are, and their gain.

    Probes on the new tier are not counted on, since a login would get none.
    """
    exported = {f"export {name}={value}" for name, value in study.variables.items()}
    gains = {}
    for user, gain in savings.items():
        if study.settings.enabled:
            gain -= max(0, study.result(SetUp(study.settings.mode)).nets[user])
        command = tier_command(user, tier)
        if gain > 0 and command and command not in exported and study.latest_tier(user) != tier:
            gains[command] = gain
    return list(gains), sum(gains.values())


def _on_a_login(study: Study) -> Iterator[Action]:
    caches = study.holdable
    holds = best_holds(caches, study.settings)
    length = format_duration(holds.length_s)
    text = (
        f"Hold the cache before a break, in Claude Code with keepwarm installed."
        f" Over {counted(holds.breaks, 'break')} of up to {length}, probes would have read"
        f" {in_tokens(holds.probe_tokens)} to spare writing {in_tokens(holds.spared_tokens)}."
    )
    yield Action("hold", text, [f"/keepalive hold {length}"], holds.net, "hold", caches)

    gain = tier_savings(caches, LONG_TIER).get(_SUBAGENTS, 0)
    commands, saving = _switches({_SUBAGENTS: gain}, LONG_TIER, study)
    spared = sum(
        loss.tokens
        for cache in caches
        for loss in cache.losses
        if loss.cause == "subagents" and loss.request.gap_s <= cache.key.rules.lifetimes[LONG_TIER]
    )
    text = f"Give subagents the 1-hour tier. Writes cost more there, but {in_tokens(spared)}"
    text += " would not have been written again."
    yield Action("tier", text, commands, saving, "1h_tier", caches)


def _prefixes(study: Study) -> Iterator[Action]:
    for spending in study.spendings:
        costs = defaultdict(list)
        for cache in spending.caches:
            for _, _, cost, request, conversation in cache.losses:
                if request.changed and not cache.is_late(request):  # Else it had expired anyway.
                    costs[conversation.agent, str(request.call.change)].append(cost)
        for (agent, change), each in costs.items():
            if change in _PREFIX_REMEDIES and len(each) >= _RECURRING:
                text = f"{_PREFIX_REMEDIES[change]}. In {agent}, it changed {len(each):,} times."
                yield Action("prefix", text, [], sum(each), "probes", spending.caches)


def _why_not(study: Study) -> Iterator[str]:
    if any(cache.expired.times for cache in study.holdable):
        yield "Holds, or the 1-hour tier for subagents, would have spared little more."
    unhelped = (c for c in study.caches if c.expired.times and not c.can_hold)
    if obstacles := dict.fromkeys(OBSTACLES[c.obstacle] for c in unhelped if c.obstacle):
        yield f"keepwarm cannot prevent expiry on {', nor on '.join(obstacles)}."
    if study.probed:
        yield _verdict_on_probes(study)


def _verdict_on_probes(study: Study) -> str:
    net, least = study.least_net(study.best), _least(study.probed, study)
    if net >= least and study.settings.enabled:
        return f"Probes are on, and would have saved {format_usd(study.net_in_force)}."
    if net >= least:
        return "Probes would pay only where a login may be in use, and logins are not probed."
    if any(cache.lifetime.outlives_stated for cache in study.probed):
        return "Late returns hit: entries outlive their stated lifetime, or another keepalive runs."
    if not any(cache.expired.times for cache in study.probed):
        return "Nothing expired where probes can go."
    if study.most_net(study.best) < least:
        return f"Probes would have {'saved only' if net > 0 else 'lost'} {format_usd(abs(net))}."
    if study.is_lifetime_in_doubt:
        return "The lifetime is in doubt; on an API key, `keepwarm lab lifetime` measures it."
    return "Probes would pay only if you close your sessions when you are done."
