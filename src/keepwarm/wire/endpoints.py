"""Which dialect a URL speaks, and which cache stands behind it."""

import re
from hashlib import sha256
from urllib.parse import urlsplit

from keepwarm.wire.chat import Chat
from keepwarm.wire.dialect import Dialect
from keepwarm.wire.messages import Messages
from keepwarm.wire.responses import Responses

DIALECTS: dict[str, Dialect] = {d.name: d for d in (Chat(), Messages(), Responses())}
_TOKEN_COUNTERS = ("/count_tokens", "/input_tokens", "/estimate-token-count")
_MAYBE_SECRET = re.compile(r"[^/]{16,}")


def dialect_at(path: str) -> Dialect | None:
    """The dialect of a model call. Any other path only passes through."""
    return next((d for d in DIALECTS.values() if path.rstrip("/").endswith(d.endpoint)), None)


def counts_tokens(path: str) -> bool:
    return path.rstrip("/").endswith(_TOKEN_COUNTERS)


def upstream_of(url: str) -> str:
    """The name under which a cache's lessons are stored.

    Clients disagree on whether a base URL ends in `/v1`, so the name leaves that out, along with
    the endpoint and anything that could hold a credential. Gateways put tokens in the path, so a
    long segment is hashed.
    """
    parts = urlsplit(url)
    path = parts.path.rstrip("/")
    if dialect := dialect_at(path):
        path = path.removesuffix(dialect.endpoint)
    path = _MAYBE_SECRET.sub(lambda long: f"~{sha256(long[0].encode()).hexdigest()[:8]}", path)
    host = parts.netloc.rpartition("@")[2].lower()
    return f"{parts.scheme}://{host}{path.removesuffix('/v1')}"
