"""A request body as a user has saved it."""

import json
from collections import Counter
from typing import Any

from keepwarm.errors import KeepwarmError
from keepwarm.text import printable
from keepwarm.wire.compression import LARGEST_BODY
from keepwarm.wire.dialect import Dialect
from keepwarm.wire.document import Json, Unreadable, as_objects, as_text
from keepwarm.wire.endpoints import DIALECTS
from keepwarm.wire.request import Request, read_request

SOME_CLAUDE = "claude-unnamed"
_EXPECTED = "expected a request body: one JSON object with messages or input"


def read_saved_request(data: bytes, model: str = "") -> Request:
    """It is written compactly first, so that its layout has no say in any size or position.

    A `model` that is given takes the place of the body's own.
    """
    if len(data) > LARGEST_BODY:
        raise KeepwarmError(f"it is larger than the {LARGEST_BODY >> 20} MB that a request may be")
    try:
        body = _checked(
            json.loads(data, object_pairs_hook=_without_repeats, parse_constant=_refuse)
        )
        body["model"] = model or as_text(body.get("model")) or _unnamed_model(body)
        compact = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
        return read_request(_dialect_of(body), compact.encode(errors="replace"))
    except UnicodeDecodeError as error:
        raise KeepwarmError(f"byte {error.start:,} is not valid text; save it as UTF-8") from error
    except json.JSONDecodeError as error:
        fault = f"it is not valid JSON ({error})" if error.doc.strip() else "it is empty"
        raise KeepwarmError(f"{fault}; {_EXPECTED}") from error
    except RecursionError as error:
        raise KeepwarmError("its JSON is nested too deeply") from error
    except (Unreadable, ValueError) as error:
        raise KeepwarmError(str(error)) from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(members := dict(pairs)) < len(pairs):
        [(name, _)] = Counter(name for name, _ in pairs).most_common(1)
        raise KeepwarmError(f"an object has the field '{printable(name, 40)}' twice")
    return members


def _refuse(constant: str) -> None:
    raise KeepwarmError(f"it has {constant}, which is not a number in JSON")


def _checked(body: object) -> Json:
    if not isinstance(body, dict):
        raise KeepwarmError(f"it is not an object; {_EXPECTED}")
    if isinstance(body.get("body"), dict):  # As a batch file or a log of requests holds it.
        return _checked(body["body"])
    field = "messages" if "messages" in body else "input"
    if not (history := body.get(field)):
        found = printable(", ".join(body), 80) or "nothing"
        raise KeepwarmError(f"it has no messages, only {found}; {_EXPECTED}")
    is_plain_input = field == "input" and isinstance(history, str)
    if not is_plain_input and as_objects(history) != history:
        raise KeepwarmError(f"its {field} field is not a list of objects")
    return body


def _unnamed_model(body: Json) -> str:
    """Bedrock and Vertex have the model in the URL, but their bodies show that it is a Claude."""
    if "anthropic_version" not in body:
        raise KeepwarmError("it names no model; give one with --model")
    return SOME_CLAUDE


def cloud_of(request: Request) -> str:
    """Returns the provider that a body is made for, if it shows one."""
    cloud = as_text(request.document.get("anthropic_version")).partition("-")[0]
    return cloud if cloud in ("bedrock", "vertex") else ""


def _dialect_of(body: Json) -> Dialect:
    """The URL would tell. Where the body does not, chat and messages read it alike."""
    if "messages" not in body:
        return DIALECTS["responses"]
    tools, roles = as_objects(body.get("tools")), [m.get("role") for m in body["messages"]]
    is_chat = roles[0] in DIALECTS["chat"].system_roles or any("function" in tool for tool in tools)
    is_messages = (
        "system" in body
        or "anthropic_version" in body
        or any("input_schema" in tool for tool in tools)
        or (body["model"].startswith("claude-") and not is_chat)
    )
    return DIALECTS["messages" if is_messages else "chat"]
