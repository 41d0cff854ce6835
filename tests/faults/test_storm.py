"""Every kind of fault at once and at random, judged by what the provider saw and billed."""

import asyncio
import base64
import json
import re
from collections import Counter, defaultdict
from itertools import count
from random import Random

import pytest

from keepwarm.money import from_usd
from tests.faults.test_right_of_way import AT_ONCE, IN_FLIGHT, refusal
from tests.support.audit import assert_ledger_is_whole
from tests.support.proxy import chat, ledger_rows, running, until
from tests.support.upstream import (
    MISS_COST,
    PROBE_COST,
    USAGE,
    close,
    probes_among,
    reset,
    whole,
)

MISS = json.dumps({"usage": USAGE | {"cached_tokens": 0}}).encode()
MENDED = [AT_ONCE[1], IN_FLIGHT[1]]
REFUSALS = [*MENDED * 3, *(refusal(status, "No")[1] for status in (400, 500, 529))]
LOST = [[reset], [close], [whole(b"", "504 Late")], [whole(b"", "502 Lost")], [whole()[:-9], close]]
PROBES = "role = 'probe'"
CAP, DAILYCAP = 0.7, 1.5
GATEWAY = {"gateway": True, "secret": "a-made-up-access-token"}


def new_token(person, number):
    claims = base64.urlsafe_b64encode(json.dumps({"sub": person}).encode()).decode()
    return f"e30.{claims.rstrip('=')}.{number}"


class Provider:
    """It bills every probe whose reply it loses as a miss, and keeps its own books."""

    def __init__(self, upstream, random):
        self.upstream, self.random = upstream, random
        self.arrivals, self.bills = defaultdict(list), Counter()
        self.probing, self.wake_probes = Counter(), asyncio.Event()
        self.round, self.probed = 0, set()

    def answer(self):
        request = self.upstream.received[-1]
        person, session, id_ = re.findall(r"X-Who: (\w+) (\w+) (\w+)", request.head.decode())[0]
        if probes_among([request]):
            return self._answer_probe(person, session)
        steps = self.random.choice([[whole()]] * 22 + [[one] for one in REFUSALS] + LOST[:3])
        self.arrivals[id_].append((steps[0], (self.round, person)))
        return steps

    def _answer_probe(self, person, session):
        async def end(*_):
            self.probing[person] -= 1

        fates = [([whole()], PROBE_COST)] * 30 + [([one], 0) for one in REFUSALS[:4]]
        fates += [(steps, MISS_COST) for steps in [*LOST, [whole(MISS)]]]
        steps, cost = self.random.choice(fates)
        self.bills.update({person: cost, (person, session): cost})
        self.probing[person] += 1
        self.probed.add((self.round, person))
        return [self.wake_probes, end, *steps]


@pytest.mark.parametrize("seed", range(3))
async def test_requests_go_once_and_caps_hold_on_a_gateway_whose_tokens_rotate(
    upstream, monkeypatch, seed
):
    monkeypatch.setattr("keepwarm.server.right_of_way._PATIENCE_S", 0.05)
    random, ids, turns = Random(seed), count(), Counter()
    provider = Provider(upstream, Random(seed))
    upstream.otherwise = provider.answer

    async def turn(person, session):
        turns[person, session] += 1
        id_, request = next(ids), chat(turns[person, session], tokens=100, salt=session)
        headers = {"X-Session-Id": session, "X-Who": f"{person} {session} {id_}"}
        await proxy.post(request, key=new_token(person, id_), headers=headers)

    limits = {"cap": CAP, "dailycap": DAILYCAP, "miss": 3}
    async with running(upstream.url, spec=GATEWAY, **limits) as proxy:
        driver = proxy.proxy.driver
        for provider.round in range(30):
            # Real requests arrive while the probes that are due wait for their answers.
            provider.wake_probes = asyncio.Event()
            proxy.time.skipped += 281
            await proxy.status()
            proxy.time.skipped += 10
            await proxy.status()
            await until(lambda: provider.probing.total() or not driver.engine.is_probing)
            chosen = random.sample([(p, s) for p in ("ann", "bob") for s in "wxyz"], 4)
            await asyncio.gather(*(turn(*who) for who in chosen))
            provider.wake_probes.set()
            await until(lambda: not driver.engine.is_probing and not provider.probing.total())

    for (first_reply, when_and_whose), *again in provider.arrivals.values():
        assert len(again) <= (first_reply in MENDED and when_and_whose in provider.probed)
    assert any(len(arrivals) == 2 for arrivals in provider.arrivals.values())
    for who, bill in provider.bills.items():
        assert bill <= from_usd(DAILYCAP if who in ("ann", "bob") else CAP) + MISS_COST - PROBE_COST
    booked = Counter()
    for row in ledger_rows(PROBES):
        booked[row["payer"]] += row["cost"]
    assert len(booked) == 2 and max(booked.values()) + PROBE_COST > from_usd(DAILYCAP)
    assert booked.total() >= provider.bills["ann"] + provider.bills["bob"]
    assert_ledger_is_whole()
