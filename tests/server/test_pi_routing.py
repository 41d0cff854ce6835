import pytest

from keepwarm.bridges.pi import PiModel, Unrouted, route_for
from keepwarm.control.network import Network
from keepwarm.control.spec import Route
from keepwarm.store.keys import build_settings

SOCKS = Network("socks5://proxy", "socks5://proxy")
CHAT, MESSAGES, RESPONSES = "openai-completions", "anthropic-messages", "openai-responses"
DEFAULTS = build_settings({})


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (PiModel("kimi-coding", CHAT, "https://api.kimi.com/coding/v1", login=True), "kimi-coding"),
        (PiModel("moonshotai-cn", CHAT, "https://api.moonshot.cn/v1"), "moonshotai-cn"),
        (PiModel("anthropic", MESSAGES, "https://api.anthropic.com"), "anthropic"),
        (PiModel("openai", RESPONSES, "https://api.openai.com/v1"), "openai"),
        (PiModel("mine", MESSAGES, "https://api.moonshot.ai/anthropic"), "mine"),
        (PiModel("api.anthropic.com", MESSAGES, "https://example.com"), "api-anthropic-com"),
        (PiModel("本地", CHAT, "http://localhost:8080/v1", network=SOCKS), "custom"),
    ],
)
def test_the_route_is_named_after_the_provider_and_leads_to_its_own_url(model, name):
    assert route_for(model, DEFAULTS) == Route(name, model.url, model.provider)


@pytest.mark.parametrize(
    ("model", "why"),
    [
        (None, "no model"),
        (PiModel("openai", RESPONSES, "https://api.openai.com/v1", login=True), "login"),
        (PiModel("google", "google-generative-ai", "https://example.com"), "not supported"),
        (PiModel("mine", CHAT, "https://example.com", movable=False), "no way"),
        (PiModel("mine", CHAT, "https://example.com/{ACCOUNT}/v1"), "no way"),
        (PiModel("mine", CHAT, "https://api.deepseek.com"), "different requests"),
        (PiModel("mine", CHAT, "https://example.com/v1?key=secret"), "no user name, query"),
        (PiModel("mine", CHAT, "http://example.com/v1"), "route.mine.allow_http=true"),
        (PiModel("mine", CHAT, "https://example.com", network=SOCKS), "SOCKS"),
    ],
)
def test_what_the_proxy_could_harm_is_left_alone(model, why):
    with pytest.raises(Unrouted, match=why):
        route_for(model, DEFAULTS)


def test_plain_http_is_routed_once_it_is_allowed():
    model = PiModel("mine", CHAT, "http://example.com/v1")
    assert route_for(model, build_settings({"route.mine.allow_http": "true"})).url == model.url
