"""What a day's real requests would have cost without probes, by the simulator's own bill."""

import math
from dataclasses import dataclass

from keepwarm.simulator import SimulatedProvider, clouds


def replayed(style, requests, **switches):
    """A fresh simulator's replies to these requests, each sent at its own time."""
    provider = SimulatedProvider(style, **switches)
    plain = [clouds.as_plain_call(each.path.partition("?")[0], each.content) for each in requests]
    return [
        provider.post(call.path, call.body, request.time)
        for call, request in zip(plain, requests, strict=True)
    ]


@dataclass
class Return:
    """The tokens that a request read after a pause, and those it would have read otherwise."""

    name: str
    read: int
    without_probes: int
    with_no_pause: int
    least_share: float = 1.0

    @property
    def rescued(self):
        return self.without_probes < self.least_share * self.with_no_pause <= self.read


@dataclass
class Bills:
    """In dollars."""

    with_probes: float
    without_probes: float
    returns: list[Return]

    @property
    def true_net(self):
        return self.without_probes - self.with_probes

    def summary(self, reported_net):
        warm = sum(each.rescued for each in self.returns)
        return (
            f"{warm} of {len(self.returns)} returns warm, ${self.with_probes:.3f} with probes, "
            f"${self.without_probes:.3f} without, net ${self.true_net:.3f}, "
            f"reported ${reported_net:.3f}"
        )

    def assert_that_probes_paid(self, reported_net):
        assert self.returns
        cold = [each for each in self.returns if not each.rescued]
        assert not cold, cold
        assert self.true_net > 0, self
        assert abs(reported_net - self.true_net) <= 0.05 * self.true_net, (reported_net, self)


def compare_bills(style, bill, requests, returns, least_share=1.0):
    """`returns` maps a pause's name to two places in `requests`: the ones before and after it."""
    unprobed = replayed(style, requests)

    def judged(name, left, back):
        forever = {"lifetime": math.inf, "long_lifetime": math.inf}
        _, at_once = replayed(style, [requests[left], requests[back]], **forever)
        read = (each.cached_tokens for each in (requests[back], unprobed[back], at_once))
        return Return(name, *read, least_share)

    unprobed_bill = sum(reply.usd for reply in unprobed)
    every = [judged(name, *places) for name, places in returns.items()]
    return Bills(float(bill), float(unprobed_bill), every)
