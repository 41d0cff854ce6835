"""Who is behind a credential, under a name that stays when the credential is replaced."""

import re
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import urlsplit

from keepwarm.server.signing import aws_account, signature_in
from keepwarm.wire.hashing import HASHER
from keepwarm.wire.sender import Sender, read_sender, subject_of

_SHORT_LIVED = ("ya29.", "bedrock-api-key-", "ASIA")
_LASTING = ("sk-", "ABSK", "AKIA", "AIza")
_GOOGLE_PROJECT = re.compile(r"/projects/[^/]+")


def with_key_id(sender: Sender, headers: Mapping[str, str]) -> Sender:
    """Returns the sender under its AWS key's id, since a signature differs each time."""
    signature = signature_in(headers)
    return replace(sender, credentials=(signature.key_id,)) if signature else sender


def lasting(sender: Sender, url: str, *, has_login: bool = False) -> Sender:
    """Returns the sender with each token replaced by whoever pays for it. A key stays as it is.

    `has_login` says that a token of no known form comes from a login, and so will be replaced.
    """
    expires = sender.token_expires is not None
    names = (_name(one, url, expires, has_login) for one in sender.credentials)
    return replace(sender, credentials=tuple(names))


def account_at(url: str, headers: Mapping[str, str]) -> str:
    """Returns a name that is equal for calls which share a provider's limits."""
    names = lasting(with_key_id(read_sender(headers), headers), url).credentials
    return f"{urlsplit(url).netloc} {HASHER.of_secret(' '.join(sorted(set(names))))}"


def _name(credential: str, url: str, expires: bool, has_login: bool) -> str:
    if subject := subject_of(credential):
        return f"subject {subject}"
    if credential.startswith(_LASTING):
        return credential
    if not (expires or has_login or credential.startswith(_SHORT_LIVED)):
        return credential
    # It names nobody, so all such tokens that one project or host bills count as one person's.
    parts = urlsplit(url)
    project = _GOOGLE_PROJECT.search(parts.path)
    return f"billed to {aws_account(credential) or (project[0] if project else parts.netloc)}"
