import pytest

from keepwarm.engine.settings import Settings
from keepwarm.launcher import logins
from keepwarm.money import DOLLAR
from tests.support.ledger import probe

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
        return logins.is_on_a_login([row(**fields)], Settings())

    assert is_on_a_login()
    assert not is_on_a_login(notional=False)
    assert not is_on_a_login(upstream="https://api.kimi.com/coding")
    assert not is_on_a_login(route="kimi-coding", upstream="https://relay.example")


@pytest.mark.parametrize(("other_writes", "is_advised"), [(1, True), (2, False)])
def test_the_long_tier_is_advised_only_where_it_would_have_paid(other_writes, is_advised):
    # To write 100,000 tokens costs $0.575 more than to read them, and $0.375 more for an hour.
    write = row(role="subagent", tier="5m", model="claude-opus-5", written_tokens=100_000)
    expiry = write._replace(cause="expired", age_s=600, extra=DOLLAR * 575 // 1000)
    said = list(logins.advice([expiry, *[write] * other_writes], Settings()))
    assert ["$0.20" in line for line in said] == [True] * is_advised
