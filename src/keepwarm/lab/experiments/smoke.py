"""Does this route do what keepwarm assumes? A request, keepwarm's probes of it, and later turns."""

import json
from typing import NamedTuple

from keepwarm.engine.calls import Target
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.settings import Settings
from keepwarm.lab.experiments.base import NOT_TESTED, Analysis, Experiment, Table
from keepwarm.lab.protocol import LabStep, Protocol, SmokeDesign
from keepwarm.lab.runner import Runner, Stop
from keepwarm.lab.score import Score
from keepwarm.learning.knowledge import Knowledge
from keepwarm.learning.lessons import CacheId
from keepwarm.money import format_usd
from keepwarm.wire.failure import Trouble

_CALLS = {
    "write": "a request",
    "probe": "keepwarm's probe of it",
    "fallback": "a plainer probe if that is refused",
    "read": "the request again",
    "silent": "a probe that generates nothing",
    "turn": "a turn that adds much",
}
_SETTLING_S = 1.5
_TOLERANCE = 1.1
_WORDS = {True: "yes", False: "no", None: NOT_TESTED}


class _Check(NamedTuple):
    claim: str
    held: bool | None
    seen: str


class Smoke(Experiment):
    question = "Does keepwarm's probe work on this route?"
    waiting = "a few seconds"

    def __init__(self, design: SmokeDesign) -> None:
        self._design = design
        roles = {"write", "read"} if design.no_probe else {"write", "probe", "read", *design.edits}
        self._roles = [role for role in _CALLS if role in roles]
        self.most_calls = len(self._roles)

    def describe(self) -> str:
        return "; ".join(_CALLS[role] for role in self._roles)

    async def conduct(self, runner: Runner) -> None:
        at = 0.0
        for role in self._roles:
            if role == "fallback" and runner.scores[-1].outcome != "failed":
                continue
            call = await runner.call(LabStep("smoke", role), at)
            if role == "write" and call.outcome == "failed":
                raise Stop(f"the first request failed ({call.error})")
            at = runner.now() + _SETTLING_S

    def allows(self, steps: list[LabStep], *, complete: bool) -> bool:
        made = [step.role for step in steps]
        planned = [role for role in self._roles if role != "fallback" or role in made]
        return made == (planned if complete else planned[: len(made)])

    def analyse(self, protocol: Protocol, scores: list[Score]) -> Analysis:
        checks = self._checks(protocol, {call.role: call for call in scores})
        rows: list[tuple[str, ...]] = [(c.claim, _WORDS[c.held], c.seen) for c in checks.values()]
        faults = [
            f"this does not hold: {c.claim} ({c.seen})" for c in checks.values() if c.held is False
        ]
        answer, counts = _answer([check.held for check in checks.values()])
        findings = [f"{answer.capitalize()}: {counts}."]
        if why := self._design.no_probe:
            answer = NOT_TESTED
            findings = [f"keepwarm sends no probe here ({why}), so only the cache was checked."]
        if faults:
            findings.append("Please attach this run's bundle to a bug report.")
        limits = [
            "The bill is worked out from token counts. Only an invoice shows the rates.",
            "It does not show that a probe renews an entry; `keepwarm lab renewal` does.",
        ]
        figures = {name: check.held for name, check in checks.items()}
        table = Table("Assumptions", ("Assumption", "Holds", "Seen"), rows, words=(0, 1, 2))
        return Analysis(figures, {"The probe works": answer}, findings, limits, [table], faults)

    def _checks(self, protocol: Protocol, calls: dict[str, Score]) -> dict[str, _Check]:
        write, probe = calls.get("write"), calls.get("fallback") or calls.get("probe")
        next_request = _Check("The next request hits", *_hit(calls.get("read")))
        if self._design.no_probe:
            return {"next_request_hits": next_request}
        checks = {
            "probe_accepted": _Check("The probe is accepted", *_accepted(protocol, probe)),
            "probe_hits": _Check("The probe hits", *_hit(probe)),
            "billed_as_priced": _Check(
                "It is billed as we price it", *_as_priced(protocol, write, probe)
            ),
            "next_request_hits": next_request,
        }
        if "silent" in self._design.edits:
            claim = "A probe can read and generate nothing"
            silently = _hit_silently(protocol, calls.get("silent"))
            checks["silent_probe_hits"] = _Check(claim, *silently)
        if (reaches := self._design.turn_reaches) is not None:
            claim = f"A long turn {'still reads the' if reaches else 'cannot reach the'} entry"
            checks["looks_back_as_expected"] = _Check(claim, *_reach(calls.get("turn"), reaches))
        return checks


def _answer(held: list[bool | None]) -> tuple[str, str]:
    passed, failed, untested = (held.count(result) for result in _WORDS)
    if untested == len(held):
        return NOT_TESTED, f"none of the {len(held)} assumptions could be checked"
    counts = f"{passed} of the {passed + failed} assumptions that were tested hold on this route"
    if untested:
        return "no" if failed else "partly tested", f"{counts}; {untested} more could not be tested"
    return _WORDS[not failed], f"{passed} of the {len(held)} assumptions hold on this route"


def _accepted(protocol: Protocol, probe: Score | None) -> tuple[bool | None, str]:
    """A timeout, an outage or a refused key says nothing of the probe itself."""
    if probe is None:
        return None, "it was not sent"
    if failure := probe.failure:
        is_rejected = failure.trouble is Trouble.BAD_REQUEST or protocol.format < 4
        return False if is_rejected else None, failure.message
    plainer = ", once made plainer" if probe.role == "fallback" else ""
    return True, f"HTTP {probe.status}{plainer}"


def _hit(call: Score | None) -> tuple[bool | None, str]:
    if call is None:
        return None, "it was not sent"
    if call.outcome in ("failed", "unknown"):
        return None, call.error or "no count of cached tokens came"
    return call.outcome == "hit", f"{call.cached_tokens:,} of {call.prompt_tokens:,} tokens cached"


def _hit_silently(protocol: Protocol, call: Score | None) -> tuple[bool | None, str]:
    if call and call.error:
        return _accepted(protocol, call)
    if call and call.completion_tokens:
        return False, f"it generated {call.completion_tokens:,} tokens"
    return _hit(call)


def _reach(call: Score | None, expected: bool) -> tuple[bool | None, str]:
    is_counted, seen = _hit(call)
    if call is None or is_counted is None:
        return None, seen
    return (call.outcome != "miss") is expected, seen


def _as_priced(
    protocol: Protocol, write: Score | None, probe: Score | None
) -> tuple[bool | None, str]:
    """Against the price that the engine would put on this probe."""
    if not (write and probe and probe.cost is not None and protocol.price):
        return None, "no probe was billed" if protocol.price else "the model has no price"
    tokens = cacheable = probe.prompt_tokens or 0
    # Bundles before format 3 are checked as they were worked out.
    if protocol.format >= 3 and '"cache_control"' in json.dumps(protocol.request):
        cacheable = (write.cached_tokens or 0) + (write.written_tokens or 0) or tokens
    cache = CacheId(protocol.url, protocol.model, "")
    target = Target("", cache, protocol.reading.rules, protocol.price.price)
    edit = protocol.edit_for(probe.role)
    expected = CacheProfile.of(target, Settings(), Knowledge()).listed_probe_price(
        tokens, cacheable, edit.output_cap if edit else 0
    )
    seen = f"{format_usd(probe.cost)}, against at most {format_usd(expected)} expected"
    return probe.cost <= _TOLERANCE * expected, seen
