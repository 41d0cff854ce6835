"""Runs the engine's policy on recorded history, against a simulated provider.

history = [(recording, Cache("kimi-k3", price, lifetime_s=300)) for recording in recordings]
replay(history, Settings(mode="auto")).net, oracle(history).net
"""

from keepwarm.replay.baselines import no_probes, oracle
from keepwarm.replay.driver import replay
from keepwarm.replay.provider import Cache, Result
from keepwarm.replay.trace import Recording, TraceRow, read_trace

__all__ = [
    "Cache",
    "Recording",
    "Result",
    "TraceRow",
    "no_probes",
    "oracle",
    "read_trace",
    "replay",
]
