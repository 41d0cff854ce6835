"""Where, inside one message or tool, two requests first differ."""

import json
from os.path import commonprefix
from typing import Any, NamedTuple


class Difference(NamedTuple):
    offset: int
    """The number of characters that both sides share."""
    old: str
    new: str


def difference(old_part: Any, new_part: Any) -> Difference:
    """Counted in the text where only that differs, since text is what people search in."""
    old, new = _text_of(old_part), _text_of(new_part)
    if old == new or not (old and new):
        old, new = (json.dumps(part, ensure_ascii=False) for part in (old_part, new_part))
    return Difference(len(commonprefix([old, new])), old, new)  # noqa: RUF071


def _text_of(part: Any) -> str:
    if isinstance(part, dict):
        return _text_of(part.get("content", part.get("text")))
    if isinstance(part, list):
        return "\n".join(map(_text_of, part))
    return part if isinstance(part, str) else ""
