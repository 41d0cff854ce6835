"""Compare `auto` with other keepalives' policies on a trace. Every figure is simulated.

Usage: python bench/policies.py TRACE [policies] [sweep] [conditions] [transfer] [tuning]

policies    the net of each policy at several true lifetimes
sweep       `auto` at lifetimes from 3 min to 2 h, each a tenth longer than the last
conditions  `auto` at other prices and under faults, with its ledger beside the truth
transfer    `auto` on conversations that its prior never saw, on altered pauses, and for new users
tuning      whether other constants would serve `auto` better at a documented five minutes
"""

import math
import random
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import pairwise, product, starmap, zip_longest
from pathlib import Path
from runpy import run_path
from unittest.mock import patch

from keepwarm.engine import profile
from keepwarm.engine.policy import planner
from keepwarm.engine.settings import Settings
from keepwarm.learning import idle_times
from keepwarm.money import from_usd
from keepwarm.providers.bills import Price
from keepwarm.providers.catalog import identify
from keepwarm.providers.pricing import list_price
from keepwarm.replay.baselines import no_probes, oracle
from keepwarm.replay.driver import replay
from keepwarm.replay.provider import Cache, Result, TrueEntry
from keepwarm.replay.trace import Recording, TraceRow, read_trace

History = list[tuple[Recording, Cache]]
NO_LIMITS = Settings(cap=0, dailycap=0, maxidle_s=0)
fit_prior = run_path(str(Path(__file__).parents[1] / "scripts/fit_prior.py"))["fit_prior"]


def history(trace: list[Recording], minutes: float, model: str = "kimi-k3", **truth) -> History:
    cache = Cache(model, list_price(identify(model=model), model), 60 * minutes, **truth)
    return [(recording, cache) for recording in trace]


# The peers, modelled from their documentation and source: each gives its cadence and most probes.
def aider(row: TraceRow, price: Price) -> tuple[float, int]:
    return 295, 6


def pi_warmer(row: TraceRow, price: Price) -> tuple[float, int]:
    """Told that the lifetime is 5 minutes. It assumes a return for sure in a run, else 15%."""
    chance, horizon_s = (0.15, 1800) if row.ended_with == "end_turn" else (1, 3600)
    worth = row.prompt_tokens * (chance * (price.write - price.read) - price.read) - price.output
    return 270, horizon_s // 270 if worth >= from_usd("0.05") else 0


def context_guru(row: TraceRow, price: Price) -> tuple[float, int]:
    probes, floor = (3, 80_000) if row.ended_with == "end_turn" else (8, 20_000)
    return 240, probes if row.prompt_tokens >= floor else 0


def peer(
    policy: Callable[[TraceRow, Price], tuple[float, int]], work: History, exits: bool
) -> Result:
    entries = [TrueEntry(recording, cache) for recording, cache in work]
    for entry in entries:
        rows = entry.recording.rows
        for row, following in zip_longest(rows, rows[1:]):
            entry.request(row)
            if not following and (exits or entry.recording.subagent):
                continue
            cadence_s, probes = policy(row, entry.cache.price)
            for count in range(1, probes + 1):
                t_s = row.t_start_s + count * cadence_s
                if t_s < (following.t_start_s if following else math.inf):
                    entry.probe(t_s)
    return Result(entries)


def engine(settings: Settings, work: History, exits: bool) -> Result:
    return replay(work, settings, exits=exits)


def both(policy: Callable[[History, bool], Result], work: History) -> str:
    return " / ".join(f"{100 * policy(work, exits).net_share:z.1f}" for exits in (False, True))


def against_the_better_tier(trace: list[Recording], work: History) -> str:
    """`auto` on five minutes, less the cheaper of the two tiers with no probes, over that bill."""
    cache = work[0][1]
    if cache.lifetime_s != 300 or cache.price.write_long <= cache.price.write:
        return "-"
    hour = replace(cache, lifetime_s=3600, price=cache.price.writing_at("write_long"))
    best = min(no_probes(work).bill, no_probes([(each, hour) for each in trace]).bill)
    bills = (replay(work, Settings(), exits=exits).bill for exits in (False, True))
    return " / ".join(f"{100 * (best - bill) / best:z.1f}" for bill in bills)


def table(header: list[str], rows: Iterable[list[str]]) -> None:
    print(f"| {' | '.join(header)} |\n|---{'|--:' * (len(header) - 1)}|")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
    print()


def policies(trace: list[Recording]) -> None:
    columns = {
        "`auto`": partial(engine, Settings()),
        "`auto`, no limits": partial(engine, NO_LIMITS),
        "`fixed`": partial(engine, Settings(mode="fixed")),
        "aider": partial(peer, aider),
        "Pi": partial(peer, pi_warmer),
        "context-guru": partial(peer, context_guru),
    }

    def row(model: str, minutes: float) -> list[str]:
        work = history(trace, minutes, model)
        cells = (both(policy, work) for policy in columns.values())
        return [
            f"`{model}`, {minutes} min",
            *cells,
            against_the_better_tier(trace, work),
            f"{100 * oracle(work).net_share:.1f}",
        ]

    cases = [("claude-opus-5-5", minutes) for minutes in (5, 60)]
    cases += [("kimi-k3", minutes) for minutes in (5, 10, 20, 30, 60, 120)]
    table(
        ["Prices, true lifetime", *columns, "`auto` over the better tier", "Oracle"],
        starmap(row, cases),
    )


def sweep(trace: list[Recording]) -> None:
    def row(minutes: float) -> list[str]:
        results = (replay(history(trace, minutes), NO_LIMITS, exits=e) for e in (False, True))
        return [f"{minutes:.1f} min", " / ".join(f"{100 * r.net_share:z.2f}" for r in results)]

    table(["True lifetime", "`auto`"], (row(3 * 40 ** (step / 39)) for step in range(40)))


def conditions(trace: list[Recording]) -> None:
    half, usual = len(trace) // 2, history(trace, 5)
    cases = {
        "kimi-k2.6": (history(trace, 5, "kimi-k2.6"), NO_LIMITS),
        "one stray miss in ten": (history(trace, 5, stray_share=0.1), NO_LIMITS),
        "lifetime halves midway": (usual[:half] + history(trace[half:], 2.5), NO_LIMITS),
        "lifetime triples midway": (usual[:half] + history(trace[half:], 15), NO_LIMITS),
        "told 5 min, truly 60": (history(trace, 60, stated_s=300), NO_LIMITS),
    }

    def row(name: str) -> list[str]:
        results = [replay(*cases[name], exits=exits) for exits in (False, True)]
        true = (f"{100 * r.net_share:z.1f}" for r in results)
        ledger = (f"{100 * r.ledger_net / r.unprobed_bill:z.1f}" for r in results)
        return [name, " / ".join(true), " / ".join(ledger)]

    table(["From a 5 min lifetime", "True net", "Its ledger's net"], map(row, cases))


def transfer(trace: list[Recording]) -> None:
    draws = random.Random(1)

    def altered(recording: Recording, factor: float) -> Recording:
        """Each pause is rescaled and blurred, which erases the trace's favourite timeouts."""
        rows = recording.rows[:1]
        for row, following in pairwise(recording.rows):
            pause_s = max(0, following.t_start_s - row.t_start_s - row.duration_s)
            gap_s = row.duration_s + pause_s * factor * draws.lognormvariate(0, 0.4)
            rows.append(following._replace(t_start_s=rows[-1].t_start_s + gap_s))
        return replace(recording, rows=rows)

    half = len(trace) // 2
    cases = {
        "first half, prior from the second": (trace[:half], fit_prior(trace[half:])),
        "second half, prior from the first": (trace[half:], fit_prior(trace[:half])),
        "pauses x 0.4": ([altered(recording, 0.4) for recording in trace], {}),
        "pauses x 2.7": ([altered(recording, 2.7) for recording in trace], {}),
        "a new user every 8": ([replace(r, source=str(i // 8)) for i, r in enumerate(trace)], {}),
    }
    lifetimes = (5, 10, 26, 60)

    def row(name: str) -> list[str]:
        recordings, prior = cases[name]
        with patch.dict(idle_times.PRIOR, prior):
            auto = partial(engine, NO_LIMITS)
            return [name, *(both(auto, history(recordings, minutes)) for minutes in lifetimes)]

    table(["Trace", *(f"{minutes} min" for minutes in lifetimes)], map(row, cases))


def tuning(trace: list[Recording]) -> None:
    """Constants and the prior are chosen on one half of the trace, and scored on the other."""
    halves, models = (trace[0::2], trace[1::2]), ("claude-opus-5-5", "kimi-k3")
    works = [[history(half, 5, model, stated_s=300) for model in models] for half in halves]
    priors = list(map(fit_prior, halves))

    def nets(constants: tuple, fitted_on: int, half: int) -> list[float]:
        least_return, prior_returns, own_returns = constants
        weights = {"_PRIOR_RETURNS": prior_returns, "_CONVERSATION_RETURNS": own_returns}
        with (
            patch.dict(idle_times.PRIOR, priors[fitted_on]),
            patch.multiple(idle_times, **weights),
            patch.object(planner, "_LEAST_RETURN", least_return),
        ):
            runs = product(works[half], (False, True))
            return [100 * replay(work, NO_LIMITS, exits=exits).net_share for work, exits in runs]

    def row(name: str, constants: list[tuple]) -> list[str]:
        held_out = (nets(constants[half], half, 1 - half) for half in (0, 1))
        return [name, *(f"{(one + other) / 2:.2f}" for one, other in zip(*held_out, strict=True))]

    shipped = planner._LEAST_RETURN, idle_times._PRIOR_RETURNS, idle_times._CONVERSATION_RETURNS
    grid = list(product((0.95, 1.05, 1.15), (5, 12, 40), (10, 40)))
    best = [max(grid, key=lambda one, half=half: sum(nets(one, half, half))) for half in (0, 1)]
    rows = [row("as shipped", [shipped] * 2), row(f"tuned: {best}", best)]
    with patch.object(profile, "LONGEST_MARGIN_S", 5):
        rows.append(row("as shipped, with aider's margin of 5 s", [shipped] * 2))
    table(["Constants", *(f"`{m}`, {end}" for m in models for end in ("open", "closed"))], rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (policies, sweep, conditions, transfer, tuning)}
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= parts.keys():
        sys.exit(__doc__)
    recordings = read_trace(Path(sys.argv[1]))
    print("Simulated. Net saving in % of the input bill, without / with exits.\n")
    for name in sys.argv[2:] or ["policies"]:
        parts[name](recordings)
