"""AWS signatures. One covers the host, the body and the time, so it cannot just be passed on.

The proxy signs again with the user's own credentials. Whoever can make it do so can spend the
user's money, so a client must know the proxy's secret URL, or must have signed with those very
credentials. And the proxy signs only as the sender, so that no other identity acts or pays.
"""

import asyncio
import base64
import hashlib
import hmac
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from aiohttp import web
from cachetools import LRUCache
from multidict import CIMultiDict

from keepwarm.control.spec import NEEDS_BOTOCORE, ProxySpec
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
_TEMPORARY_KEY = re.compile(r"ASIA([Q-Z2-7][A-Z2-7]{15})")
_CLAUDE_CODE = ("claude-cli/", "aws-sdk-js/")
_MOST_KEYS = 256
_OTHER_IDENTITY = (
    "the request is signed with other AWS credentials than keepwarm's, and it will not change who "
    "pays; give the program and keepwarm the same AWS_ACCESS_KEY_ID, or use a Bedrock API key"
)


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


def aws_account(key_id: str) -> str:
    """Returns the account's number, which a temporary key's id holds without being documented."""
    match = _TEMPORARY_KEY.fullmatch(key_id)
    if match is None:
        return ""
    return f"{(int.from_bytes(base64.b32decode(match[1])) >> 39) % 2**40:012}"


class Signer:
    def __init__(self, spec: ProxySpec) -> None:
        self._clients_are_the_user = bool(spec.secret) and not spec.gateway
        self._follows_claude = self._clients_are_the_user and spec.agent == "claude"
        self._source = _CredentialSource()

    async def sign(
        self,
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
        source = self._source
        if received:
            is_claude = headers.get("user-agent", "").startswith(_CLAUDE_CODE)
            await source.adopt(theirs.key_id, has_our_login=is_claude and self._follows_claude)
        ours = await source.of_sender(theirs.key_id)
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

    _by_sender: LRUCache[str, Any] = field(default_factory=lambda: LRUCache(_MOST_KEYS))
    """For each key that has signed a request, botocore's credentials of the same identity."""
    _thread: ThreadPoolExecutor = field(
        default_factory=lambda: ThreadPoolExecutor(1, "keepwarm-aws")
    )

    async def adopt(self, key_id: str, *, has_our_login: bool) -> None:
        """Find the sender's own credentials, or refuse.

        A login such as SSO gives each program a key of its own for one role. Only the agent whose
        settings we read is known to use our login, and even its key must be of the same account.
        """
        if key_id in self._by_sender:
            return
        # Anew, since the sender may have logged in again, and botocore reads its files only once.
        found = await self._off_loop(_usual_credentials)
        our_key = (await self._off_loop(found.get_frozen_credentials)).access_key
        is_issued = hasattr(found, "refresh_needed") and aws_account(our_key)
        is_same_role = has_our_login and is_issued and aws_account(our_key) == aws_account(key_id)
        if key_id != our_key and not is_same_role:
            raise KeepwarmError(_OTHER_IDENTITY)
        self._by_sender[key_id] = found

    async def of_sender(self, key_id: str) -> Any:
        """Returns the sender's credentials, renewed if need be but never another login's."""
        if (found := self._by_sender.get(key_id)) is None:
            raise KeepwarmError(_OTHER_IDENTITY)
        return await self._off_loop(found.get_frozen_credentials)

    async def _off_loop(self, look_up: Callable[[], Any]) -> Any:
        try:
            async with asyncio.timeout(_PATIENCE_S):
                return await asyncio.wrap_future(self._thread.submit(_explained, look_up))
        except TimeoutError:
            raise KeepwarmError(f"finding AWS credentials took over {_PATIENCE_S} s") from None


def _explained(look_up: Callable[[], Any]) -> Any:
    try:
        from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
    except ImportError:
        raise KeepwarmError(NEEDS_BOTOCORE) from None
    try:
        if (found := look_up()) is None:
            raise NoCredentialsError
    except (BotoCoreError, ClientError, OSError, RuntimeError, ValueError) as error:
        raise KeepwarmError(
            f"no AWS credentials to sign with ({printable(str(error))}); log in to AWS again"
        ) from error
    return found


def _usual_credentials() -> Any:
    from botocore.session import Session

    return Session().get_credentials()
