"""A working day at a real agent's terminal, with nothing set but `keepwarm on`.

Only time and the upstream differ from a user's day. `real_drivers.py` has each agent's keys.
"""

import json
from contextlib import ExitStack, contextmanager

from keepwarm.control.registry import running_proxies
from keepwarm.simulator import Simulator
from tests.support.bills import compare_bills
from tests.support.proxy import ledger_rows
from tests.support.real import wait_until
from tests.support.real_clock import SkippedTime
from tests.support.real_session import Session, history, is_made_by_the_mod
from tests.support.real_terminal import terminal

MAXIDLE_S = 30 * 60
NOTES = "".join(f"Note {n}: the quince is ripe when it turns yellow.\n" for n in range(400))


def work_a_day(day):
    agent, lifetime = day.agent, day.lifetime
    pause = 1.25 * lifetime

    def take_a_break():
        if agent.on_a_plan:
            day.hold(pause + 60)
        day.stay_away(pause)

    def leave_and_return(name):
        take_a_break()
        day.come_back(name)

    day.start()
    day.say("Good morning.")
    for _ in range(5):  # Pi compacts no history below 20,000 tokens.
        day.use_tool("cat notes.txt")
    leave_and_return("a tool call")

    day.say("Think it over.", takes_s=90)
    if agent.recap:
        day.stay_away(60)
        agent.recap(day)
    leave_and_return("a slow reply")

    # The user stays away until no probe of `auto` could still be of use.
    absence = MAXIDLE_S + pause
    with day.running_tool():
        day.hold(pause + absence + lifetime / 2)
        day.stay_away(pause)
        day.expect_return("a slow tool")
    day.stay_away(absence)
    day.come_back("a hold")

    for name, change in agent.changes().items():
        change(day)
        day.say(f"Go on with {name}.")
        leave_and_return(name)

    take_a_break()
    if agent.compaction_reads_the_cache:
        day.expect_return("a pause, to compact")
    agent.compact(day)
    day.wait_for_no_plan()
    day.say("Go on from the summary.")
    leave_and_return("a compaction")

    take_a_break()
    day.leave()
    day.start(*agent.resume)
    day.screen.expect("I am back after a compaction.")
    day.come_back("an exit")
    day.leave()


class Day(Session):
    """The steps of a day. Each waits for what it has caused, and none for a time."""

    def __init__(self, sandbox, provider, clock, agent, terminals):
        super().__init__(sandbox, provider, screen=None)
        self.clock, self.agent, self._terminals = clock, agent, terminals
        self.lifetime = 3600 if agent.on_a_plan else provider.provider.rules.lifetime
        self.returns, self.holds, self.exits = {}, [], []

    def start(self, *arguments):
        command = *self.agent.launcher, *self.agent.command, *arguments
        self.screen = self._terminals.enter_context(terminal(self.sandbox, *command))
        self.agent.wait_until_ready(self)

    def leave(self):
        super().leave(self.agent.exit, summarised=bool(self.agent.launcher))
        wait_until(lambda: not running_proxies(), "keepwarm to end with the agent")
        self._terminals.close()
        self.exits.append(self.clock.now())

    def say(self, prompt, *, takes_s=0):
        """Returns the request, once its reply is on the screen."""
        self.provider.stalls = lambda call: bool(takes_s) and self.kind_of(call) == "main"
        request = super().say(prompt)
        self._pass_time(lambda: request.time + takes_s)
        self.provider.stalls = lambda call: False
        self.wait_for_reply(request)
        return request

    def use_tool(self, command):
        before = len(self.requests())
        super().say(f"USE_TOOL `{command} # {before}`")  # Each prompt must be new on the screen.
        self._allow_tool_until(lambda: self.requests()[before + 1 :], "the tool's result")
        self.wait_for_reply(self.requests()[before + 1])

    @contextmanager
    def running_tool(self):
        """The agent waits for its shell until the block ends."""
        project = self.sandbox.project
        (project / "build.sh").write_text("touch begun; until [ -e done ]; do sleep 0.1; done")
        before = len(self.requests())
        super().say("USE_TOOL `sh build.sh`")
        self._allow_tool_until((project / "begun").exists, "the tool to start")
        yield
        (project / "done").touch()
        self.wait_for_reply(self.wait(lambda: self.requests()[before + 1 :], "its result")[0])

    def hold(self, seconds):
        """From a second terminal. A hold this long may cost more than one miss."""
        self.sandbox.run("keepwarm", "hold", f"{seconds:.0f}s", "--force")
        self.holds.append((self.clock.now(), seconds))

    def stay_away(self, seconds):
        """Counts from the agent's last request, so a late side request shortens no pause."""
        self._pass_time(lambda: self.real_requests()[-1].time + seconds)

    def expect_return(self, name, request=None):
        """That request, or else the next, is meant to find the last main request's cache warm."""
        requests = self.real_requests()
        back = _place(request, requests) if request else len(requests)
        left = max(at for at in range(back) if self.kind_of(requests[at]) == "main")
        if name not in self.agent.not_worth_a_probe:
            self.returns[name] = left, back

    def come_back(self, name):
        self.expect_return(name, self.say(f"I am back after {name}."))

    def wait_for_reply(self, request):
        number = _place(request, self._answered()) + 1
        self.screen.expect(f"Simulated reply {number}.")
        self.wait_for_quiet()

    def wait_for_quiet(self):
        self.wait(lambda: self.agent.busy not in self.screen.visible(), "the end of the turn")

    def wait_for_no_plan(self):
        self.wait(
            lambda: all(each["next_probe_s"] is None for each in self.conversations()),
            "the old history to be let go",
        )

    def real_requests(self):
        return [call for call in self._answered() if self.kind_of(call) != "probe"]

    def bills(self):
        bill = self.provider.provider.bill
        return compare_bills(
            self.agent.style, bill, self.real_requests(), self.returns, self.agent.least_share
        )

    def report(self):
        return json.loads(self.sandbox.run("keepwarm", "report", "--json").stdout)

    def stale_probes(self):
        """Those that replayed neither the latest turn nor a side request that holds all of it."""
        current, stale = [], []
        for call in self._answered():
            if (kind := self.kind_of(call)) == "main":
                current = [history(call)]
            elif kind in ("suggestion", "recap"):
                current.append(history(call))
            elif is_made_by_the_mod(call):
                stale += [call] if call.cached_tokens < 0.95 * call.prompt_tokens else []
            elif kind == "probe" and history(call) not in current:
                stale.append(call)
        return stale

    def kind_of(self, call):
        """Some agents send small checks that are not streamed. Unlike a probe, they are new."""
        if (
            id(call) not in self._kinds
            and super().kind_of(call) == "probe"
            and not is_made_by_the_mod(call)
        ):
            earlier = (each for each in reversed(self._answered()) if each.time < call.time)
            if not any(each.streamed and history(each) == history(call) for each in earlier):
                self._kinds[id(call)] = "check"
        return self._kinds[id(call)]

    def _allow_tool_until(self, condition, what):
        self.wait(lambda: condition() or self.agent.allow_tool(self), what)

    def _pass_time(self, end):
        """In small steps that stop at each probe, and never while a call is on its way."""
        while (left_s := end() - self.clock.now()) > 0:
            step_s = self.wait(self._seconds_to_skip, "a call to end, or a probe to leave")
            self.clock.skip(min(step_s, left_s))

    def _seconds_to_skip(self):
        conversations = self.conversations()
        open_calls = [call for call in list(self.provider.calls) if call.ended is None]
        if not all(map(self.provider.stalls, open_calls)):
            return 0
        if self.agent.reports_itself and not self._has_heard_all(conversations, open_calls):
            return 0
        if any(each["state"] == "probing" for each in conversations):
            return 0
        due = [each["next_probe_s"] for each in conversations if each["next_probe_s"] is not None]
        return min([self.lifetime / 30, *due])

    def _has_heard_all(self, conversations, open_calls):
        """A mod reports in real time, so a skip would make a call seem later than it was."""
        if open_calls:  # Under an organisation's guard, only turns are reported, once they end.
            return self.agent.is_guarded or any(each["idle_s"] == 0 for each in conversations)
        last = (self.requests() if self.agent.is_guarded else self.real_requests())[-1]
        rows = ledger_rows(f"prompt_tokens = {last.prompt_tokens}")
        return last.abandoned or any(row["at"] > last.time - 1 for row in rows)


def _place(call, calls):
    return next(at for at, each in enumerate(calls) if each is call)


@contextmanager
def day_with(sandbox, agent, kind=Day):
    """A new user who has typed `keepwarm on`. `start` opens the agent."""
    clock = SkippedTime(sandbox)
    (sandbox.project / "notes.txt").write_text(NOTES)
    sandbox.run("keepwarm", "on")
    with Simulator(agent.style, clock=clock.now) as provider, ExitStack() as terminals:
        agent.set_up(sandbox, provider.url)
        yield kind(sandbox, provider, clock, agent, terminals)
