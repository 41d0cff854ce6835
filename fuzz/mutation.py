"""Flipping bytes in JSON mostly gives what is not JSON, so half the mutations swap one value."""

import json
import re
from random import Random

ODD_VALUES = (
    *("null", "true", "false", "0", "1", "-1", "0.5", "-0.0", "1e-320", "1e308", "1e999"),
    *("1000000000", str(2**63), str(2**64), "9" * 400, "9" * 5000),
    *('""', '"1"', '"NaN"', '"1e999999"', '"-1"', r'"\u0000\u001b"', r'"\ud83d"', '"é😀"'),
    *("[]", "[null]", "[[]]", "[{}]", "{}", '{"type":[]}', '{"message":{}}'),
    *("[" * depth + "]" * depth for depth in (300, 980, 990, 1100)),
    *('{"content":[' * depth + "]}" * depth for depth in (200, 490)),
)
_BEFORE_VALUE = re.compile(r'"\s*:\s*|\[\s*')


def with_odd_value(data: bytes, random: Random) -> bytes | None:
    """One JSON value, anywhere in the data, replaced by an odd one or by another of its own."""
    text = data.decode("latin-1")
    starts = [match.end() for match in _BEFORE_VALUE.finditer(text)]
    try:
        old, other = (_value_at(text, random.choice(starts)) for _ in range(2))
    except (IndexError, ValueError, RecursionError):
        return None
    new = data[other] if random.random() < 0.3 else random.choice(ODD_VALUES).encode()
    return data[: old.start] + new + data[old.stop :]


def _value_at(text: str, start: int) -> slice:
    return slice(start, json.JSONDecoder().raw_decode(text, start)[1])
