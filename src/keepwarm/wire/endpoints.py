"""What a URL says: which dialect it speaks, which model it names, and which cache is behind it."""

import re
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from keepwarm.wire.chat import Chat
from keepwarm.wire.dialect import Dialect
from keepwarm.wire.messages import Messages
from keepwarm.wire.responses import Responses

DIALECTS: dict[str, Dialect] = {d.name: d for d in (Chat(), Messages(), Responses())}
_TOKEN_COUNTERS = (
    "/count_tokens",
    "/input_tokens",
    "/estimate-token-count",
    "/count-tokens",
    "/count-tokens:rawPredict",
)
_MAYBE_SECRET = re.compile(r"[^/]{16,}")
_VERTEX_HOST = re.compile(r"([a-z0-9-]+-)?aiplatform(\.(us|eu)\.rep)?\.googleapis\.com")
_VERTEX_LOCATION = re.compile(r"/locations/([a-z0-9-]{1,40})/")
_BEDROCK_CATALOGUE = ("/inference-profiles", "/foundation-models")


class _ModelPath(NamedTuple):
    """A path in which the model stands between `before` and one of two endings."""

    dialect: str
    before: str
    whole: str
    streamed: str


_MODEL_PATHS = (
    _ModelPath("messages", "/model/", "/invoke", "/invoke-with-response-stream"),  # Bedrock
    _ModelPath("messages", "/publishers/anthropic/models/", ":rawPredict", ":streamRawPredict"),
    _ModelPath("chat", "/deployments/", "/chat/completions", "/chat/completions"),  # Azure
)


class Endpoint(NamedTuple):
    dialect: Dialect
    base: str
    """The path up to the part that selects the dialect."""
    model: str
    """Empty where only the body names it."""
    unstreamed: str
    """The path at which the same call gets its reply in one piece."""


def endpoint_at(path: str) -> Endpoint | None:
    """Returns the endpoint of a model call, or None for a path that only passes through."""
    trimmed = path.rstrip("/")
    if counts_tokens(trimmed):
        return None
    for form in _MODEL_PATHS:
        for ending in (form.whole, form.streamed):
            if trimmed.endswith(ending) and form.before in (stem := trimmed.removesuffix(ending)):
                base, _, model = stem.rpartition(form.before)
                return Endpoint(DIALECTS[form.dialect], base, unquote(model), stem + form.whole)
    for dialect in DIALECTS.values():
        if trimmed.endswith(dialect.endpoint):
            return Endpoint(dialect, trimmed.removesuffix(dialect.endpoint), "", path)
    return None


def dialect_at(path: str) -> Dialect | None:
    endpoint = endpoint_at(path)
    return endpoint.dialect if endpoint else None


def counts_tokens(path: str) -> bool:
    return path.rstrip("/").endswith(_TOKEN_COUNTERS)


def upstream_of(url: str) -> str:
    """Returns the name under which a cache's lessons are stored.

    Clients disagree on whether a base URL ends in `/v1`, so the name leaves that out, along with
    the endpoint and anything that could hold a credential. Gateways put tokens in the path, so a
    long segment is hashed.
    """
    parts = urlsplit(url)
    endpoint = endpoint_at(parts.path)
    path = endpoint.base if endpoint else parts.path.rstrip("/")
    path = _MAYBE_SECRET.sub(lambda long: f"~{sha256(long[0].encode()).hexdigest()[:8]}", path)
    host = parts.netloc.rpartition("@")[2].lower()
    return f"{parts.scheme}://{host}{path.removesuffix('/v1')}"


def vertex_host(location: str) -> str:
    if location in ("us", "eu"):
        return f"aiplatform.{location}.rep.googleapis.com"
    prefix = "" if location == "global" else f"{location}-"
    return f"{prefix}aiplatform.googleapis.com"


def destination(base_url: str, rest: str, signed_region: str = "") -> str:
    """Returns where a request goes: the route's URL, and the rest of its path.

    A cloud's client picks a host for each request, but sends all of them to a base URL that it
    is given. So on a cloud's own hosts, that choice is made here, from what the request says.
    """
    if not rest.startswith(("/model/", "/projects/", "/v1/projects/", *_BEDROCK_CATALOGUE)):
        return base_url + rest
    host = urlsplit(base_url).netloc
    chosen = host
    if _VERTEX_HOST.fullmatch(host) and (location := _VERTEX_LOCATION.search(rest)):
        chosen = vertex_host(location[1])
    elif bedrock := re.fullmatch(r"bedrock-runtime(-fips)?\.([a-z0-9-]+)\.amazonaws\.com", host):
        service = "bedrock" if rest.startswith(_BEDROCK_CATALOGUE) else "bedrock-runtime"
        chosen = f"{service}{bedrock[1] or ''}.{signed_region or bedrock[2]}.amazonaws.com"
    return base_url.replace(host, chosen, 1) + rest
