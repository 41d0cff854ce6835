"""Ledgers written row by row, and the commands that read them."""

import json
import time

from click.testing import CliRunner

from keepwarm.cli import main
from keepwarm.money import from_usd
from keepwarm.store.ledger import Ledger
from keepwarm.store.rows import Row, day_of

HOSTILE = "=1+1,<script>alert(1)</script>\"'[red]x[/red]{{7*7}}$a$\x1b[2J\n"
"""Live in a spreadsheet, a page, rich, a template, a chart and a terminal, unless kept as text."""


def call(at=None, *, cost="0.03", saved=0, unverified=0, extra=0, **fields):
    """A request that hit, unless told otherwise. Amounts are in dollars."""
    at = time.time() - 60 if at is None else at
    usual = dict.fromkeys(Row._fields) | Row._field_defaults | {
        "at": at, "day": day_of(at), "process": "p", "payer": "", "agent": "pi",
        "session": "s", "conversation": f"c-{fields.get('session', 's')}",
        "route": "kimi", "upstream": "https://api.moonshot.ai", "model": "kimi-k3", "tier": "5m",
        "role": "main", "outcome": "hit", "prompt_tokens": 100_000, "cached_tokens": 100_000,
        "cost": cost and from_usd(cost), "estimated": False, "notional": False,
        "saved": from_usd(saved), "unverified": from_usd(unverified),
        "cause": "", "detail": "", "extra": from_usd(extra),
    }  # fmt: skip
    return Row(**usual | fields)


def miss(at=None, cause="first_request", **fields):
    return call(at, **{"cost": "0.3", "outcome": "miss", "cached_tokens": 0} | fields, cause=cause)


def probe(at=None, **fields):
    return call(at, role="probe", **fields)


def record(*rows):
    with Ledger() as ledger:
        ledger.record(list(rows))


def keepwarm(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def reported(*flags):
    return json.loads(keepwarm("report", "--json", *flags).stdout)
