"""Where probes may go."""

import pytest

from keepwarm.providers.catalog import BUILT_IN_ROUTES, PER_TOKEN, seller_at

# The ids and base URLs of plans in opencode 1.19.5's catalogue.
PLANS = {
    "alibaba-coding-plan": "https://coding-intl.dashscope.aliyuncs.com/v1",
    "alibaba-coding-plan-cn": "https://coding.dashscope.aliyuncs.com/v1",
    "alibaba-token-plan": "https://token-plan.ap-southeast-1.maas.aliyuncs.com/compatible-mode/v1",
    "alibaba-token-plan-cn": "https://token-plan.cn-beijing.maas.aliyuncs.com/compatible-mode/v1",
    "github-copilot": "https://api.githubcopilot.com",
    "kuae-cloud-coding-plan": "https://coding-plan-endpoint.kuaecloud.net/v1",
    "minimax-cn-coding-plan": "https://api.minimax.cn/anthropic/v1",
    "minimax-coding-plan": "https://api.minimax.io/anthropic/v1",
    "opencode-go": "https://opencode.ai/inference/go/openai/v1",
    "scnet-token-plan": "https://api.scnet.cn/api/llm/v1",
    "stepfun-ai-step-plan": "https://api.stepfun.ai/step_plan/v1",
    "stepfun-step-plan": "https://api.stepfun.com/step_plan/v1",
    "tencent-coding-plan": "https://api.lkeap.cloud.tencent.com/coding/v3",
    "tencent-token-plan": "https://api.lkeap.cloud.tencent.com/plan/v3",
    "umans-ai-coding-plan": "https://api.code.umans.ai/v1",
    "volcengine-coding-plan": "https://ark.cn-beijing.volces.com/api/coding/v3",
    "xiaomi-token-plan-ams": "https://token-plan-ams.xiaomimimo.com/v1",
    "zai-coding-plan": "https://api.z.ai/api/coding/paas/v4",
    "zhipuai-coding-plan": "https://open.bigmodel.cn/api/coding/paas/v4",
}
UNKNOWN = ["https://llm.example/v1", "http://127.0.0.1:4000", "https://api.openai.com.example/v1"]


def seller(url, model="kimi-k3", agents_id="", stated=None):
    return seller_at("up", url, model, agents_id=agents_id, stated=stated)


@pytest.mark.parametrize(("id_", "url"), PLANS.items())
def test_a_plan_gets_no_probe_whatever_an_agent_calls_it(id_, url):
    assert seller("", agents_id=id_).objection
    assert seller(url, agents_id=id_, stated=PER_TOKEN).objection
    for name in ("", "anthropic", "openai", "zai", "minimax"):
        assert seller(url, agents_id=name).objection


@pytest.mark.parametrize("url", [*UNKNOWN, "https://api.minimax.io/anthropic"])
@pytest.mark.parametrize("model", ["claude-opus-5", "kimi-k3", "k3", "unheard-of"])
@pytest.mark.parametrize("agents_id", ["", "anthropic", "mine"])
def test_only_the_user_can_vouch_for_an_unknown_host(url, model, agents_id):
    unknown = seller(url, model, agents_id)
    assert unknown.command == "keepwarm set route.up.provider=per-token"
    assert seller(url, model, agents_id, PER_TOKEN) == (unknown.provider, "", "")
    assert not seller(url, model, agents_id, "openai").objection


@pytest.mark.parametrize(
    "url",
    [
        *(url for name, url in BUILT_IN_ROUTES.items() if name != "minimax"),
        "https://bedrock-runtime.us-east-1.amazonaws.com",
        "https://mine.openai.azure.com/openai/v1?api-version=1",
        "https://api.mistral.ai/v1",
    ],
)
def test_a_known_host_needs_no_word_from_the_user(url):
    assert not seller(url).objection


def test_kimi_code_is_probed_at_whatever_address_its_agent_gives_it():
    assert not seller(UNKNOWN[0], "k3", "kimi-coding").objection
