"""The ledger's net against the simulator's own bill, on generated days. Every figure is simulated.

Run it as `python -m bench.messy_days [DAYS] [MODE,...] [TROUBLE,... | none]`.
"""

import statistics
import sys

from tests.support.messy_days import TROUBLES, MessyDay

TURNS = 30


def figures(number: int, mode: str, troubles: list[str]) -> tuple[float, bool, float, float]:
    verdict = MessyDay(number, TURNS, troubles=troubles).judged(mode)
    wrong_sign = verdict.true_net < 0 < verdict.reported_net
    return verdict.error, wrong_sign, verdict.true_net, verdict.unprobed_bill


def main(days: str = "100", modes: str = "auto,fixed", troubles: str = ",".join(TROUBLES)) -> None:
    print("mode   median error  worst  over 5%  gain for a loss  true net  of the bill")
    for mode in modes.split(","):
        each_day = (figures(number, mode, troubles.split(",")) for number in range(int(days)))
        errors, wrong_sign, nets, bills = zip(*each_day, strict=True)
        print(
            f"{mode:<7}{statistics.median(errors):>12.2%}{max(errors):>7.1%}"
            f"{sum(error > 0.05 for error in errors):>9}{sum(wrong_sign):>17}"
            f"{f'${sum(nets):.2f}':>10}{sum(nets) / sum(bills):>13.1%}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
