import pytest

from keepwarm.control.spec import ProxySpec
from keepwarm.engine.settings import Settings
from keepwarm.launcher import summary
from keepwarm.money import DOLLAR
from tests.support.ledger import keepwarm, probe, record

ANTHROPIC = {
    "route": "up",
    "upstream": "https://api.anthropic.com",
    "notional": True,
    "agent": "claude",
}


def row(**fields):
    return probe()._replace(**ANTHROPIC | fields)


def test_on_is_no_advice_for_a_login_but_is_for_a_key_or_a_plan_that_is_probed():
    def is_on_a_login(**fields):
        return summary.is_on_a_login([row(**fields)], Settings())

    assert is_on_a_login()
    assert not is_on_a_login(notional=False)
    assert not is_on_a_login(upstream="https://api.kimi.com/coding")
    assert not is_on_a_login(route="kimi-coding", upstream="https://relay.example")


@pytest.mark.parametrize(
    ("later_tiers", "is_advised"), [(["5m"], True), (["5m", "5m"], False), (["5m", "1h"], False)]
)
def test_the_long_tier_is_advised_only_where_it_would_have_paid(later_tiers, is_advised):
    # To write 100,000 tokens costs $0.575 more than to read them, and $0.375 more for an hour.
    write = row(role="subagent", tier="5m", model="claude-opus-5", written_tokens=100_000)
    expiry = write._replace(cause="expired", age_s=600, extra=DOLLAR * 575 // 1000)
    later = [write._replace(at=write.at + n, tier=tier) for n, tier in enumerate(later_tiers, 1)]
    record(expiry, *later)
    at_exit = summary.summary(ProxySpec(name="p", given_at=0), None, [], Settings(), 0)
    for said in (" ".join(at_exit), " ".join(keepwarm("report").stdout.split())):
        assert ("SUBAGENT_PROMPT_CACHE_TTL=1h" in said) == is_advised
        assert ("$0.20 less" in said) == is_advised
