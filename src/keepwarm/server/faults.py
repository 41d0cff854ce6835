"""Keeps keepwarm's own faults away from real traffic."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("keepwarm")


@contextmanager
def contained(what: str) -> Iterator[None]:
    """Log the fault and go on. Its message is left out, since it could quote a prompt."""
    try:
        yield
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        kind = type(error).__name__
        log.error("%s failed: %s at %s:%s", what, kind, place.filename, place.lineno)
