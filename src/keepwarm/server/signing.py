"""AWS signatures. One covers the host, the body and the time, so it cannot just be passed on.

The proxy signs again with the user's own credentials. Whoever can make it do so can spend the
user's money, so a client must know the proxy's secret URL, or must have signed with those very
credentials.
"""

import asyncio
import hashlib
import hmac
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from aiohttp import web
from multidict import CIMultiDict

from keepwarm.control.spec import NEEDS_BOTOCORE, AwsLogin, ProxySpec, Route
from keepwarm.errors import KeepwarmError
from keepwarm.text import printable

_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 +Credential=([\w-]{1,128})/\d{8}/([a-z0-9-]{1,40})/([a-z0-9-]{1,40})"
    r"/aws4_request, *SignedHeaders=([^ ,]+), *Signature=([0-9a-f]{64})",
    re.ASCII,
)
_MODEL_SERVICES = ("bedrock", "bedrock-mantle", "aws-external-anthropic")
_BODY_HASH, _DATE, _TOKEN = "x-amz-content-sha256", "x-amz-date", "x-amz-security-token"
_PATIENCE_S = 30


class AwsSignature(NamedTuple):
    key_id: str
    region: str
    service: str
    headers: str
    """The names of those that it covers, with semicolons between them."""
    digest: str


def signature_in(headers: Mapping[str, str]) -> AwsSignature | None:
    match = _AUTHORIZATION.fullmatch(headers.get("authorization", ""))
    return AwsSignature(*match.groups()) if match else None


def signed_region(headers: Mapping[str, str]) -> str:
    signature = signature_in(headers)
    return signature.region if signature else ""


class Signer:
    def __init__(self, spec: ProxySpec) -> None:
        self._clients_are_the_user = bool(spec.secret) and not spec.gateway
        self._sources: dict[AwsLogin, _CredentialSource] = {}

    async def sign(
        self,
        route: Route,
        method: str,
        url: str,
        headers: CIMultiDict[str],
        body: Sequence[bytes],
        received: web.Request | None = None,
    ) -> None:
        """Replace the signature in `headers`, if there is one. Raises `KeepwarmError`.

        `received` is a real request as it came. A probe repeats one that was signed before.
        """
        theirs = signature_in(headers)
        if theirs is None:
            return
        if theirs.service not in _MODEL_SERVICES:
            raise KeepwarmError(f"only model calls are signed, not those for {theirs.service}")
        source = self._sources.setdefault(route.aws, _CredentialSource(route.aws))
        ours = await source.current(theirs.key_id if received else None)
        if _TOKEN not in headers and theirs.key_id != ours.access_key:
            # Two temporary keys may well be one role's. A lasting key is one identity.
            raise KeepwarmError(
                "the request is signed with another AWS key than keepwarm's; "
                "start keepwarm with the same AWS_PROFILE or AWS_ACCESS_KEY_ID as the agent"
            )
        body_hash = await asyncio.to_thread(_sha256, body)
        if received and not self._clients_are_the_user:
            _check_signed_by(ours, theirs, received, body_hash)
        if _BODY_HASH in headers:
            headers[_BODY_HASH] = body_hash
        for name in ("authorization", _DATE, _TOKEN):
            headers.popall(name, None)
        auth, request = _for_botocore(ours, theirs, method, url, headers, body_hash)
        auth.add_auth(request)
        headers.update(
            (name, request.headers[name])
            for name in ("Authorization", _DATE, _TOKEN)
            if name in request.headers
        )


def _sha256(body: Sequence[bytes]) -> str:
    running = hashlib.sha256()
    for piece in body:
        running.update(piece)
    return running.hexdigest()


def _for_botocore(
    credentials: Any,
    like: AwsSignature,
    method: str,
    url: str,
    headers: Mapping[str, str],
    body_hash: str,
) -> tuple[Any, Any]:
    """A signer and a request, for the same region, service and headers as the client's."""
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest

    covered = like.headers.split(";")
    request = AWSRequest(method, url)
    for name, value in headers.items():
        if name.lower() in covered:
            request.headers[name] = value  # This adds, so a repeated header keeps every value.
    auth = SigV4Auth(credentials, like.service, like.region)
    auth.payload = lambda _: body_hash
    return auth, request


def _check_signed_by(
    credentials: Any, theirs: AwsSignature, received: web.Request, body_hash: str
) -> None:
    url = f"http://keepwarm{received.raw_path}"  # The host comes from the headers.
    headers = received.headers
    auth, request = _for_botocore(credentials, theirs, received.method, url, headers, body_hash)
    request.context["timestamp"] = headers.get(_DATE, "")
    text = auth.string_to_sign(request, auth.canonical_request(request))
    covers_this_body = headers.get(_BODY_HASH, body_hash) == body_hash
    if not (covers_this_body and hmac.compare_digest(auth.signature(text, request), theirs.digest)):
        raise KeepwarmError(
            "`serve` signs only for a client that has the very same AWS credentials; "
            "use `keepwarm run`, or a Bedrock API key"
        )


@dataclass
class _CredentialSource:
    """Finding credentials can mean a program or a network call, so one thread does it for all."""

    login: AwsLogin
    _found: Any = None
    _clients_key: str | None = None
    _lookup: asyncio.Future[Any] | None = None

    async def current(self, clients_key: str | None) -> Any:
        if clients_key and clients_key != self._clients_key:
            # The client has logged in anew, and botocore reads its files only once.
            self._found, self._clients_key = None, clients_key
        if self._lookup is None or self._lookup.done():
            self._lookup = asyncio.ensure_future(asyncio.to_thread(self._look_up))
        try:
            return await asyncio.wait_for(asyncio.shield(self._lookup), _PATIENCE_S)
        except TimeoutError:
            raise KeepwarmError(f"finding AWS credentials took over {_PATIENCE_S} s") from None

    def _look_up(self) -> Any:
        try:
            from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
        except ImportError:
            raise KeepwarmError(NEEDS_BOTOCORE) from None
        try:
            found = self._found = self._found or _credentials_of(self.login)
            if found is None:
                raise NoCredentialsError
            return found.get_frozen_credentials()  # This renews them when they are about to expire.
        except (BotoCoreError, ClientError, OSError, RuntimeError, ValueError) as error:
            self._found = None
            raise KeepwarmError(
                f"no AWS credentials to sign with ({printable(str(error))}); log in to AWS again"
            ) from error


def _credentials_of(login: AwsLogin) -> Any:
    from botocore.session import Session

    session = Session(profile=login.profile or None)
    if login.key_id:
        session.set_credentials(login.key_id, login.secret_key, login.session_token or None)
    for name in ("config_file", "credentials_file"):
        if path := getattr(login, name):
            session.set_config_variable(name, path)
    return session.get_credentials()
