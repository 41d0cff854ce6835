"""One conversation, played with probes and without. Every figure is read from the ledgers."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from keepwarm.demo.stage import Script, SimulatedRoute, scratch_home, staged
from keepwarm.durations import format_duration
from keepwarm.engine.calls import Role
from keepwarm.money import Money, format_usd, to_usd
from keepwarm.store import files
from keepwarm.store.reading import read_ledger
from keepwarm.store.rows import Row, Sums, added, sums_of

ROUTE = SimulatedRoute("kimi", "kimi-k3", lifetime_s=300)
# The last is too long to bridge, so that the demo also shows probes that bought nothing.
IDLE_PERIODS_S = (45, 7 * 60, 12 * 60, 2 * 60, 9 * 60, 16 * 60, 70 * 60)
_FIRST_TOKENS = 80_000
_MOST_CALLS = 1000


class PlayedTurn(NamedTuple):
    request: Row
    probes: int
    """Those sent in the idle period before it."""
    cost: Money
    """Of the request and those probes."""


@dataclass(frozen=True)
class Playback:
    turns: list[PlayedTurn]
    sums: Sums

    @property
    def paid(self) -> Money:
        return self.sums.bill + self.sums.spent


async def play(*, probes: bool) -> Playback:
    script = Script("demo", ROUTE, "keepwarm-demo", time.time(), ROUTE.model)
    start = script.at
    script.ask(0, _FIRST_TOKENS)
    for away_s in IDLE_PERIODS_S:
        script.ask(away_s)
    with scratch_home():
        async with staged([ROUTE], start, probes=probes) as stage:
            await stage.play(script.cues)
        with read_ledger(files.ledger_file()) as ledger:
            rows = ledger.latest_calls(_MOST_CALLS)[::-1]
    return Playback(list(_turns(rows)), added(map(sums_of, rows)))


def as_json(without: Playback, probed: Playback) -> dict[str, Any]:
    return {
        "simulated": True,
        "model": ROUTE.model,
        "lifetime_s": ROUTE.lifetime_s,
        "without_probes": _run_as_json(without),
        "with_probes": _run_as_json(probed),
        "difference_usd": to_usd(without.paid - probed.paid),
    }


def in_words(without: Playback, probed: Playback) -> Iterator[str]:
    yield "One conversation through the real proxy, twice. The provider is simulated:"
    lifetime = format_duration(ROUTE.lifetime_s)
    yield f"{ROUTE.model} at its list price, with a cache that lives {lifetime}. No waiting."
    yield ""
    yield f"{'':22}{'Without probes':<25}With probes"
    yield _columns("Idle", "Tokens", "Cache", "Cost", "Probes", "Cache", "Cost")
    for away_s, cold, warm in zip((0, *IDLE_PERIODS_S), without.turns, probed.turns, strict=True):
        yield _columns(
            format_duration(away_s) if away_s else "-", f"{cold.request.prompt_tokens:,}",
            _fate(cold.request), format_usd(cold.cost),
            str(warm.probes or "-"), _fate(warm.request), format_usd(warm.cost),
        )  # fmt: skip
    yield ""
    yield f"Simulated bill without probes: {format_usd(without.paid)}"
    sums, difference = probed.sums, without.paid - probed.paid
    verdict = f"{abs(difference) / without.paid:.0%} {'less' if difference >= 0 else 'more'}"
    yield f"Simulated bill with probes:    {format_usd(probed.paid)}, which is {verdict}"
    spent, saved = format_usd(sums.spent), format_usd(sums.saved)
    net = format_usd(sums.net, signed=True)
    yield f"The second run's ledger: spent {spent} on probes, saved {saved}, net {net}."
    yield ""
    yield "Probes stop once a return is too unlikely to pay, so some entries still expire."
    yield "Your own idle times decide what you gain or lose: `keepwarm whatif` reads them."


def _turns(rows: list[Row]) -> Iterator[PlayedTurn]:
    probes: list[Row] = []
    for row in rows:
        if row.role == Role.PROBE:
            probes.append(row)
        else:
            yield PlayedTurn(row, len(probes), sum(call.cost or 0 for call in (*probes, row)))
            probes = []


def _fate(request: Row) -> str:
    return "rescued" if request.saved else request.cause.removesuffix("_request") or request.outcome


def _columns(*cells: str) -> str:
    return "{:>6}{:>10}      {:<9}{:>8}        {:>6}  {:<9}{:>8}".format(*cells)


def _run_as_json(run: Playback) -> dict[str, Any]:
    return {
        "requests": run.sums.requests,
        "probes": run.sums.probes,
        "rescues": run.sums.rescues,
        "bill_usd": to_usd(run.sums.bill),
        "spent_usd": to_usd(run.sums.spent),
        "total_usd": to_usd(run.paid),
        "saved_usd": to_usd(run.sums.saved),
        "net_usd": to_usd(run.sums.net),
        "turns": [
            {
                "pause_s": away_s,
                "probes": turn.probes,
                "prompt_tokens": turn.request.prompt_tokens,
                "cached_tokens": turn.request.cached_tokens,
                "cause": turn.request.cause or None,
                "total_usd": to_usd(turn.cost),
            }
            for away_s, turn in zip((0, *IDLE_PERIODS_S), run.turns, strict=True)
        ],
    }
