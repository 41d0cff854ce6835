"""The ledger's net against the simulator's own bill, on generated days. Every figure is simulated.

Run it as `python -m bench.messy_days [DAYS]`.
"""

import statistics
import sys

from tests.support.messy_days import MessyDay
from tests.support.workday import judged


def main(days: int) -> None:
    print("mode   days  median error  worst  over 5%  gain for a loss  true net of the bill")
    for mode in ("auto", "fixed", "smart"):
        scripts = (MessyDay(number, turns=30) for number in range(days))
        figures = [
            (v.error, v.true_net < 0 < v.reported_net, v.true_net, v.unprobed_bill)
            for day in scripts
            for v in [judged(day.script, mode=mode, route__up__lifetime="5m")]
        ]
        errors, wrong_sign, nets, bills = zip(*figures, strict=True)
        print(
            f"{mode:<7}{days:>4}{statistics.median(errors):>14.2%}{max(errors):>7.1%}"
            f"{sum(error > 0.05 for error in errors):>9}{sum(wrong_sign):>17}"
            f"{sum(nets) / sum(bills):>22.1%}"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
