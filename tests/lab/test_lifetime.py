import random
from collections import Counter

import pytest

from keepwarm.lab.clock import VirtualClock
from keepwarm.lab.plan import Choices
from keepwarm.lab.protocol import LifetimeDesign
from keepwarm.learning.lifetime_grid import LifetimeGrid
from tests.support.lab import run_simulated


async def measure(design=None, **options):
    return await run_simulated(design or LifetimeDesign(), Choices(), **options)


@pytest.mark.parametrize(("lifetime", "seed"), [(300, 1), (1100, 2), (3600, 3)])
async def test_the_lifetime_is_found_despite_stray_misses(lifetime, seed):
    result, received = await measure(lifetime=lifetime, miss_rate=0.1, seed=seed)
    found = result.as_json()

    assert found["lifetime_s"] == pytest.approx(lifetime, rel=0.1)
    assert found["low_s"] <= lifetime <= found["high_s"]
    assert 0.8 * lifetime < found["safe_s"] < lifetime
    assert len(received) <= 100
    chances = [point["hit_chance"] for point in found["curve"]]
    assert chances == sorted(chances, reverse=True)
    assert all(point["low"] <= point["hit_chance"] <= point["high"] for point in found["curve"])


async def test_each_prefix_is_read_once_at_its_true_age():
    result, received = await measure()
    assert max(Counter(call.body for call in received).values()) == 2

    times = {}
    for score, call in zip(result.scores, received, strict=True):
        times.setdefault(score.sample, []).append(call.time)
    for sample in result.analysis.figures["samples"]:
        written, read = times[sample["sample"]]
        assert sample["age_s"] == pytest.approx(read - written, abs=2)
    assert received[-1].time - received[0].time < 4 * 300  # They waited side by side.


async def test_a_lifetime_outside_the_range_is_given_as_a_bound():
    longer, _ = await measure(LifetimeDesign(60, 600), lifetime=5000)
    shorter, _ = await measure(LifetimeDesign(60, 600), lifetime=10)

    assert (longer.as_json()["lifetime_s"], longer.as_json()["high_s"]) == (None, None)
    assert 500 < longer.as_json()["safe_s"] < 610
    assert (shorter.as_json()["lifetime_s"], shorter.as_json()["safe_s"]) == (None, None)
    assert "--min-age" in shorter.findings[0]


async def test_a_server_with_unknown_blocks_is_judged_against_its_own_best():
    result, _ = await measure(where={"model": "my-model"}, zero_when_cold=True)
    assert result.as_json()["lifetime_s"] == pytest.approx(300, rel=0.1)


@pytest.mark.parametrize(
    ("options", "calls", "why"),
    [
        ({"miss_rate": 1}, 6, "caching did not work"),
        ({"where": {"model": "my-model"}}, 1, "no cache field"),
        ({"faults": [500] * 3}, 3, "the control failed"),
    ],
)
async def test_nothing_waits_unless_the_control_shows_caching(options, calls, why):
    result, received = await measure(**options)
    assert (len(received), result.as_json()["lifetime_s"]) == (calls, None)
    assert why in result.run.stopped


async def test_a_failed_read_is_no_miss():
    result, _ = await measure(faults=["ok"] * 18 + [500])
    assert [(call.sample, call.role) for call in result.failed] == [("wave-1-1", "read")]
    assert all(sample["hit"] for sample in result.as_json()["samples"] if sample["age_s"] < 290)


class Laptop(VirtualClock):
    """Its wall clock jumps once, 100 seconds in, and its monotonic clock does not."""

    tick_s = 1.0

    def __init__(self, jump_s):
        super().__init__()
        self.jump_s = jump_s

    def wall(self):
        return super().wall() + self.jump_s * (self.skipped > 100)


async def test_sleep_ends_the_run_and_records_no_false_age():
    result, received = await measure(clock=Laptop(7200))
    assert "the machine slept" in result.run.stopped
    assert received[-1].time - received[0].time < 110
    assert all(sample["hit"] for sample in result.as_json()["samples"])


async def test_a_clock_set_back_changes_no_age():
    clock = Laptop(-3600)
    result, _ = await run_simulated(LifetimeDesign(60, 200), Choices(), clock=clock)
    assert result.run.stopped is None
    assert max(sample["age_s"] for sample in result.as_json()["samples"]) < 210


def test_a_gradual_fade_is_told_from_a_cliff():
    chance, fading, cliff = random.Random(0), LifetimeGrid(60, 7200), LifetimeGrid(60, 7200)
    for _ in range(60):
        age = 60 * 120 ** chance.random()
        fading.observe(age, chance.random() < 0.5 ** (age / 900))
        cliff.observe(age, age < 900)

    assert fading.fades and not cliff.fades
    assert fading.lifetime().low < 900 < fading.lifetime().high
    assert fading.age_reached_by(0.95) < 400 < cliff.age_reached_by(0.95)
