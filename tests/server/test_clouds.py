"""The clouds through a proxy with no secret, as under `serve`, with the makers' own clients."""

import anthropic
import openai
import pytest

from keepwarm.simulator import Simulator
from tests.support.proxy import ledger_rows, running

SECRETS = {"AKIAMADEUP": "made-up"}
MARKED = [{"type": "text", "text": "word" * 4000, "cache_control": {"type": "ephemeral"}}]


@pytest.fixture(autouse=True)
def made_up_credentials(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIAMADEUP")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")


def bedrock(url, secret="made-up"):
    keys = {"aws_access_key": "AKIAMADEUP", "aws_secret_key": secret, "aws_region": "us-east-1"}
    return anthropic.AsyncAnthropicBedrock(base_url=url, max_retries=0, **keys)


def vertex(url):
    where = {"region": "global", "project_id": "made-up"}
    return anthropic.AsyncAnthropicVertex(base_url=url, access_token="made-up", **where)


async def ask(client, model):
    messages = [{"role": "user", "content": MARKED}]
    stream = await client.messages.create(
        model=model, max_tokens=99, messages=messages, stream=True
    )
    return [event async for event in stream]


def assert_rescued():
    first, probe, second = ledger_rows()
    assert (probe["role"], probe["outcome"], second["outcome"]) == ("probe", "hit", "hit")
    assert first["cost"] and second["saved"] + second["unverified"]


@pytest.mark.parametrize(
    ("client_for", "model", "secrets"),
    [(bedrock, "global.anthropic.claude-opus-5", SECRETS), (vertex, "claude-opus-5", None)],
)
async def test_a_model_in_the_path_is_kept_warm(client_for, model, secrets):
    sim = Simulator("anthropic", aws_secrets=secrets)
    async with sim, running(sim.url) as proxy, client_for(proxy.url) as client:
        await ask(client, model)
        await proxy.status()
        await proxy.idle(400, sim)
        await ask(client, model)
    assert_rescued()
    assert sum(row["cost"] for row in ledger_rows()) == sim.provider.bill * 10**12


async def test_nothing_is_signed_for_a_client_without_the_users_credentials():
    async with Simulator("anthropic", aws_secrets=SECRETS) as sim, running(sim.url) as proxy:
        async with bedrock(proxy.url, "a guess") as client:
            with pytest.raises(anthropic.PermissionDeniedError):
                await ask(client, "anthropic.claude-opus-5")
        assert sim.calls == []
        async with bedrock(sim.url, "a guess") as direct:
            with pytest.raises(anthropic.PermissionDeniedError):
                await ask(direct, "anthropic.claude-opus-5")


async def test_an_openai_model_on_azure_is_kept_warm():
    async with Simulator("openai") as sim, running(sim.url, route={"provider": "azure"}) as proxy:
        options = {"api_key": "made-up", "api_version": "2026-01-01", "azure_endpoint": proxy.url}
        async with openai.AsyncAzureOpenAI(**options) as client:
            for idle_s in (2000, 0):
                messages = [{"role": "user", "content": "word" * 4000}]
                await client.chat.completions.create(model="gpt-6.2-sol", messages=messages)
                await proxy.status()
                await proxy.idle(idle_s, sim)
    assert_rescued()
