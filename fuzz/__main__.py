"""Runs each target in a process of its own, since libFuzzer exits when it is done."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from fuzz import TARGETS

WORK = Path(".fuzz")
"""What the fuzzers have learned, which the next run builds on, and their findings."""


def main() -> int:
    parser = argparse.ArgumentParser("python -m fuzz", description="Fuzz keepwarm's readers.")
    parser.add_argument("targets", nargs="*", help=f"any of {', '.join(TARGETS)}; default: all")
    parser.add_argument("--seconds", type=int, default=8, help="for each target; default: 8")
    parser.add_argument("--seed", type=int, default=1, help="0 picks one; default: 1")
    options = parser.parse_args()
    if unknown := set(options.targets) - set(TARGETS):
        parser.error(f"no such target: {', '.join(sorted(unknown))}")
    if options.seconds < 1:
        parser.error("--seconds must be at least 1")
    passed = [fuzz(name, options.seconds, options.seed) for name in options.targets or TARGETS]
    return 0 if all(passed) else 1


def fuzz(name: str, seconds: int, seed: int) -> bool:
    corpus = WORK / name
    corpus.mkdir(parents=True, exist_ok=True)
    flags = {
        "max_total_time": seconds,
        "seed": seed,
        "timeout": 10,  # An input that takes this many seconds is a finding too.
        "artifact_prefix": f"{corpus}-",
        "print_final_stats": 1,
    }
    command = [sys.executable, "-m", "fuzz.worker", name, str(corpus)]
    command += [f"-{flag}={value}" for flag, value in flags.items()]
    run = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    )
    inputs = re.search(r"number_of_executed_units: (\d+)", run.stdout)
    if run.returncode == 0 and inputs:
        print(f"{name}: {int(inputs[1]):,} inputs, no finding", flush=True)
        return True
    print(re.sub(r"(?m)^(#\d|INFO:|WARNING: Failed to find|stat::).*\n", "", run.stdout))
    print(f"{name}: FAILED. To repeat a finding: python -m fuzz.worker {name} FILE", flush=True)
    return False


if __name__ == "__main__":
    sys.exit(main())
