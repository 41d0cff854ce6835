"""Token counts, in one shape for every dialect."""

from dataclasses import dataclass

from keepwarm.wire.document import Json, Unreadable, as_object

_MOST_TOKENS = 10**9


@dataclass(frozen=True, slots=True)
class Usage:
    prompt: int
    """The whole prompt, with what was read from the cache and written to it."""
    cached: int | None
    """None where the reply has no cache field. Whether that means zero depends on the provider."""
    output: int = 0
    written: int = 0
    written_long: int = 0
    """The part of `written` that went to the long-lived tier."""
    reasoning: int | None = None
    model: str = ""
    """Of a pass that another model ran."""
    passes: "tuple[Usage, ...]" = ()
    """Where one reply took several model calls, each of them. The counts above are their sums."""
    final_pass: "Usage | None" = None
    tool_uses: tuple[tuple[str, int], ...] = ()
    """How often the provider ran each of its own tools."""

    def __post_init__(self) -> None:
        if (self.cached or 0) > self.prompt:
            raise Unreadable(
                f"more cached tokens ({self.cached}) than prompt tokens ({self.prompt})"
            )
        if (self.cached or 0) + self.written > self.prompt or self.written_long > self.written:
            raise Unreadable("the cache reads and writes add up to more than the prompt tokens")

    @property
    def last_pass(self) -> "Usage":
        """The pass that saw the conversation as it now stands, and so sizes its prefix."""
        return self.final_pass or self

    @property
    def did_paid_work(self) -> bool:
        """Whether more was billed than one reading of the prompt and its answer."""
        return bool(self.tool_uses) or len(self.passes) > 1

    @property
    def uncached(self) -> int:
        return self.prompt - (self.cached or 0) - self.written


def count(fields: Json, *paths: str) -> int | None:
    """The token count at the first of these dotted paths that has one."""
    for path in paths:
        value: object = fields
        for name in path.split("."):
            value = as_object(value).get(name)
        if value is None:
            continue
        if type(value) not in (int, float) or not isinstance(value, int | float):
            raise Unreadable(f"{path} is not a number")
        if not 0 <= value <= _MOST_TOKENS or value != int(value):
            raise Unreadable(f"{path} is not a whole number from 0 to {_MOST_TOKENS:,}")
        return int(value)
    return None


def required_count(fields: Json, *paths: str) -> int:
    value = count(fields, *paths)
    if value is None:
        raise Unreadable(f"the usage has no {paths[0]}")
    return value
