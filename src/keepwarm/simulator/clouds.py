"""The clouds' forms of a model call: the model in the path, AWS's signatures and its stream."""

import base64
import hashlib
import hmac
import json
import re
import struct
import zlib
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote

from keepwarm.simulator.errors import ApiError

AWS_STREAM = "application/vnd.amazon.eventstream"
_BEDROCK = re.compile(r"/model/(.+)/invoke(-with-response-stream)?$")
_VERTEX = re.compile(r"/publishers/anthropic/models/(.+):(streamR|r)awPredict$")
_AZURE = re.compile(r"/deployments/([^/]+)/chat/completions$")
_MAKERS_NAME = re.compile(r"(?:.*anthropic\.)?(.+?)(?:-v\d.*|@.*)?")
_REGIONAL_PROFILE = re.compile(r"(?!global\.)[a-z-]+\.anthropic\.")
_SIGNATURE = re.compile(
    r"AWS4-HMAC-SHA256 Credential=([^/]+)/([^,]+), ?SignedHeaders=([^,]+), ?Signature=(\w+)"
)


class PlainCall(NamedTuple):
    path: str
    body: bytes
    aws_stream: bool = False


def plain_path(path: str) -> str:
    """Returns the path at which the model's maker would take this call."""
    if match := _BEDROCK.search(path) or _VERTEX.search(path):
        return "/v1/messages/count_tokens" if match[1] == "count-tokens" else "/v1/messages"
    return path


def as_plain_call(path: str, body: bytes) -> PlainCall:
    bedrock, azure = _BEDROCK.search(path), _AZURE.search(path)
    if not (match := bedrock or azure or _VERTEX.search(path)):
        return PlainCall(path, body)
    try:
        request = dict(json.loads(body))
    except (TypeError, ValueError, RecursionError) as error:
        raise ApiError("The request is no JSON object") from error
    if not azure and "anthropic_version" not in request:
        raise ApiError("anthropic_version: Field required")
    if bedrock and not request.keys().isdisjoint(("model", "stream")):
        raise ApiError("Malformed input request: extraneous key [model] or [stream]")
    name = _MAKERS_NAME.fullmatch(unquote(match[1]))
    request["model"] = name[1] if name else ""
    if bedrock:
        request["stream"] = bool(bedrock[2])
        if _REGIONAL_PROFILE.match(bedrock[1]):
            request["endpoint"] = "regional"
    return PlainCall(plain_path(path), json.dumps(request).encode(), bool(bedrock and bedrock[2]))


def aws_frame(server_sent_event: bytes) -> bytes:
    event = server_sent_event.partition(b"data: ")[2].strip()
    payload = json.dumps({"bytes": base64.b64encode(event).decode()}).encode()
    named = {":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def check_signature(
    secrets: Mapping[str, str], method: str, target: str, headers: Mapping[str, str], body: bytes
) -> None:
    """Signature Version 4, for a `target` that is the path and query as they were sent."""
    signed = _SIGNATURE.fullmatch(headers.get("Authorization", ""))
    if not signed or signed[1] not in secrets:
        raise ApiError("The security token included in the request is invalid", 403)
    key_id, scope, names, signature = signed.groups()
    path, _, query = target.partition("?")
    covered = "".join(f"{n}:{' '.join(headers.get(n, '').split())}\n" for n in names.split(";"))
    pairs = "&".join(sorted(pair if "=" in pair else f"{pair}=" for pair in query.split("&")))
    request = [method, quote(path, "/~"), pairs if query else "", covered, names, _sha256(body)]
    text = ["AWS4-HMAC-SHA256", headers.get("X-Amz-Date", ""), scope]
    key = f"AWS4{secrets[key_id]}".encode()
    for part in (*scope.split("/"), "\n".join([*text, _sha256("\n".join(request).encode())])):
        key = hmac.digest(key, part.encode(), "sha256")
    if "host" not in names.split(";") or key.hex() != signature:
        raise ApiError("The request signature we calculated does not match", 403)


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
