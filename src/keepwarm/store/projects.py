"""A name for each folder that agents work in, which tells it from the others without its path.

The first folder called `app` is `app`, the next is `globex/app`, and one that shares both names is
`globex/app (2)`. A name is taken by a file of keyed hashes: its own and the path's.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from keepwarm.store import files
from keepwarm.wire.hashing import keyed_hash


def project_name(folder: Path) -> str:
    """Returns the same name for a folder each time, or its own name if nothing can be stored."""
    with suppress(OSError):
        key, taken = files.hash_key(), files.state_folder() / "projects"
        owner = keyed_hash(str(folder), key)
        for name in _candidates(folder):
            if files.write_once(taken / keyed_hash(name, key), owner) == owner.encode():
                return name
    return folder.name


def _candidates(folder: Path) -> Iterator[str]:
    yield folder.name
    yield (longer := f"{folder.parent.name}/{folder.name}")
    yield from (f"{longer} ({number})" for number in count(2))
