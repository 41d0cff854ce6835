"""The engine's credit against the saving that was measured on live providers.

Usage: python -m bench.live_trials TRIALS.csv

A trial is a request, a wait with or without probes, and the same request again. Each is replayed
through the engine, with the times and cached tokens that the provider gave. The engine learns on
the trials of every other run, and is judged on the probed trials of the rest; then the halves swap.
The measured saving is what a probed trial read, less the mean of the controls that waited as long.
"""

import csv
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from keepwarm.engine import protocol
from keepwarm.engine.calls import Call, Origin, Target
from keepwarm.engine.captures import Replayable
from keepwarm.engine.engine import Engine
from keepwarm.engine.profile import CacheProfile
from keepwarm.engine.settings import Settings
from keepwarm.learning.knowledge import Knowledge
from keepwarm.learning.lessons import CacheId, Lesson
from keepwarm.money import to_usd
from keepwarm.providers.catalog import PROVIDERS
from keepwarm.providers.pricing import list_price
from keepwarm.wire.outline import Outline
from keepwarm.wire.prefixes import BYTES_PER_TOKEN, Prefixes
from keepwarm.wire.reply import Reply
from keepwarm.wire.usage import Usage

MODELS = {
    "1": ("anthropic", "claude-sonnet-4-5"),
    "2": ("openai", "gpt-5.1"),
    "3": ("openrouter", "deepseek/deepseek-v3.2"),
    "4": ("google", "gemini-2.5-pro"),
}
SETTINGS = Settings(enabled=True, cap=0, dailycap=0)


class Trial(NamedTuple):
    run: int
    idle_s: int
    interval_s: int
    tokens: int
    first_cached: int
    first_took_s: float
    probe_reads: list[int]
    gap_s: float
    age_s: float
    last_cached: int


@dataclass
class _Capture(Replayable):
    output_tokens: int = 8
    size: int = 0
    has_fallback: bool = False


def read_trials(path: Path) -> dict[str, list[Trial]]:
    """Returns the valid ones, by model."""
    trials = defaultdict(list)
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if row["valid"] == "1":
                trials[row["model"]].append(_trial(row))
    return trials


def _trial(row: dict[str, str]) -> Trial:
    """The file says which probes missed, and only the sum of what all of them read."""
    tokens, probes = int(row["prompt_tokens"]), int(row["probes"]) - int(row["probe_errors"])
    hits = probes - int(row["probe_misses"])
    each = min(tokens, int(row["probe_cached_tokens"]) // max(1, hits))
    reads = [0 if int(row["miss_mask"]) >> n & 1 else each for n in range(probes)]
    return Trial(
        int(row["run"]), int(row["idle_s"]), int(row["interval_s"]), tokens,
        int(row["first_cached"]), float(row["first_took_s"]), reads,
        float(row["gap_s"]), float(row["age_s"]), int(row["last_cached"]),
    )  # fmt: skip


def target_of(provider_name: str, model: str) -> Target:
    provider = PROVIDERS[provider_name]
    rules = provider.rules_for(model)
    cache = CacheId(provider_name, model, rules.default_tier)
    price = list_price(provider, model)
    return Target(provider_name, cache, rules, price, estimate_s=rules.estimate_s)


class Bench:
    """One engine, which has had these lessons. It sends only the probes that a trial had."""

    def __init__(self, target: Target, lessons: list[Lesson]) -> None:
        self.lessons: list[Lesson] = []
        self._target, self._engine, self._trials = target, Engine(SETTINGS), 0
        self._engine.handle(protocol.Recalled(lessons), 0.0)

    def play(self, trial: Trial) -> Call:
        """Returns the account of its last request."""
        self._trials += 1
        session, start = str(self._trials), self._trials * 10_000.0
        self._request(session, trial, start, trial.first_cached, trial.first_took_s)
        last_probe = start + trial.gap_s - trial.age_s
        for later, read in zip(range(len(trial.probe_reads))[::-1], trial.probe_reads, strict=True):
            at = max(start + trial.first_took_s, last_probe - later * trial.interval_s)
            (probe,) = self._tell(protocol.ProbeNow(session), at)
            self._tell(protocol.ProbeFinished(probe.id, _reply(trial, read)), at)
        call = self._request(session, trial, start + trial.gap_s, trial.last_cached, 1.0)
        self._tell(protocol.Signalled(session, protocol.Signal.EXITED), start + trial.gap_s + 1)
        return call

    def _request(self, session: str, trial: Trial, at: float, read: int, took_s: float) -> Call:
        prefixes = Prefixes.of_messages([hash((self, session))], [trial.tokens * BYTES_PER_TOKEN])
        if self._target.rules.markers == "required":
            prefixes.markers = {1: ""}
        origin, outline = Origin(session, named=True), Outline(self._target.cache.model, prefixes)
        self._tell(protocol.RequestStarted(0, at, origin, self._target, outline, _Capture()), at)
        return self._tell(protocol.RequestFinished(0, _reply(trial, read)), at + took_s)[0].call

    def _tell(self, event: protocol.Event, now: float) -> list:
        commands = self._engine.handle(event, now)
        self.lessons += [one.lesson for one in commands if isinstance(one, protocol.Remember)]
        return commands


def _reply(trial: Trial, read: int) -> Reply:
    return Reply(200, Usage(trial.tokens, read, written=trial.tokens - read))


def judged(target: Target, trials: list[Trial], *, learns: bool) -> Iterator[tuple[Trial, Call]]:
    """Yields each probed trial with its account, from an engine that saw none of its run."""
    for half in (0, 1):
        teacher = Bench(target, [])
        for trial in trials:
            if learns and trial.run % 2 != half:
                teacher.play(trial)
        for trial in trials:
            if trial.run % 2 == half and trial.probe_reads:
                yield trial, Bench(target, teacher.lessons).play(trial)


def dollars(target: Target, trials: list[Trial], *, learns: bool) -> Counter[str]:
    controls = defaultdict(list)
    for trial in trials:
        if not trial.interval_s:
            controls[trial.idle_s].append(trial.last_cached / trial.tokens)
    profile, sums = CacheProfile.of(target, SETTINGS, Knowledge()), Counter[str]()
    for trial, call in judged(target, trials, learns=learns):
        gained = trial.last_cached - statistics.mean(controls[trial.idle_s]) * trial.tokens
        sums["trials"] += 1
        sums["measured"] += to_usd(round(gained * profile.premium(trial.tokens)))
        sums["credit"] += to_usd(call.saved)
        sums["unverified"] += to_usd(call.unverified)
    return sums


def main(path: Path) -> int:
    """Returns 1 if a credit is over 10% too high. Gemini's controls are too doubtful to judge."""
    print("| Model | Probed trials | Measured saving | Credit | Credit, with nothing learned |")
    print("|---|--:|--:|--:|--:|")
    flatters = False
    for number, trials in sorted(read_trials(path).items()):
        provider, model = MODELS[number]
        target = target_of(provider, model)
        taught, new = (dollars(target, trials, learns=learns) for learns in (True, False))
        credits = [f"${s['credit']:.2f} (${s['unverified']:.2f} unverified)" for s in (taught, new)]
        print(f"| {model} | {new['trials']} | ${new['measured']:.2f} | {' | '.join(credits)} |")
        most = max(taught["credit"], new["credit"])
        flatters |= provider != "google" and most > 1.1 * new["measured"]
    return int(flatters)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
