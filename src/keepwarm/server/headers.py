"""Which headers cross the proxy."""

from multidict import CIMultiDict, CIMultiDictProxy

from keepwarm.wire.sender import OWN_HEADERS

_HOP_BY_HOP = frozenset(
    {
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
        "host",
        "expect",
    }
)


def end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    named = {name.strip() for name in ",".join(headers.getall("connection", ())).lower().split(",")}
    kept: CIMultiDict[str] = CIMultiDict()
    # aiohttp's client drops a repeated header whose name differs in case.
    spellings: dict[str, str] = {}
    for name, value in headers.items():
        lower = name.lower()
        if lower not in _HOP_BY_HOP and lower not in named and not lower.startswith(OWN_HEADERS):
            kept.add(spellings.setdefault(lower, name), value)
    return kept
