"""The one set-up that a study supports."""

from typing import Literal, NamedTuple

from keepwarm.money import DOLLAR, Money, format_usd
from keepwarm.whatif.study import WORTH_A_CHANGE, Study

# By agent and provider. The other agents have no way to ask for the tier.
LONG_TIER_SWITCHES = {
    ("claude", "anthropic"): "export CLAUDE_CODE_PROMPT_CACHE_TTL=1h",
    ("pi", "anthropic"): "export PI_CACHE_RETENTION=long",
}
_WORTH_THE_BOTHER = DOLLAR // 2


class Advice(NamedTuple):
    choice: Literal["off", "probes", "1h_tier"]
    text: str
    commands: list[str]
    net: Money = 0


def advise(study: Study) -> Advice:
    leave_off = ["keepwarm off"] if study.settings.enabled else []
    if not study.outcomes:
        return Advice("off", "Leave it off. keepwarm would probe none of these calls.", leave_off)

    least = max(_WORTH_THE_BOTHER, round(WORTH_A_CHANGE * study.bill))
    net = study.outcomes[study.best].net
    surely = study.net_range[0] if study.net_range else net
    probes_pay = net >= least and surely >= 0

    gains = {
        LONG_TIER_SWITCHES[user]: gain
        for user, gain in study.long_tier_nets.items()
        if user in LONG_TIER_SWITCHES and gain > 0
    }
    if (gain := sum(gains.values())) >= (net if probes_pay else least):
        text = f"Use the 1-hour tier and no probes. That would have netted {_of_bill(gain, study)}."
        return Advice("1h_tier", text, [*gains, *leave_off], gain)
    if probes_pay:
        return _turn_on(study, net)
    return Advice("off", f"Leave it off. {_why_not(study, net, least)}", leave_off)


def _turn_on(study: Study, net: Money) -> Advice:
    mode, lifted = study.best
    without = f", without {' or '.join(lifted)}" if lifted else ""
    text = f"Probe in {mode} mode{without}. That would have netted {_of_bill(net, study)}."
    if lifted and study.settings.dailycap:
        text += f" dailycap still holds probes to {format_usd(study.settings.dailycap)} a day."
    assignments = ["enabled=true", f"mode={mode}", *(f"{limit}=0" for limit in lifted)]
    return Advice("probes", text, [f"keepwarm set {' '.join(assignments)}"], net)


def _why_not(study: Study, net: Money, least: Money) -> str:
    if net >= least:
        return (
            "Probes might have paid or lost, as the lifetime is in doubt."
            " On an API key, `keepwarm lab lifetime` measures it."
        )
    if not any(cache.expired for cache in study.caches if not cache.obstacle):
        return "Expiry has cost nothing that probes could have saved."
    if net <= 0:
        return "Probes would not have paid for themselves."
    return f"Probes would have netted only {_of_bill(net, study)}."


def _of_bill(net: Money, study: Study) -> str:
    share = f", {net / study.bill:.1%} of the input bill" if study.bill else ""
    return format_usd(net) + share
