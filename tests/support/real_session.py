"""A user at a real agent's terminal, behind `keepwarm run`, with the simulator upstream."""

import json
from contextlib import contextmanager

from keepwarm.control.survey import survey
from tests.support.real import wait_until
from tests.support.real_terminal import terminal

LIFETIME = 300
RUN = ["keepwarm", "run", "--set", "enabled=true", "--set", "mode=fixed", "--set", "interval=1s"]

COMPACT = (
    *("Create a handoff summary", "create a detailed summary", "compaction_trigger"),
    "You MUST summarize",
)
# How the agents' other requests are known, without asking the code under test.
SIDE_REQUESTS = {
    "title": lambda call: (
        "thread_title" in call.headers.get("x-codex-turn-metadata", "")
        or not (call.json.get("tools") or history(call)[0].get("type") == "additional_tools")
    ),
    "subagent": lambda call: (
        "You are now running as a subagent" in json.dumps(history(call)[0])
        or any(
            name in call.headers
            for name in ("x-claude-code-agent-id", "x-openai-subagent", "x-parent-session-id")
        )
    ),
    "suggestion": lambda call: "[SUGGESTION MODE" in json.dumps(history(call)[-1]),
    "recap": lambda call: "The user stepped away" in json.dumps(history(call)[-1]),
    "compaction": lambda call: any(words in json.dumps(history(call)[-1]) for words in COMPACT),
}


def history(call):
    return call.json.get("messages") or call.json["input"]


def kind_of(call):
    return "probe" if not call.streamed or is_made_by_the_mod(call) else _asked_for(call)


def is_made_by_the_mod(call):
    return call.json.get("max_tokens") == 1 and "keepwarm" in json.dumps(history(call)[-2:])


def _asked_for(call):
    return next((kind for kind, fits in SIDE_REQUESTS.items() if fits(call)), "main")


class Session:
    def __init__(self, sandbox, provider, screen):
        self.sandbox, self.provider, self.screen = sandbox, provider, screen
        self._kinds = {}  # Bodies are large, and every wait looks at them again and again.

    def requests(self, kind="main"):
        return [call for call in self._answered() if self.kind_of(call) == kind]

    def probes(self):
        return self.requests("probe")

    def conversations(self):
        sessions = [session for _, status in survey() for session in status["sessions"]]
        return [each for session in sessions for each in session["conversations"]]

    def wait_for_conversation(self, what, fits):
        return self.wait(lambda: [each for each in self.conversations() if fits(each)], what)[0]

    def wait(self, condition, what):
        try:
            return wait_until(condition, what)
        except AssertionError as error:
            seen = f"{self.screen.screen()}\n{self.conversations()}"
            raise AssertionError(f"{error}\n{seen}") from None

    def say(self, prompt, *, requests=1):
        """Waits for that many main requests, and returns the first."""
        before = len(self.requests())
        self.screen.submit(prompt)
        self.wait(lambda: len(self.requests()) >= before + requests, f"an answer to {prompt!r}")
        return self.requests()[before]

    def next_probe(self):
        before = len(self.probes())
        return self.wait(lambda: self.probes()[before:], "a probe")[0]

    def pause(self):
        """Stay away for longer than the lifetime, by the provider's clock."""
        while self.provider.now() - self.requests()[-1].time <= LIFETIME:
            self.next_probe()
            self.provider.advance(LIFETIME * 2 / 3)

    def wait_for_release(self):
        self.wait_for_conversation("the release", lambda held: held["state"] == "released")

    def return_warm_after_a_tool_call_and_a_pause(self):
        self.say("USE_TOOL `touch used`", requests=2)
        assert (self.sandbox.project / "used").exists()
        self.return_warm_after_a_pause()

    def return_warm_after_a_pause(self):
        self.pause()
        left = self.requests()[-1]
        returned = self.say(f"Back for request {len(self.requests())}.")
        assert returned.time - left.time > LIFETIME
        assert returned.cached_tokens >= 0.95 * left.prompt_tokens

    def assert_only_main_requests_were_probed(self, *, despite):
        for kind in despite:
            assert self.requests(kind), f"no {kind} request was sent"
        main = [history(call) for call in self.requests()]
        assert self.probes()
        replays = [call for call in self.probes() if not is_made_by_the_mod(call)]
        strays = [_asked_for(call) for call in replays if history(call) not in main]
        assert not strays, f"probed: {strays}"
        assert all(call.cached_tokens >= 0.95 * call.prompt_tokens for call in self.probes())

    def assert_only_observed(self):
        held = self.wait_for_conversation("an observed one", lambda c: c["state"] == "observing")
        assert "subscription" in held["explanation"]
        refusal = self.sandbox.run("keepwarm", "now", check=False)
        assert "no probe" in refusal.stdout + refusal.stderr
        assert self.probes() == []

    def leave(self, command="/exit", *, summarised=True):
        self.screen.submit(command)
        self.screen.expect("exit status 0")
        assert "keepwarm: " in self.screen.screen() or not summarised

    def kind_of(self, call):
        if id(call) not in self._kinds:
            self._kinds[id(call)] = kind_of(call)
        return self._kinds[id(call)]

    def _answered(self):
        calls = list(self.provider.calls)
        return [call for call in calls if call.prompt_tokens and "count_tokens" not in call.path]


@contextmanager
def session_of(sandbox, provider, *agent, ready):
    """`ready` is a text that the agent shows once it takes a prompt."""
    with terminal(sandbox, *RUN, "--", *agent) as screen:
        screen.expect(ready)
        yield Session(sandbox, provider, screen)
