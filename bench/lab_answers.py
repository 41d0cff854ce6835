"""How often does a lab experiment give a false answer on a flaky cache? All of it is simulated.

Run it as `python -m bench.lab_answers [RUNS]`. It exits with 1 if any rate is above 5%.
"""

import asyncio
import sys

from keepwarm.lab.plan import Choices
from keepwarm.lab.protocol import LifetimeDesign, RenewalDesign
from tests.support.lab import run_simulated

LIFETIME_S = 300
MISS_RATES = (0.1, 0.3, 0.5)
# The experiment, the truth about the cache, and what would be a false answer.
CASES = {
    "`renewal` says yes, and reads do not renew": (
        RenewalDesign(LIFETIME_S),
        {"renews": False},
        lambda found: found["renews"] is True,
    ),
    "`renewal` says no, and reads renew": (
        RenewalDesign(LIFETIME_S),
        {},
        lambda found: found["renews"] is False,
    ),
    "`lifetime` calls an age safe that is not": (
        LifetimeDesign(),
        {},
        lambda found: (found["safe_s"] or 0) > LIFETIME_S,
    ),
}


async def false_answers(case: str, miss_rate: float, runs: int) -> int:
    design, truth, is_false = CASES[case]
    count = 0
    for seed in range(runs):
        cache = {"lifetime": LIFETIME_S, "miss_rate": miss_rate, "seed": seed, **truth}
        result, _ = await run_simulated(design, Choices(), **cache)
        count += is_false(result.analysis.figures)
    return count


async def main(runs: int) -> bool:
    print(f"| Of {runs} runs | {' | '.join(f'{rate:.0%} stray misses' for rate in MISS_RATES)} |")
    print("|---" + "|--:" * len(MISS_RATES) + "|")
    worst = 0
    for case in CASES:
        counts = [await false_answers(case, rate, runs) for rate in MISS_RATES]
        print(f"| {case} | {' | '.join(map(str, counts))} |", flush=True)
        worst = max(worst, *counts)
    return worst > 0.05 * runs


if __name__ == "__main__":
    sys.exit(asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 100)))
