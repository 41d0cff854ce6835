from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keepwarm.money import exact_usd, from_usd, per_token
from keepwarm.providers.catalog import PROVIDERS, identify
from keepwarm.providers.pricing import list_price, with_own_rates
from keepwarm.wire.usage import Usage


def price(model):
    return list_price(identify(model=model), model)


def test_a_provider_is_told_by_its_id_then_its_url_then_the_model():
    url = "https://api.moonshot.cn/v1"
    assert identify(provider_id="kimi-code-plan-cn", url=url).name == "kimi-coding"
    assert identify(provider_id="my-own", url=url, model="k3").name == "kimi"
    assert identify(url="https://api.moonshot.ai.example.com", model="k3").name == "kimi-coding"
    assert identify(model="k3-unheard-of").name == "generic"


def test_mythos_caches_from_512_tokens():
    assert PROVIDERS["anthropic"].rules_for("claude-mythos-5-2").minimum == 512


@pytest.mark.parametrize(
    ("model", "tokens", "usd"),
    [
        ("qwen3.8-max", 100_000, "0.2"),
        ("qwen3-coder-plus", 32_000, "0.032"),
        ("qwen3-coder-plus", 100_000, "0.18"),
        ("qwen3-coder-plus", 300_000, "1.8"),
    ],
)
def test_qwens_input_is_priced_by_its_size(model, tokens, usd):
    assert price(model).bill(Usage(tokens, 0)).total == from_usd(Decimal(usd))


@pytest.mark.parametrize("provider", PROVIDERS.values(), ids=PROVIDERS)
def test_every_entry_is_whole(provider):
    for model in (*provider.models, *provider.prices, ""):
        rules = provider.rules_for(model)
        assert rules.default_tier in (rules.lifetimes or [""])
    assert all(list_price(provider, model).read > 0 for model in provider.prices)


@pytest.mark.parametrize(
    ("model", "usage", "dollars"),
    [
        ("kimi-k2.6", Usage(937, 0, 96), "0.00127415"),
        ("kimi-k2.6", Usage(937, 937, 96), "0.00053392"),
        ("k3", Usage(100_000, 100_000), "0.03"),
        ("kimi-k3", Usage(10**6, 0, 0, 10**6, 10**6), "6"),
        ("claude-opus-5", Usage(2 * 10**6, 0, 0, 2 * 10**6, 10**6), "16.25"),
        ("gpt-6.2-sol", Usage(100_000, 0, 0, 100_000, 100_000), "0.5"),
        ("gpt-6.2-sol", Usage(10**6, 10**6), "0.2"),
    ],
)
def test_bills_are_exact_by_tier_and_size(model, usage, dollars):
    assert exact_usd(price(model).bill(usage).total) == dollars


def test_a_siblings_price_is_never_taken_as_a_guess():
    assert price("kimi-k3-next") is None
    assert list_price(identify(model="claude-opus-5"), "claude-opus-5-99", assume=False) is None
    assert price("claude-opus-5-99").assumed


def test_the_users_rates_overlay_the_list_and_need_input_and_read_without_one():
    own = with_own_rates(price("kimi-k3"), {"input": Decimal(5)})
    assert (own.input, own.write, own.read) == (per_token(5), per_token(5), per_token("0.3"))
    assert with_own_rates(None, {"input": Decimal(5)}) is None


@given(*[st.integers(0, 50_000)] * 4)
def test_a_cached_token_never_costs_more_than_an_uncached_one(cached, written, rest, output):
    prompt, opus = cached + written + rest, price("claude-opus-5")
    hit, miss = (opus.bill(Usage(prompt, n, output, written)).total for n in (cached, 0))
    assert miss - hit == cached * per_token("4.5")


def test_a_missing_cache_field_is_zero_on_kimi_and_unknown_elsewhere():
    cold = Usage(5000, None)
    assert [identify(model=m).rules.interpret(cold).cached for m in ("k3", "local")] == [0, None]


@pytest.mark.parametrize(
    ("cached", "expected", "hit"),
    [
        (90_000, 100_000, True),
        (89_999, 100_000, False),
        (768, 1000, True),
        (19, 900, False),
        (0, 200, False),
    ],
)
def test_a_hit_is_a_share_or_all_but_one_block(cached, expected, hit):
    assert PROVIDERS["kimi"].rules.is_hit(cached, expected) is hit


@pytest.mark.parametrize(
    ("model", "option", "marker", "tier"),
    [
        ("kimi-k3", "", "1h", "5m"),
        ("kimi-k3", "1h", None, "1h"),
        ("k3", "1h", None, ""),
        ("claude-opus-5", "", "", "5m"),
        ("claude-opus-5", "", "1h", "1h"),
        ("qwen4-max", "", None, ""),
    ],
)
def test_the_tier_is_read_from_whatever_the_provider_heeds(model, option, marker, tier):
    assert identify(model=model).rules_for(model).tier(option, marker) == tier


@pytest.mark.parametrize(
    ("seller", "sold_as", "model"),
    [
        ("openrouter", "openai/gpt-6.2-sol", "gpt-6.2-sol"),
        ("openrouter", "qwen/qwen4-max", "qwen4-max"),
        ("openrouter", "moonshotai/kimi-k3:nitro", "kimi-k3"),
        ("openrouter", "~anthropic/claude-opus-latest", "claude-opus"),
        ("bedrock", "us.openai.gpt-6.2-sol", "gpt-6.2-sol"),
        ("bedrock", "eu.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5"),
        ("foundry", "our-deployment", "claude-opus"),
        ("azure", "claude-opus-5", "claude-opus-5"),
    ],
)
def test_a_models_cache_rules_are_its_makers_whoever_sells_it(seller, sold_as, model):
    sold, made = PROVIDERS[seller].rules_for(sold_as), identify(model=model).rules_for(model)
    assert made.lifetimes
    for rule in ("lifetimes", "default_tier", "markers", "minimum", "lookback"):
        assert getattr(sold, rule) == getattr(made, rule)


def test_a_reseller_keeps_what_is_known_of_itself():
    assert PROVIDERS["openrouter"].rules_for("~google/gemini-pro-latest").unrenewable_tiers == ("",)
    assert identify(model="gemini-3-pro").name == "google"
