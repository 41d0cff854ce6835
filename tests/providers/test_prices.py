import json
import os
import ssl
import threading
import time
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
import trustme
from click.testing import CliRunner

from keepwarm.cli import main
from keepwarm.money import per_token
from keepwarm.providers.catalog import DATED, identify
from keepwarm.providers.lists import MOST_TIERS, stored_file
from keepwarm.providers.pricing import list_price

RESPONSES = Path(__file__).with_name("responses")
OWN_RATES = ["--model=m1", *(f"--set=price.m1.{r}" for r in ("input=1", "read=0.1", "output=4"))]
BILLS = [
    ("new-model.json", [], 0.03204),
    ("fast.json", [], 0.04408),
    ("us-only.json", [], 0.0495),
    ("web-search.json", [], 0.0345),
    ("compaction.json", [], 0.5325),
    ("priority.json", [], 0.009),
    ("o3.json", [], 0.0028),
    ("reasoning-apart.json", OWN_RATES, 0.00302),
    ("num-cached-tokens.json", OWN_RATES, 0.00194),
    ("charged.json", ["--provider", "openrouter"], 0.0071),
    ("peak-hour.json", [], 0.013596),
    ("off-peak-hour.json", [], 0.006798),
    ("converse.json", OWN_RATES, 0.00095),
    ("x-groq.sse", OWN_RATES, 0.00104),
    ("changing-id.sse", OWN_RATES, 0.00104),
]


def keepwarm(*arguments, typed=None):
    return CliRunner().invoke(main, arguments, input=typed, catch_exceptions=False)


def rates_of(model, *options):
    return json.loads(keepwarm("prices", model, "--json", *options).stdout)


class BehindCloudflare(SimpleHTTPRequestHandler):
    def do_GET(self):
        is_python = self.headers["User-Agent"].startswith("Python-urllib")
        return self.send_error(403) if is_python else super().do_GET()


@contextmanager
def published(folder, text, changed=DATED + timedelta(days=1), tls=None):
    (folder / "list.json").write_text(text)
    os.utime(folder / "list.json", (time.mktime(changed.timetuple()),) * 2)
    handler = partial(BehindCloudflare, directory=folder)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"--url={'https' if tls else 'http'}://127.0.0.1:{server.server_port}/list.json"
        server.shutdown()


def tiered(tiers):
    return {"base": 1, "tiers": [{"start": n + 1, "price": 2} for n in range(tiers)]}


def price_list(input_usd, name="claude-zed-1"):
    prices = {"input_mtok": input_usd, "cache_read_mtok": 0.7, "output_mtok": 9}
    model = {"id": name, "match": {"equals": name}, "prices": prices}
    return json.dumps([{"id": "anthropic", "models": [model]}])


@pytest.mark.parametrize(("name", "options", "usd"), BILLS)
def test_each_kind_of_response_costs_what_was_billed(name, options, usd):
    answer = keepwarm("cost", str(RESPONSES / name), "--json", *options)
    assert json.loads(answer.stdout)["cost_usd"] == usd


@pytest.mark.parametrize("extra", [{"service_tier": "unheard-of"}, {"mystery_tokens": 500}])
def test_what_is_unknown_gives_a_warning_and_an_estimate(extra):
    usage = json.dumps({"input_tokens": 1000, "output_tokens": 10, **extra})
    answer = keepwarm("cost", "--model=claude-opus-5", "--json", typed=usage)
    assert json.loads(answer.stdout)["estimated"] and "estimate" in answer.stderr


def test_a_new_model_of_a_known_family_is_assumed_cautiously_but_cost_never_guesses():
    new, old = rates_of("claude-opus-9"), rates_of("claude-opus-5-5")
    assert new["assumed"] and not old["assumed"]
    assert new["break_even_probes"] < old["break_even_probes"] == 24
    usage = '{"input_tokens": 1, "output_tokens": 1}'
    refusal = keepwarm("cost", "--model=claude-opus-9", typed=usage)
    assert refusal.exit_code == 1 and "price.claude-opus-9.write=" in refusal.stderr
    assert keepwarm("prices", "claude-opus-5-5-made-up").exit_code == 1


def test_the_agents_price_outranks_a_list_and_the_users_outranks_both():
    known = {"input": 7, "cacheRead": 0.7, "cacheWrite": 0, "output": 9}
    assert list_price(identify(model="kimi-k3"), "kimi-k3", agent_rates=known).read == per_token(
        "0.7"
    )
    assert rates_of("kimi-k3", "--set=price.kimi-k3.read=1")["origin"] == "your settings"


@pytest.mark.parametrize(
    "bad",
    [
        price_list(3)[:-9],
        price_list(-3),
        price_list(10**6),
        "[]",
        " " * 2**25,
        price_list(tiered(1500)),
    ],
    ids=["truncated", "negative", "absurd", "empty", "huge", "tiers"],
)
def test_an_update_is_used_and_a_bad_one_changes_nothing(tmp_path, bad):
    with published(tmp_path, price_list(7)) as url:
        assert keepwarm("prices", "update", url).exit_code == 0
    with published(tmp_path, bad) as url:
        refusal = keepwarm("prices", "update", url)
    assert refusal.exit_code == 1 and "unchanged" in refusal.stderr
    found = rates_of("claude-zed-1")
    assert found["usd_per_million"]["input"] == 7 and "downloaded" in found["origin"]


def test_an_update_trusts_the_users_own_authority_and_no_other(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", common_name="127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(pem := str(tmp_path / "authority.pem"))
    with published(tmp_path, price_list(7), tls=tls) as url:
        assert "certificate" in keepwarm("prices", "update", url).stderr.lower()
        monkeypatch.setenv("NODE_EXTRA_CA_CERTS", pem)
        assert keepwarm("prices", "update", url).exit_code == 0


@pytest.mark.parametrize(
    ("url", "is_plan"),
    [("https://api.z.ai/api/coding/paas/v4", True), ("https://api.z.ai/api/paas/v4", False)],
)
def test_a_plan_is_known_by_its_address(url, is_plan):
    assert bool(identify(provider_id="zai", url=url).observe_only) is is_plan


def test_openrouter_charges_its_long_writes_at_the_long_rate():
    rates = rates_of("anthropic/claude-opus-5.5", "--provider=openrouter")["usd_per_million"]
    assert (rates["write"], rates["write_long"]) == (5, 8)


def test_what_a_list_says_in_a_new_form_is_skipped(tmp_path):
    (seller,) = json.loads(price_list(7))
    (model,) = seller["models"]
    weekends = {"start_date": "2020-01-01", "days": ["sat", "sun"]}
    model["prices"] = [
        {"prices": model["prices"]},
        {"constraint": weekends, "prices": {"input_mtok": 1}},
    ]
    seller["models"] += json.loads(price_list({"formula": "x"}, "claude-opus-5"))[0]["models"]
    with published(tmp_path, json.dumps({"units": {}, "providers": [seller]})) as url:
        assert keepwarm("prices", "update", url).exit_code == 0
    assert [rates_of(m)["usd_per_million"]["input"] for m in ("claude-zed-1", "claude-opus-5")] == [
        7,
        5,
    ]


def store(tmp_path, text, **changes):
    """Download a list, and then change the stored file."""
    with published(tmp_path, text, changes.pop("changed", DATED + timedelta(days=1))) as url:
        keepwarm("prices", "update", url)
    stored_file().write_text(json.dumps(json.loads(stored_file().read_text()) | changes))


@pytest.mark.parametrize(
    ("changes", "usd"),
    [({}, 7), ({"changed": DATED - timedelta(days=90)}, 5), ({"bundled_version": "0.0.1"}, 5)],
    ids=["newer", "stale mirror", "upgraded since"],
)
def test_an_older_list_never_outranks_the_bundled_one(tmp_path, changes, usd):
    store(tmp_path, price_list(7, "claude-opus-5"), fetched=str(DATED), **changes)
    assert rates_of("claude-opus-5")["usd_per_million"]["input"] == usd


@pytest.mark.parametrize(("tiers", "usd"), [(MOST_TIERS - 1, 1), (1500, 5)])
def test_a_stored_list_with_too_many_tiers_is_set_aside_with_a_warning(tmp_path, tiers, usd):
    sellers = json.loads(price_list(tiered(tiers), "claude-opus-5"))
    store(tmp_path, price_list(7), fetched=str(DATED), providers=sellers)
    answer = keepwarm("prices", "claude-opus-5", "--json", "--set=price.claude-opus-5.read=0.1")
    assert json.loads(answer.stdout)["usd_per_million"]["input"] == usd
    assert ("tiers" in answer.stderr) is (tiers > MOST_TIERS)


BEDROCK = "https://bedrock-runtime.%s.amazonaws.com"


@pytest.mark.parametrize(
    ("seller", "url", "model", "usd"),
    [
        ("", "https://api.openai.com/v1", "gpt-6.2-sol", "2"),
        ("", "https://eu.api.openai.com/v1", "gpt-6.2-sol", "2.2"),
        ("", "https://us.api.openai.com/v1", "gpt-5.1", "1.25"),
        ("", BEDROCK % "us-east-1", "global.openai.gpt-6.2-sol", "2"),
        ("", BEDROCK % "us-east-1", "us.openai.gpt-6.2-sol", "2.2"),
        ("", BEDROCK % "us-east-1", "us.anthropic.claude-opus-5", "5.5"),
        ("", BEDROCK % "us-gov-west-1", "anthropic.claude-opus-5", "6"),
        ("bedrock", "", "us-gov.anthropic.claude-opus-5", "6"),
        ("", "https://ours.openai.azure.com", "gpt-6.2-sol", "2"),
        ("azure-us", "", "gpt-6.2-sol", "2.2"),
        ("azure-eu", "", "gpt-6.2-sol", "2.4"),
        ("azure-eu", "", "gpt-5.5", "5.5"),
    ],
)
def test_a_zone_costs_its_premium(seller, url, model, usd):
    provider = identify(provider_id=seller, url=url, model=model)
    assert list_price(provider, model, url=url).input == per_token(usd)
