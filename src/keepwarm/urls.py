"""Route names and upstream URLs, as people type them."""

import ipaddress
import re
from functools import lru_cache
from urllib.parse import urlsplit

from keepwarm.errors import UsageError

_ROUTE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
_PLAIN_URL = re.compile(r"https?://[!-~]+", re.IGNORECASE)


def check_route_name(name: str) -> str:
    if not _ROUTE_NAME.fullmatch(name):
        raise UsageError(f"route name {name[:80]!r}: expected letters, digits, '-', '_' or '.'")
    return name


def route_name_for(provider: str) -> str:
    """With no dots, since Pi would take a host's name for that host even in the path."""
    return "-".join(re.findall(r"[A-Za-z0-9][A-Za-z0-9_]*", provider))[:60] or "custom"


def parse_base_url(text: str) -> str:
    """The URL without a closing slash. An error never repeats it, since it may hold a key."""
    url = text.strip().rstrip("/")
    try:
        parts = urlsplit(url)
        valid = _PLAIN_URL.fullmatch(url) and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UsageError("expected a URL such as https://api.moonshot.ai/v1")
    if "@" in parts.netloc or "?" in url or "#" in url:
        raise UsageError("expected a base URL with no user name, query or fragment")
    return parts.geturl()


@lru_cache(maxsize=256)
def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def is_local(url: str) -> bool:
    return is_loopback(urlsplit(url).hostname)


def is_exposed(url: str) -> bool:
    """Whether a credential sent to this URL would cross a network in the clear."""
    return url.startswith("http://") and not is_local(url)
