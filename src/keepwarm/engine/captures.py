"""All that the engine knows of a request that is kept for its probes."""


class Replayable:
    """A request in memory. The engine reads these facts, and hands it back with each probe."""

    output_tokens: int = 1
    """The most output that its probe can be billed for."""
    has_fallback: bool = False
    """Its probe has a plainer form, for a host that refuses the cheapest."""
    is_rebuilt: bool = False
    """The agent builds and sends its probes itself. `policy/rebuilt.py` has the rules for those."""
    only_held: bool = False
    """It is a login's, which is probed during the user's hold and at no other time."""

    @property
    def size(self) -> int:
        """The bytes that it takes, roughly, with its headers, hashes and bookkeeping."""
        return 8192
