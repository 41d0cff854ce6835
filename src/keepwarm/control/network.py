"""A program's way out to the network: its HTTP proxies, and the authorities that it trusts."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import Self
from urllib.parse import SplitResult, urlsplit

from msgspec import Struct

from keepwarm.errors import KeepwarmError
from keepwarm.urls import is_loopback

HTTPS = ("https_proxy", "HTTPS_PROXY")
HTTP = ("http_proxy", "HTTP_PROXY")
ALL = ("all_proxy", "ALL_PROXY")
EXEMPT = ("no_proxy", "NO_PROXY")
AUTHORITIES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
NETWORK_VARIABLES = (*HTTPS, *HTTP, *ALL, *EXEMPT, *AUTHORITIES)


class SocksRefused(KeepwarmError, OSError):
    """Going round the user's proxy could show their traffic to a network that they avoid."""


class Network(Struct, frozen=True):
    """Programs read the same variables in different ways, so each agent says what it would do."""

    https_proxy: str = ""
    http_proxy: str = ""
    no_proxy: str = ""
    authorities: tuple[str, ...] = ()
    """Files of certificates that are trusted besides the system's."""

    @classmethod
    def read(
        cls,
        variables: Mapping[str, object],
        *,
        https: Sequence[str] = HTTPS + ALL,
        http: Sequence[str] = HTTP + ALL,
        no_proxy: Sequence[str] = EXEMPT,
        authorities: Sequence[str] = AUTHORITIES,
    ) -> Self:
        """Reads the first variable that is set of each list. The defaults are Python's."""

        def values(names: Sequence[str]) -> list[str]:
            return [str(variables[name]).strip() for name in names if variables.get(name)]

        firsts = (next(iter(values(names)), "") for names in (https, http, no_proxy))
        return cls(next(firsts), next(firsts), next(firsts), tuple(values(authorities)))

    def proxy_for(self, url: str) -> str | None:
        """Returns the HTTP proxy that a request takes. Raises `SocksRefused` for a SOCKS one."""
        parts = urlsplit(url)
        proxy = self.https_proxy if parts.scheme == "https" else self.http_proxy
        stays_here = parts.scheme == "http" and is_loopback(parts.hostname)
        exempt = self.no_proxy.lower().replace(",", " ").split()
        if not proxy or stays_here or any(_covers(entry, parts) for entry in exempt):
            return None
        scheme, has_scheme, _ = proxy.lower().partition("://")
        if has_scheme and scheme.startswith("socks"):
            raise SocksRefused(
                f"the way to {parts.hostname} is a SOCKS proxy, which keepwarm cannot use; set "
                f"{parts.scheme.upper()}_PROXY to an HTTP proxy, or add that host to NO_PROXY"
            )
        return proxy if has_scheme else f"http://{proxy}"

    def __repr__(self) -> str:
        return "Network(...)"  # A proxy's URL can hold a password.


def _covers(entry: str, url: SplitResult) -> bool:
    """Whether an entry of NO_PROXY is this host, a domain or range that it lies in, or `*`."""
    host, domain = url.hostname or "", entry.lstrip("*.")
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    with_port = f"{host}:{url.port or (443 if url.scheme == 'https' else 80)}"
    return entry == "*" or any(f".{name}".endswith(f".{domain}") for name in (host, with_port))
