"""Recheck the hashes and costs of a keepwarm lab bundle, with Python's standard library alone.

Unpack the bundle, read this file, and run `python3 check.py`.
"""

import csv
import hashlib
import json
import sys
from decimal import Decimal
from pathlib import Path
from typing import Any

CACHED = (
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "cached_tokens",
    "prompt_cache_hit_tokens",
    "cache_read_input_tokens",
    "timings.cache_n",
)
WRITTEN = (
    "prompt_tokens_details.cache_write_tokens",
    "prompt_tokens_details.cache_creation_input_tokens",
    "prompt_tokens_details.created_cache_tokens",
    "input_tokens_details.cache_write_tokens",
    "cache_creation_input_tokens",
)
WRITTEN_LONG = (
    "cache_creation.ephemeral_1h_input_tokens",
    "input_tokens_details.cache_write_tokens_details.ttl_12h_tokens",
)


def count(usage: dict[str, Any], *paths: str) -> int:
    for path in paths:
        value: Any = usage
        for name in path.split("."):
            value = (value or {}).get(name)
        if value is not None:
            return int(value)
    return 0


def usage_in(events: Path) -> dict[str, Any]:
    """A stream repeats and revises its counts; the last one present wins."""
    usage: dict[str, Any] = {}
    for line in events.read_bytes().splitlines():
        data = json.loads(line).get("data") or {}
        for holder in (
            *(data.get("choices") or []),
            data.get("message"),
            data.get("response"),
            data,
        ):
            if isinstance(holder, dict):
                fields = {"timings": holder.get("timings"), **(holder.get("usage") or {})}
                usage.update({name: n for name, n in fields.items() if n is not None})
    return usage


def cost(usage: dict[str, Any], dialect: str, rates: dict[str, str]) -> Decimal:
    cached, written, long = (count(usage, *paths) for paths in (CACHED, WRITTEN, WRITTEN_LONG))
    if dialect == "messages":
        uncached = count(usage, "input_tokens")
    elif prompt := count(usage, "prompt_tokens", "input_tokens"):
        uncached = prompt - cached - written
    else:
        uncached = count(usage, "timings.prompt_n")
    output = count(usage, "completion_tokens", "output_tokens", "timings.predicted_n")
    tokens = {"input": uncached, "read": cached, "output": output}
    tokens |= {"write": written - long, "write_long": long}
    return sum((n * Decimal(rates[name]) for name, n in tokens.items()), Decimal()) / 1_000_000


def main(folder: Path) -> int:
    listed = json.loads((folder / "manifest.json").read_bytes())["files"]
    wrong = []
    for name, entry in listed.items():
        data = (folder / name).read_bytes() if (folder / name).is_file() else None
        if data is None or entry != {
            "bytes": len(data),
            "sha256": hashlib.sha256(data).hexdigest(),
        }:
            wrong.append(f"{name}: missing or changed")
    if wrong:
        print(*wrong, sep="\n")
        return 1

    protocol, total = json.loads((folder / "protocol.json").read_bytes()), Decimal()
    for row in csv.DictReader((folder / "ledger.csv").read_text().splitlines()):
        if row["cost_usd"]:
            usage = usage_in(folder / f"calls/{int(row['call']):03}/events.jsonl")
            due = cost(usage, protocol["dialect"], protocol["price"]["usd_per_million_tokens"])
            total += due
            if (due, total) != (Decimal(row["cost_usd"]), Decimal(row["total_usd"])):
                print(f"ledger.csv: call {row['call']} should cost ${due:f}, making ${total:f}")
                return 1
    costs = f"The calls cost ${total:f}." if protocol["price"] else "The model had no price."
    print(f"{len(listed)} files match the manifest. {costs}")
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(__file__).parent))
