"""A provider with a real prefix cache, for the demo, the lab and the tests.

`Provider` is the core: a request and the time go in, a reply comes out. `Simulator` serves it over
HTTP. Nothing here is shared with `keepwarm.wire`, so that one mistake cannot pass on both sides.
"""

from keepwarm.simulator.faults import Fault
from keepwarm.simulator.provider import Provider, Reply
from keepwarm.simulator.rules import STYLES, Rules, rules_for
from keepwarm.simulator.server import Call, Simulator

__all__ = ["STYLES", "Call", "Fault", "Provider", "Reply", "Rules", "Simulator", "rules_for"]
