"""What a user types into each real agent during a working day, and what it shows in answer."""

from tests.support import real_agents
from tests.support.real_agents import KEY

READY = "waiting for a request", "keepwarm: expires in"
"""What the status line says in a new session, and in a resumed one."""


class Driver:
    style: str
    """The simulator's."""
    cloud = None
    """The provider id, where only the agent's settings tell it to `keepwarm run`."""
    command: tuple[str, ...]
    launcher = "keepwarm", "run", "--"
    least_share = 1.0
    """Of what a return would have read with no pause."""
    on_a_plan = reports_itself = is_guarded = False
    resume = ("--continue",)
    exit = "/exit"
    busy: str
    """On the screen for as long as a turn runs."""
    compaction_reads_the_cache = True
    recap = None
    side_requests = ("compaction",)
    """The kinds that it must send for its day to be a fair test."""
    not_worth_a_probe = ()
    """The pauses in which `auto` is right to send none."""

    def wait_until_ready(self, day):
        day.screen.expect(*READY)

    def allow_tool(self, day):
        """Say yes, if the agent is asking."""

    def changes(self):
        return {"another model": self.model, "another effort": self.effort, "plan mode": self.plan}


class Claude(Driver):
    style, command, busy = "anthropic", ("claude",), "esc to interrupt"
    side_requests = "title", "suggestion", "recap", "compaction"
    other_model, launcher, reports_itself = "sonnet", (), True
    least_share = 0.98  # During a tool call, its probe leaves out the newest input.

    def set_up(self, sandbox, url):
        real_agents.set_up_claude(sandbox, url)
        sandbox.run("keepwarm", "install", "claude")
        del sandbox.env["ANTHROPIC_MODEL"]
        # Suggestions are on for users, but go off with the rest of the non-essential traffic.
        sandbox.env["CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION"] = "1"

    def wait_until_ready(self, day):
        day.screen.expect("mode on")
        day.screen.expect("keepwarm: ")

    def allow_tool(self, day):
        """Only Anthropic's API judges tool calls for auto mode. Elsewhere the user is asked."""
        screen = day.screen.visible()
        if "enter to stay in auto mode" in screen:
            day.screen.answer("enter to stay in auto mode")
        elif "Do you want to proceed?" in screen:
            day.screen.choose("Yes")

    def recap(self, day):
        day.screen.submit("/recap")
        day.wait_for_reply(day.wait(lambda: day.requests("recap"), "the recap")[0])

    def effort(self, day):
        self._change(day, "/effort low", "Set effort level to low")

    def model(self, day):
        self._change(day, f"/model {self.other_model}", "Set model to")

    def plan(self, day):
        day.screen.submit("/plan")
        day.screen.expect("plan mode on")

    def compact(self, day):
        day.screen.submit("/compact")
        day.screen.expect("Compacted")

    def _change(self, day, command, done):
        day.screen.submit(command)
        if day.screen.expect(done, "1. Yes") != done:  # It warns that the cache will be lost.
            day.screen.answer("1. Yes")
            day.screen.expect(done)


class ClaudeOnAPlan(Claude):
    on_a_plan = True

    def __init__(self, plan="max"):
        self.plan_name, self.is_guarded = plan, plan == "team"

    def set_up(self, sandbox, url):
        super().set_up(sandbox, url)
        real_agents.log_in_to_claude(sandbox, self.plan_name)


class ClaudeOnKimi(Claude):
    """As docs/agents.md sets it up."""

    style, other_model = "kimi", "kimi-k3.1-pro"
    resume = "--continue", "--model", other_model  # Or ANTHROPIC_MODEL would apply again.

    def set_up(self, sandbox, url):
        super().set_up(sandbox, f"{url}/anthropic")
        del sandbox.env["ANTHROPIC_API_KEY"]
        sandbox.env |= {"ANTHROPIC_AUTH_TOKEN": KEY, "ANTHROPIC_MODEL": "kimi-k3"}


class ClaudeOnBedrock(Claude):
    cloud = "bedrock"

    def set_up(self, sandbox, url):
        super().set_up(sandbox, url)
        del sandbox.env["ANTHROPIC_API_KEY"]
        sandbox.env |= {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_BEDROCK_BASE_URL": url}
        sandbox.env |= {"AWS_REGION": "us-east-1", "AWS_BEARER_TOKEN_BEDROCK": "made-up"}


class Codex(Driver):
    style, command, busy = "openai", ("codex",), "esc to interrupt"
    resume = "resume", "--last"

    def set_up(self, sandbox, url):
        real_agents.set_up_codex(sandbox, url)

    def model(self, day):
        self._pick(day, "GPT-6.2-Sol", "Low", "gpt-6.2-sol low")

    def effort(self, day):
        self._pick(day, "GPT-6.2-Sol", "High", "gpt-6.2-sol high")

    def plan(self, day):
        day.screen.submit("/plan")
        day.screen.expect("Plan mode (")

    def compact(self, day):
        day.screen.submit("/compact")
        day.screen.expect("Context compacted")

    def _pick(self, day, model, effort, chosen):
        day.screen.submit("/model")
        day.screen.expect("Select Model")
        day.screen.choose(model)
        day.screen.expect("Select Reasoning Level")
        day.screen.choose(effort)
        day.screen.expect(f"Model changed to {chosen}")


class KimiCode(Driver):
    style, command, busy = "kimi", ("kimi",), "· Tip:"

    def set_up(self, sandbox, url):
        real_agents.set_up_kimi_key(sandbox, url, models=("kimi-k3", "kimi-k3.1-pro"))

    def wait_until_ready(self, day):
        if day.screen.expect(*READY, "Trust this folder") not in READY:
            day.screen.press("Enter")
            day.screen.expect(*READY)

    def allow_tool(self, day):
        if "Approve once" in day.screen.visible():
            day.screen.answer("Approve once")

    def model(self, day):
        day.screen.submit("/model")
        day.screen.expect("Select a model")
        day.screen.choose("kimi-k3.1-pro")
        day.screen.expect("· kimi-k3.1-pro")

    def effort(self, day):
        day.screen.submit("/effort")
        day.screen.expect("Select thinking effort")
        day.screen.press("Right")
        day.screen.expect("[ Off ]")
        day.screen.answer("Select thinking effort")

    def plan(self, day):
        day.screen.submit("/plan")
        day.screen.expect("Plan mode: ON")

    def compact(self, day):
        day.screen.submit("/compact")
        day.screen.expect("Compaction complete")


class Pi(Driver):
    style, command, busy, exit = "kimi", ("pi",), "Working", "/quit"
    # On its default model a probe costs a quarter of what it could save.
    not_worth_a_probe = "a tool call", "a slow reply"
    compaction_reads_the_cache = False
    side_requests = ("title",)  # Its compaction has no tools either.

    def set_up(self, sandbox, url):
        real_agents.set_up_pi(sandbox, url)

    def changes(self):
        return {"another model": self.model, "another effort": self.effort}

    def model(self, day):
        day.screen.submit("/model moonshotai/kimi-k3")
        day.screen.expect("kimi-k3 •")

    def effort(self, day):
        day.screen.press("BTab")
        day.screen.expect("Thinking level:")

    def compact(self, day):
        day.screen.submit("/compact")
        day.screen.expect("Compacted from")


class Opencode(Driver):
    style, command, busy = "kimi", ("opencode",), "esc interrupt"
    other_model = "kimi k3.1 pro"
    compaction_reads_the_cache = False
    side_requests = ("title",)  # Its compaction has no tools either.

    def set_up(self, sandbox, url):
        real_agents.set_up_opencode(sandbox, url, model=None)

    def model(self, day):
        day.screen.submit("/models")
        day.screen.expect("Select model")
        day.screen.submit(self.other_model)
        day.screen.expect("Select variant")
        day.screen.answer("Select variant")

    def effort(self, day):
        day.screen.press("C-t")
        day.screen.expect("· low", "· none")

    def plan(self, day):
        day.screen.press("Tab")
        day.screen.expect("Plan ·")

    def compact(self, day):
        before = len(day.real_requests())
        day.screen.submit("/compact")
        day.wait_for_reply(day.wait(lambda: day.real_requests()[before:], "the compaction")[0])


class Opencode2(Opencode):
    style, command, other_model = "anthropic", ("opencode2",), "claude sonnet 5"
    compaction_reads_the_cache = True
    side_requests = "title", "compaction"

    def set_up(self, sandbox, url):
        own = {"anthropic": {"settings": {"baseURL": f"{url}/v1"}}}
        # Or it would begin with a free model at its own vendor, which is not simulated.
        config = {"providers": own, "enabled_providers": list(own)}
        sandbox.write(".config/opencode/opencode.json", config)
        sandbox.env["ANTHROPIC_API_KEY"] = KEY
        real_agents.vouch_for(sandbox, "anthropic")

    def plan(self, day):
        day.screen.press("BTab")
        day.screen.expect("Plan ·")


DRIVERS = {
    "claude": Claude(),
    "claude-on-kimi": ClaudeOnKimi(),
    "claude-on-bedrock": ClaudeOnBedrock(),
    "codex": Codex(),
    "kimi": KimiCode(),
    "pi": Pi(),
    "opencode": Opencode(),
    "opencode2": Opencode2(),
}
