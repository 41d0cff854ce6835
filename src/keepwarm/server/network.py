"""The authorities that a provider's certificate may come from."""

import os
import ssl
import sys

from keepwarm.control.network import Network


def trusting_the_users_authorities(network: Network | None = None) -> ssl.SSLContext:
    """Returns the system's, and those that the agent would have trusted on its own."""
    openssl = ssl.get_default_verify_paths()
    paths = set((network or Network.read(os.environ)).authorities)
    if sys.platform == "linux" and openssl.cafile:
        # This file is the system's store. truststore would read it again for each connection,
        # and hold up every stream for some 20 ms.
        context = ssl.create_default_context()
        paths.discard(openssl.cafile)
    else:
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if folder := os.environ.get("SSL_CERT_DIR"):
            context.load_verify_locations(capath=folder)
    for path in paths:
        try:
            context.load_verify_locations(path)
        except OSError:
            continue  # Node, too, goes on without a file that it cannot read.
    return context
