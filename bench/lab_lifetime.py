"""How close does `keepwarm lab lifetime` come to a simulated cache's true lifetime?

Each run is the real experiment with its default settings, over HTTP against the simulator, on a
virtual clock. One read in ten misses inside the lifetime. Exits 1 unless, at every lifetime, nine
runs in ten come within 10% with at most 100 calls.
"""

import argparse
import asyncio
import sys
from statistics import median

from keepwarm.engine.settings import Settings
from keepwarm.lab.clock import VirtualClock
from keepwarm.lab.conduct import conduct
from keepwarm.lab.plan import Choices, freeze
from keepwarm.lab.protocol import LifetimeDesign
from keepwarm.lab.result import LabResult
from keepwarm.lab.runner import Progress
from keepwarm.lab.target import resolve
from keepwarm.simulator import Simulator

MINUTES = (5, 6.5, 8, 10, 13, 17, 22, 30, 37, 45, 60)
CALL_S = 2.0
HEADINGS = "lifetime|within 10%|worst error|interval holds|safe is safe|calls|most|lifetimes waited"


class SlowCalls(Progress):
    """A real provider takes seconds to answer, during which the other prefixes age."""

    def __init__(self, clock):
        self.clock = clock

    def called(self, score):
        self.clock.skipped += CALL_S


async def measure(lifetime_s, miss_rate, seed):
    clock = VirtualClock()
    switches = {"lifetime": lifetime_s, "miss_rate": miss_rate, "seed": seed}
    async with Simulator(clock=clock.wall, **switches) as simulator:
        target = resolve(Settings(), url=simulator.url, model="kimi-k3")
        run = freeze(target, LifetimeDesign(), Choices())
        await conduct(run, target, SlowCalls(clock), clock)
    return {
        **LabResult.of(run).analysis.figures,
        "calls": len(run.records),
        "waited": clock.skipped,
    }


def row(minutes, runs):
    """A run that gives no lifetime counts as wrong by all of it."""
    truth = minutes * 60
    errors = [abs((run["lifetime_s"] or 0) / truth - 1) for run in runs]
    close = sum(error <= 0.1 for error in errors)
    held = sum((run["low_s"] or 0) <= truth <= (run["high_s"] or 0) for run in runs)
    safe = sum(0 < (run["safe_s"] or 0) <= truth for run in runs)
    calls = [run["calls"] for run in runs]
    cells = (
        f"{minutes}m",
        f"{close}/{len(runs)}",
        f"{max(errors):.1%}",
        f"{held}/{len(runs)}",
        f"{safe}/{len(runs)}",
        f"{median(calls):.0f}",
        max(calls),
        f"{median(run['waited'] for run in runs) / truth:.1f}",
    )
    return cells, close >= 0.9 * len(runs) and max(calls) <= 100


def show(cells):
    headings = HEADINGS.split("|")
    print(
        *(f"{cell:>{len(h)}}" for cell, h in zip(cells, headings, strict=True)),
        sep="  ",
        flush=True,
    )


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20, help="for each lifetime")
    parser.add_argument("--miss-rate", type=float, default=0.1)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    print(f"Simulated, with stray misses at {options.miss_rate:.0%}")
    show(HEADINGS.split("|"))
    met = True
    for place, minutes in enumerate(MINUTES):
        first = options.seed + place * options.runs
        seeds = range(first, first + options.runs)
        cells, good = row(
            minutes, [await measure(minutes * 60, options.miss_rate, s) for s in seeds]
        )
        show(cells)
        met &= good
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
