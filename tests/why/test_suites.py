"""What ordinary test suites send, each with the verdict that the gate owes it."""

import json
import uuid
from itertools import chain, zip_longest

import pytest

from keepwarm.simulator import Simulator
from tests.support.injected import DIALECTS
from tests.why.test_misses import proxy_before

RULES = "Follow the house style.\n" * 1000
MARKER = {"cache_control": {"type": "ephemeral"}}
SCRIPT = ["Hello", "Hi.", "List the files.", "a.py", "Open it.", "It is empty.", "Thanks."]
CANNED = ["Hello", "ok", "List the files.", "ok", "Open it.", "ok", "Thanks."]
PASSAGE = "The quince is a hard yellow fruit.\n" * 300


def request(texts, system="", **options):
    """The user and the model speak in turns, and the user speaks last."""
    return {"texts": texts, "system": f"{system}\n{RULES}", "tools": ["bash", "read"], **options}


def talk(system="", script=SCRIPT, **options):
    """One test, in which the agent only appends."""
    return [request(script[:end], system, **options) for end in range(1, len(script) + 1, 2)]


def about(topic):
    return [f"{line} ({topic})" for line in SCRIPT]


def suite(*tests):
    """In turn. Where sessions are named, each test is one."""
    return [one | {"test": n} for n, test in enumerate(tests) for one in test]


def at_once(*tests):
    numbered = ([one | {"test": n} for one in test] for n, test in enumerate(tests))
    return list(filter(None, chain(*zip_longest(*numbered))))


def each_turn(change, script=SCRIPT):
    """One test, in which the agent changes something as it goes."""
    return suite([one | change(n, one) for n, one in enumerate(talk(script=script))])


def in_system(line):
    return lambda n, _: {"system": f"{line(n)}\n{RULES}"}


def window(kept):
    return lambda _, one: {"texts": one["texts"][-kept:]}


def tmp_path(n):
    return f"You work in /tmp/pytest-of-ann/pytest-7/test_edit_{n}_0."


def an_id(n):
    return f"Workspace {uuid.uuid5(uuid.NAMESPACE_OID, str(n))}"


def date(n):
    return f"Today is 2026-03-1{n}."


LONG = [f"{line} {n}" for n in range(2) for line in [*SCRIPT, "Welcome."]][:-1]
SOUND = {
    "one conversation": suite(talk()),
    "the same test twice": suite(talk(), talk()),
    "tests on other topics": suite(*(talk(script=about(n)) for n in range(3))),
    "a tmp_path in each test": suite(*(talk(tmp_path(n)) for n in range(3))),
    "a UUID in each test": suite(*(talk(an_id(n)) for n in range(3))),
    "a frozen date in each test": suite(*(talk(date(n)) for n in range(3))),
    "a date and a topic in each test": suite(*(talk(date(n), about(n)) for n in range(3))),
    "a tmp_path in each test of one question": suite(*(talk(tmp_path(n))[:1] for n in range(3))),
    "a UUID in each of ever longer tests": suite(*(talk(an_id(n))[: n + 1] for n in range(4))),
    "a date in each test of one recorded history": suite(*(talk(date(n))[-1:] for n in range(3))),
    "a mock that always says ok": suite(*(talk(an_id(n), CANNED) for n in range(3))),
    "tests that run at once": at_once(*(talk(tmp_path(n)) for n in range(3))),
    "other tools in each test": suite(talk(), talk(tools=["bash"]), talk(tools=[])),
    "another order of tools in each test": suite(talk(), talk(tools=["read", "bash"])),
    "another model in each test": suite(talk(), talk(model=3)),
    "single questions": suite(*([request([f"Question {n}?"])] for n in range(3))),
    "a shared opening": suite(talk(), talk(script=[*SCRIPT[:2], *about("b")[2:]])),
    "the same last words": suite(*(talk(script=[*about(n)[:4], *SCRIPT[4:]]) for n in range(2))),
    "a retry": suite([*talk()[:2], *talk()[1:]]),
    "a fork": suite([*talk(), request([*SCRIPT[:2], "Do something else."])]),
    "a declared compaction": suite(
        [
            *talk(),
            request([*SCRIPT, "Bye.", "Sum up."], purpose="compaction"),
            *talk(script=about("c")),
        ]
    ),
    "the time in the newest message": suite(
        talk(script=[f"10:0{n}:00 {line}" for n, line in enumerate(SCRIPT)])
    ),
}
BROKEN = {
    "a date that changes": ("date", each_turn(in_system(lambda n: date(n // 2)))),
    "a clock": ("time_or_id", each_turn(in_system(lambda n: f"It is 10:0{n}:00."))),
    "an id in each request": ("time_or_id", each_turn(in_system(an_id))),
    "a count of turns": ("system_prompt", each_turn(in_system(lambda n: f"Turn {n}."))),
    "a memory that grows": ("system_prompt", each_turn(in_system(lambda n: "Likes jam. " * n))),
    "a clock and a mock that always says ok": (
        "time_or_id",
        each_turn(in_system(lambda n: f"It is 10:0{n}:00."), CANNED),
    ),
    "a window of one exchange": ("sliding_window", each_turn(window(3), LONG)),
    "a window of one long exchange": (
        "sliding_window",
        each_turn(window(3), [f"{line}\n{PASSAGE}" for line in LONG]),
    ),
    "a window of one exchange and a mock that always says ok": (
        "sliding_window",
        each_turn(window(3), CANNED),
    ),
    "a window of two exchanges": ("sliding_window", each_turn(window(5), LONG)),
    "a window that keeps the task": (
        "sliding_window",
        each_turn(lambda _, one: {"texts": one["texts"][:1] + one["texts"][1:][-4:]}, LONG),
    ),
    "a window of three exchanges": ("sliding_window", each_turn(window(7), LONG)),
    "tools from a set": (
        "tool_order",
        each_turn(lambda n, _: {"tools": ["read", "bash"]} if n % 2 else {}),
    ),
    "a tool that is added": (
        "tools",
        each_turn(lambda n, _: {"tools": ["bash", "read"][: 1 + n // 2]}),
    ),
    "a model that is switched": ("model", each_turn(lambda n, _: {"model": 2 + n // 2})),
    "an old result that is cut short": (
        "history",
        suite([*talk(script=[*SCRIPT[:2], PASSAGE, *SCRIPT[3:]])[:3], request(SCRIPT)]),
    ),
    "one bad test among good ones": (
        "date",
        suite(talk(an_id(0)), each_turn(in_system(date), about("b")), talk(an_id(1))),
    ),
}


def body_of(dialect, texts, system, tools, model=2, **_):
    """With the markers that the remedies ask for."""
    roles, schema = ("user", "assistant"), {"type": "object"}
    turns = [{"role": roles[n % 2], "content": text} for n, text in enumerate(texts)]
    if dialect == "messages":
        fields = {
            "system": [{"type": "text", "text": system, **MARKER}],
            "tools": [{"name": name, "input_schema": schema} for name in tools],
            "messages": turns,
            "max_tokens": 99,
            **MARKER,
        }
    else:
        fields = {
            "tools": [{"type": "function", "function": {"name": name}} for name in tools],
            "messages": [{"role": "system", "content": system}, *turns],
        }
    return json.dumps({"model": DIALECTS[dialect][model], **fields}).encode()


async def culprits_of(requests, dialect, is_named):
    style, path, *_ = DIALECTS[dialect]
    async with Simulator(style) as simulator, proxy_before(simulator) as proxy:
        for one in requests:
            headers = {"x-keepwarm-session": f"test-{one['test']}"} if is_named else {}
            if "purpose" in one:
                headers["x-keepwarm-purpose"] = one["purpose"]
            status, reply = await proxy.post(body_of(dialect, **one), path, headers=headers)
            assert status == 200, reply
        misses = await proxy.misses()
    return {miss["culprit"] for miss in misses if miss["own_fault"]}


in_each_dialect = pytest.mark.parametrize("dialect", ["messages", "chat"])
named_or_not = pytest.mark.parametrize("is_named", [False, True], ids=["unnamed", "named"])


@in_each_dialect
@named_or_not
@pytest.mark.parametrize("name", SOUND)
async def test_a_suite_that_only_appends_passes(name, dialect, is_named):
    assert await culprits_of(SOUND[name], dialect, is_named) == set()


@in_each_dialect
@named_or_not
@pytest.mark.parametrize("name", BROKEN)
async def test_a_suite_that_breaks_its_prefix_fails_with_the_culprit(name, dialect, is_named):
    culprit, requests = BROKEN[name]
    assert await culprits_of(requests, dialect, is_named) == {culprit}


@pytest.mark.parametrize("name", SOUND)
async def test_one_session_name_for_a_whole_suite_does_not_tie_its_tests_together(name):
    assert await culprits_of(suite(SOUND[name]), "messages", is_named=True) == set()
