"""Runs the engine's policy on recorded history, against a simulated provider.

`trace` reads the history, `provider` bills it, and `driver` runs the policy over it:

    history = [(recording, Cache("kimi-k3", price, lifetime_s=300)) for recording in recordings]
    replay(history, Settings(mode="auto")).net, oracle(history).net
"""
