import json

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from keepwarm.cli import main

RULES = "Follow the house style. " * 2000
MARKER = {"cache_control": {"type": "ephemeral"}}


def tool(name, **schema):
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def chat(*turns, system=RULES, **fields):
    roles = ("user", "assistant")
    history = [{"role": roles[n % 2], "content": text} for n, text in enumerate(turns or ["Hi"])]
    return {
        "model": "kimi-k3",
        "messages": [{"role": "system", "content": system}, *history],
        "tools": [tool("bash", type="object", title="Bash"), tool("read")],
        **fields,
    }


def claude(*turns, marked=()):
    """`marked` names the places with a cache marker: "system", or a message's index."""

    def blocks(text, place):
        return [{"type": "text", "text": text, **(MARKER if place in marked else {})}]

    roles = ("user", "assistant")
    return {
        "model": "claude-sonnet-4-5",
        "max_tokens": 100,
        "system": blocks(RULES, "system"),
        "messages": [{"role": roles[n % 2], "content": blocks(t, n)} for n, t in enumerate(turns)],
    }


@pytest.fixture
def check(tmp_path):
    def run(*bodies, flags=()):
        paths = [tmp_path / name for name in ("first.json", "next.json")[: len(bodies)]]
        for path, body in zip(paths, bodies, strict=True):
            path.write_bytes(body if isinstance(body, bytes) else json.dumps(body).encode())
        return CliRunner().invoke(main, ["check", *map(str, paths), *flags], catch_exceptions=False)

    return run


@pytest.fixture
def judged(check):
    def run(*bodies, flags=()):
        result = check(*bodies, flags=("--json", *flags))
        verdict = json.loads(result.stdout)
        assert result.exit_code == bool(verdict["prefix"] and verdict["prefix"]["broken"])
        return verdict

    return run


def kinds(verdict):
    return [finding["kind"] for finding in verdict["findings"]]


def test_a_sound_request_has_no_findings_and_a_price_for_its_probe(judged):
    verdict = judged(chat())
    tokens = verdict["estimated_tokens"]
    assert (kinds(verdict), verdict["provider"], verdict["prefix"]) == ([], "kimi", None)
    assert tokens == pytest.approx(len(RULES) / 4, rel=0.01)
    tail = tokens % 256
    cost = ((tokens - tail) * 0.3 + tail * 3 + 16 * 15) / 1e6
    assert verdict["probe"] == {"possible": True, "reason": None, "cost_usd": pytest.approx(cost)}


@pytest.mark.parametrize(
    ("body", "expected", "objection"),
    [
        (chat(system="Be brief."), ["too_short"], "under 512 tokens"),
        (claude("Hi"), ["missing_marker"], "no cache_control marker"),
        (claude("Hi", marked=["system"]), [], None),
        (claude(RULES, "Yes", "Hi", marked=["system"]), ["missing_marker"], None),
        (claude(RULES, "Yes", "Hi", marked=[2]), [], None),
        ({**claude(RULES, "Yes", "Hi"), **MARKER}, [], None),
        (chat(thinking={"budget_tokens": 2000}), [], "thinking budget"),
        (chat(model="home-made"), [], "has no price"),
        ({"model": "gpt-5", "input": RULES, "previous_response_id": "r"}, [], "provider stores"),
    ],
)
def test_what_keeps_a_request_from_being_cached_or_probed(judged, body, expected, objection):
    verdict = judged(body)
    assert kinds(verdict) == expected
    assert objection in verdict["probe"]["reason"] if objection else verdict["probe"]["possible"]


@pytest.mark.parametrize(
    ("value", "kind"),
    [
        ("2026-12-25T18:04:11.250Z", "timestamp"),
        ("2026-12-25", "timestamp"),
        ("December 25, 2026", "timestamp"),
        ("25.12.2026 18:04", "timestamp"),
        ("6:04 PM", "timestamp"),
        ("1798221851", "timestamp"),
        ("6302601e-39c0-461a-8e1b-5775af36ae7f", "id"),
        ("9f86d081884c7d659a2feaa0c55ad015", "id"),
        ("req_8f3KzQ01ab", "id"),
    ],
)
def test_a_time_or_an_id_is_found_early_in_the_prompt_and_only_there(judged, value, kind):
    [finding] = judged(chat(system=f"Now:\n{value}\n{RULES}"))["findings"]
    assert finding["kind"] == kind
    could_be_a_secret = kind == "id" or value.isdigit()
    shown = f"{len(value)} characters, after" if could_be_a_secret else f"{value}."
    assert f"system block 1: {shown}" in finding["message"]
    assert kinds(judged(chat(f"Now: {value}"))) == []
    assert kinds(judged(chat("Hi", f"Now: {value}", RULES))) == []


def test_ordinary_numbers_metadata_and_images_draw_no_finding(judged):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "0a/" * 90_000}}
    system = "Python 3.11.7, port 8080, a 16:9 screen, user_settings, 1,000,000 rows. " + RULES
    body = chat([image], system=system)
    body["messages"][0]["id"] = "msg_6302601e-39c0-461a-8e1b-5775af36ae7f"
    verdict = judged(body)
    assert kinds(verdict) == []
    assert verdict["estimated_tokens"] == pytest.approx(len(system) / 4 + 1500, abs=100)


@pytest.mark.parametrize(
    ("first", "following"),
    [
        (chat(), chat()),
        (chat("Hi"), chat("Hi", "Yes?", "Go on", temperature=0.2, stream=True)),
        (claude("Hi", marked=[0]), claude("Hi", "Yes?", "Go on", marked=[2])),
    ],
)
def test_appending_and_moving_a_marker_change_nothing(judged, first, following):
    prefix = judged(first, following)["prefix"]
    assert (prefix["broken"], prefix["share"], prefix["extra_usd"]) == (False, 1, 0)


@pytest.mark.parametrize(
    ("first", "following", "broken"),
    [
        (chat("One question"), chat("Another"), False),
        (chat("One" + RULES), chat("Another" + RULES), True),
        (chat("One question"), chat("Another", reasoning_effort="low"), True),
        (claude("One" + RULES, marked=["system"]), claude("Two", marked=["system"]), False),
        (claude("One question", marked=[0]), claude("Another", marked=[0]), True),
    ],
)
def test_another_question_after_a_stable_prefix_is_no_break(judged, first, following, broken):
    assert judged(first, following)["prefix"]["broken"] is broken


BASH, READ = chat()["tools"]


@pytest.mark.parametrize(
    ("change", "cause", "where"),
    [
        ({"model": "kimi-k2.6"}, "model", "the model changed: from kimi-k3 to kimi-k2.6"),
        ({"tools": [BASH, READ, tool("web")]}, "tools", "tool 3 was added (web)"),
        ({"tools": [READ, BASH]}, "tools", "tool 1 was moved from place 2 (read)"),
        ({"tools": [BASH]}, "tools", "tool 2 was removed (read)"),
        (
            {"tools": [tool("bash", title="Bash", type="object"), READ]},
            "tools",
            "tool 1 was edited (bash): only the order of its fields differs",
        ),
        ({"system": "New. " + RULES}, "system", "system block 1 changed"),
        ({"cache_salt": "k"}, "settings", "the settings changed: cache_salt"),
    ],
)
def test_each_break_is_named_and_loses_the_whole_prompt(judged, change, cause, where):
    prefix = judged(chat(), chat(**change))["prefix"]
    assert (prefix["broken"], prefix["cause"], prefix["where"]) == (True, f"{cause}_changed", where)
    assert prefix["lost_tokens"] == pytest.approx(len(RULES) / 4, abs=256)


def test_a_break_is_shown_in_its_surroundings_with_what_it_costs(check, judged, monkeypatch):
    first, following = (
        chat(f"{RULES}Marker:\n{marker} \x1b[2J {RULES}", "Yes?", "Go on")
        for marker in ("ALPHA", "BRAVO")
    )
    prefix = judged(first, following)["prefix"]
    assert (prefix["where"], prefix["offset"]) == ("message 2 changed", len(RULES) + 8)
    assert prefix["share"] == pytest.approx(2 / 3, abs=0.01)
    assert prefix["lost_tokens"] == pytest.approx(len(RULES) / 4, abs=256)
    assert prefix["extra_usd"] == pytest.approx(prefix["lost_tokens"] * (3 - 0.3) / 1e6)

    lines = check(first, following).stdout.splitlines()
    assert lines[:2] == [
        "The cache misses: an earlier message changed.",
        "  message 2, line 2, after 24,041 tokens",
    ]
    assert lines[2].startswith("  - [1 changed word] [")

    monkeypatch.setattr("keepwarm.cli.check.may_be_logged", lambda: False)
    lines = check(first, following).stdout.splitlines()
    assert lines[2].startswith(r"  - ALPHA \x1b[2J")
    assert lines[3].startswith("  + BRAVO")
    assert max(map(len, lines)) <= 80


@pytest.mark.parametrize("marked", [(), ["system"]])
def test_a_history_that_no_marker_covers_is_a_miss_with_the_line_that_mends_it(
    check, judged, marked
):
    first, following = claude(RULES, marked=marked), claude(RULES, "Yes?", "Go on", marked=marked)
    prefix = judged(first, following)["prefix"]
    assert (prefix["broken"], prefix["cause"]) == (True, "marker_missing")
    assert prefix["extra_usd"] == pytest.approx((2 - len(marked)) * 12_000 * 2.7e-6, rel=0.01)
    assert 'cache_control={"type": "ephemeral"}' in check(first, following).stdout


def test_the_users_own_price_and_provider_apply(judged):
    flags = ["--provider=anthropic", "--set=price.m.input=10", "--set=price.m.read=1"]
    verdict = judged(chat(model="m"), chat(model="m", system="New. " + RULES), flags=flags)
    assert kinds(verdict) == ["missing_marker"]
    assert verdict["prefix"]["extra_usd"] == pytest.approx(verdict["prefix"]["lost_tokens"] * 9e-6)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_how_a_file_was_saved_has_no_say(judged, encoding):
    body = chat("Grüße, 世界 " * 500)
    saved = json.dumps(body, indent=4, ensure_ascii=False).replace("\n", "\r\n").encode(encoding)
    assert judged(body, saved) == judged(body, {"url": "/", "body": body}) == judged(body, body)


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b" \n", "it is empty"),
        (b'{"model": "m",\n}', "line 2"),
        (b'{"model": "caf\xe9"}', "UTF-8"),
        (b'{"model": "a", "model": "b"}', "'model' twice"),
        (b'{"temperature": NaN}', "it has NaN"),
        (b"[" * 100_000, "nested too deeply"),
        ([chat()], "not an object"),
        ({"id": "a", "choices": []}, "no messages, only id, choices"),
        ({"messages": [{"role": "user"}]}, "names no model"),
        ({"model": "m", "messages": ["Hi"]}, "not a list of objects"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(check, data, named):
    result = check(chat(), data)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "next.json: " in result.stderr
    assert named in result.stderr


NAMES = st.sampled_from(["role", "content", "text", "type", "name", "function", "cache_control"])
VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from(["system", "text", "", "\ud83d", "2026-12-25"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=4,
)
BODIES = st.fixed_dictionaries(
    {
        "model": st.sampled_from(["kimi-k3"]),
        "messages": st.lists(st.dictionaries(NAMES, VALUES, max_size=2), min_size=1, max_size=3),
    },
    optional={"tools": VALUES, "system": VALUES, "text": VALUES},
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(BODIES, BODIES, st.sampled_from(["kimi", "anthropic"]))
def test_any_two_bodies_get_a_verdict_that_adds_up(judged, first, following, provider):
    verdict = judged(first, following, flags=["--provider", provider])
    assert 0 <= verdict["prefix"]["share"] <= 1
    assert 0 <= verdict["prefix"]["lost_tokens"] <= verdict["estimated_tokens"]


@pytest.mark.parametrize("cloud", ["bedrock", "vertex"])
def test_a_clouds_body_is_judged_without_a_model_and_priced_with_one(check, judged, cloud):
    first, second = (
        {**claude(text, marked=[0]), "anthropic_version": f"{cloud}-2023-05-31"} for text in "AB"
    )
    del first["model"], second["model"]
    verdict = judged(first, second)
    assert (verdict["provider"], verdict["dialect"]) == (cloud, "messages")
    assert verdict["prefix"]["broken"]
    assert "--model" in check(first).stderr
    named = judged(first, flags=["--model", "global.anthropic.claude-opus-5-5"])
    assert named["probe"]["cost_usd"] == pytest.approx(12_000 * 0.2e-6, rel=0.05)


def test_two_questions_with_a_marker_only_on_each_question_need_one_on_the_system_prompt(judged):
    verdict = judged(claude("One?", marked=[0]), claude("Two?", marked=[0]))
    assert [finding["culprit"] for finding in verdict["prefix"]["findings"]] == ["marker"]


def test_the_first_line_that_differs_is_given_by_its_shape(judged):
    first, following = (chat(system=f"Built on 2026-12-2{n} by ann\n{RULES}") for n in "89")
    ends = {"old": "2026-12-28 [2 words]", "new": "2026-12-29 [2 words]"}
    assert judged(first, following)["prefix"]["excerpt"] == {"shared": "[2 words]", **ends}
