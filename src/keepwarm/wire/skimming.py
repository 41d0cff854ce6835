"""Each request repeats nearly all of the one before, so only its two ends need to be parsed."""

from collections import OrderedDict
from typing import NamedTuple

from xxhash import xxh3_64

from keepwarm.wire.dialect import Dialect
from keepwarm.wire.hashing import HASHER
from keepwarm.wire.request import Request, Skipped, read_request

_BLOCK = 2**14
_MOST_PRECEDENTS = 512
_MAY_CHANGE = 4
"""The last few messages, among which agents move their cache markers."""


class _Precedent(NamedTuple):
    """In any body that starts with the same `length` bytes, these messages can be skipped."""

    length: int
    digest: int
    """Of the bytes past the last whole block. The blocks' own hash is its key."""
    skipped: Skipped


class Skimmer:
    """Gives the same outline as `read_request`. It keeps only hashes, and belongs to one thread."""

    def __init__(self) -> None:
        self._precedents: OrderedDict[int, _Precedent] = OrderedDict()

    def read(self, dialect: Dialect, body: bytes) -> Request:
        keys = _block_keys(dialect, body)
        found = self._take(keys, body)
        request = read_request(dialect, body, found.skipped if found else None)
        precedent = _precedent_in(request) or found
        if precedent and precedent.length >= _BLOCK:
            self._precedents[keys[precedent.length // _BLOCK - 1]] = precedent
            if len(self._precedents) > _MOST_PRECEDENTS:
                self._precedents.popitem(last=False)
        return request

    def _take(self, keys: list[int], body: bytes) -> _Precedent | None:
        for key in reversed(keys):
            precedent = self._precedents.get(key)
            if precedent and precedent.digest == _digest_of_rest(body, precedent.length):
                return self._precedents.pop(key)
        return None


def _precedent_in(request: Request) -> _Precedent | None:
    # The first message is always read, since it ends the system prompt. So is one that is known
    # to be there before any that may change, since the last two can mark a side request.
    parsed, outline, before = request.sections.history, request.outline, request.skipped
    tail = _MAY_CHANGE + 1
    if len(parsed) <= tail + 1:
        return None
    starts = request.document.item_starts(request.dialect.history_field)[-len(parsed) :]
    skipped = Skipped(
        span=range(before.span.start if before else starts[1], starts[-tail]),
        messages=len(outline.history) - tail - 1,
        outline=outline,
    )
    length = starts[-_MAY_CHANGE]
    return _Precedent(length, _digest_of_rest(request.document.body, length), skipped)


def _block_keys(dialect: Dialect, body: bytes) -> list[int]:
    """For each whole block, a hash of the body up to its end."""
    running, view, keys = xxh3_64(dialect.name.encode(), HASHER.seed), memoryview(body), []
    for end in range(_BLOCK, len(body) + 1, _BLOCK):
        running.update(view[end - _BLOCK : end])
        keys.append(running.intdigest())
    return keys


def _digest_of_rest(body: bytes, length: int) -> int:
    return HASHER.of_bytes(body[length - length % _BLOCK : length])
