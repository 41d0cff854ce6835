"""The ledger's net against the simulator's own bill, on generated days. Every figure is simulated.

Run it as `python -m bench.messy_days [DAYS] [MODE,...] [TROUBLE,... | none]`.
"""

import math
import statistics
import sys

from tests.support.messy_days import TROUBLES, MessyDay

TURNS = 30


def figures(number: int, mode: str, troubles: list[str]) -> tuple[float, float, float, float]:
    """Returns a day's error, above zero if too much was reported, its two nets and its bill."""
    verdict = MessyDay(number, TURNS, troubles=troubles).judged(mode)
    error = math.copysign(verdict.error, verdict.reported_net - verdict.true_net)
    return error, verdict.true_net, verdict.reported_net, verdict.unprobed_bill


def main(days: str = "100", modes: str = "auto,fixed", troubles: str = ",".join(TROUBLES)) -> None:
    print(
        "mode   true net  reported      bill  days with a loss  median error  worst"
        "  over 5% high  over 5% low  gain for a loss"
    )
    for mode in modes.split(","):
        each_day = (figures(number, mode, troubles.split(",")) for number in range(int(days)))
        errors, nets, reported, bills = zip(*each_day, strict=True)
        dollars = "".join(f"{f'${sum(each):.2f}':>10}" for each in (nets, reported, bills))
        sizes = list(map(abs, errors))
        flattered = sum(net < 0 < told for net, told in zip(nets, reported, strict=True))
        print(
            f"{mode:<5}{dollars}{sum(net < 0 for net in nets):>18}"
            f"{statistics.median(sizes):>14.2%}{max(sizes):>7.1%}"
            f"{sum(error > 0.05 for error in errors):>14}"
            f"{sum(error < -0.05 for error in errors):>13}{flattered:>17}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
