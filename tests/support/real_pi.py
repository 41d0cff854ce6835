"""The real Pi in RPC mode, with the simulator as its provider."""

import json
import subprocess
import threading
import time
from contextlib import contextmanager

from keepwarm.control.registry import running_proxies
from tests.support.real import PATIENCE_S, wait_until

KEY = "sk-made-up-key"
KIMI_CODE, MOONSHOT, ANTHROPIC = "kimi-coding/k3", "moonshotai/kimi-k3", "anthropic/claude-opus-5"
RUN = ("keepwarm", "run", "--", "pi")
DOCUMENT = "Here is a long document. " * 4000
DIALOGS = ("input", "select")


def set_up(sandbox, url, *, anthropic_url=None, **more_providers):
    providers = {
        "kimi-coding": {"baseUrl": f"{url}/coding/v1"},
        "moonshotai": {"baseUrl": f"{url}/v1"},
        "anthropic": {"baseUrl": anthropic_url or url},
    }
    sandbox.write(".pi/agent/models.json", {"providers": providers | more_providers})
    sandbox.env |= dict.fromkeys(("KIMI_API_KEY", "MOONSHOT_API_KEY", "ANTHROPIC_API_KEY"), KEY)


def log_in(sandbox, provider, token, seconds_left=3600):
    expires = (time.time() + seconds_left) * 1000
    login = {"type": "oauth", "access": token, "refresh": "made-up", "expires": int(expires)}
    sandbox.write(".pi/agent/auth.json", {provider: login})


def the_proxy():
    """Its address, once exactly one is running."""
    return wait_until(lambda: len(found := running_proxies()) == 1 and found[0], "one proxy")


class Pi:
    def __init__(self, process):
        self.process, self.events = process, []
        self._answered = 0
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def send(self, kind, **fields):
        self.process.stdin.write(json.dumps({"type": kind, **fields}) + "\n")
        self.process.stdin.flush()

    def call(self, kind, until="response", **fields):
        """The events from this command up to the first of the type `until`."""
        start = len(self.events)
        self.send(kind, **fields)
        self.wait(lambda: any(e["type"] == until for e in self.events[start:]), until)
        events = self.events[start:]
        assert [
            e for e in events if e.get("success") is False or "extension_error" in e["type"]
        ] == []
        return events

    def say(self, prompt):
        """Returns Pi's own record of the last reply's usage. A retry counts as a failure."""
        events = self.call("prompt", "agent_settled", message=prompt)
        messages = [e["message"] for e in events if e["type"] == "message_end"]
        replies = [message for message in messages if message["role"] == "assistant"]
        assert [reply.get("errorMessage") for reply in replies] == [None] * len(replies)
        return replies[-1]["usage"]

    def keepalive(self, arguments=""):
        """What the command said."""
        events = self.call("prompt", message=f"/keepalive {arguments}".strip())
        return "\n".join(e["message"] for e in events if e.get("method") == "notify")

    def switch_to(self, model):
        provider, model_id = model.split("/")
        self.call("set_model", provider=provider, modelId=model_id)

    def shown(self, *methods):
        return [event for event in self.events if event.get("method") in methods]

    def answer(self, value):
        """Answer the next dialog, with None for Esc. Returns its title."""
        dialog = self.wait(lambda: self.shown(*DIALOGS)[self._answered :], "a dialog")[0]
        self._answered += 1
        reply = {"cancelled": True} if value is None else {"value": value}
        self.send("extension_ui_response", id=dialog["id"], **reply)
        return dialog["title"]

    def expect_footer(self, text):
        start = max(0, len(self.shown("setStatus")) - 1)
        footers = lambda: (e.get("statusText", "") for e in self.shown("setStatus")[start:])  # noqa: E731
        self.wait(lambda: any(text in footer for footer in footers()), f"{text!r} in the footer")

    def wait(self, condition, what):
        try:
            return wait_until(condition, what)
        except AssertionError as error:
            last = "\n".join(json.dumps(event)[:400] for event in self.events[-8:])
            raise AssertionError(f"{error}; the last events:\n{last}") from None

    def leave(self):
        self.process.stdin.close()
        assert self.process.wait(PATIENCE_S) == 0
        wait_until(lambda: not running_proxies(), "the proxy to end")

    def _read(self):
        for line in self.process.stdout:
            self.events.append(json.loads(line))


@contextmanager
def pi_session(sandbox, *command, model=KIMI_CODE):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with sandbox.start(*command, "--mode", "rpc", "--model", model, **pipes) as process:
        pi = Pi(process)
        pi.call("get_state")
        yield pi
