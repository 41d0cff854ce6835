"""Who sent a request: which agent, in which session, on whose account."""

import base64
import enum
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from keepwarm.text import printable
from keepwarm.wire.document import Document, Json, as_object, as_text, loads
from keepwarm.wire.hashing import HASHER, keyed_hash

OWN_HEADERS = "x-keepwarm-"
"""Headers that begin so are meant for the proxy, and never reach the provider."""
SESSION_HEADER = "x-keepwarm-session"
LOGIN_HEADER = "x-keepwarm-login"
PROJECT_HEADER = "x-keepwarm-project"
_PAYER_HEADER = "x-keepwarm-payer"
_SESSION_HEADERS = (
    SESSION_HEADER,
    "x-claude-code-session-id",
    "x-parent-session-id",
    "x-session-id",
    "session-id",
    "x-session-affinity",
)
_CREDENTIAL_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_ACCOUNT_HEADERS = ("openai-organization", "openai-project", "anthropic-workspace-id")
_AGENTS = {
    "pi/": "pi",
    "kimi-code": "kimi",
    "claude-cli/": "claude",
    "codex": "codex",
    "opencode/": "opencode",
}
_VERSION = re.compile(r"/(\d{1,5}\.\d{1,5}\.\d{1,5})")
LONGEST_NAME = 128


class Purpose(enum.StrEnum):
    """What the agent says that a request is for."""

    UNSTATED = ""
    TURN = "turn"
    """The conversation will go on from it."""
    SIDE = "side"
    COMPACTION = "compaction"
    """If it succeeds, the history is replaced by a summary."""


_CLAUDE_CLASSES = {
    "main": Purpose.TURN,
    "auxiliary": Purpose.SIDE,
    "compaction": Purpose.COMPACTION,
}


@dataclass(frozen=True, slots=True)
class Sender:
    agent: str
    session: str
    """Empty where the request names none."""
    subagent: str
    purpose: Purpose
    credentials: tuple[str, ...] = field(repr=False)
    workspace: str
    plan_login: bool
    """A Claude or ChatGPT subscription, whose terms leave keepwarm only to observe."""
    project: str = ""
    payer_name: str = ""
    """These two are labels for reports, and decide nothing."""
    version: str = ""
    """Of a known agent."""

    def account(self, *, logins_rotate: bool) -> str:
        """Returns a keyed hash that is equal for requests which may share a conversation.

        A key is its own account. A login's token is replaced every few minutes, so a login is
        known by the subject inside its token, or else by the session that it is used in.
        """
        return self._identity(logins_rotate, anonymous=self.session)

    def cache_owner(self, *, logins_rotate: bool) -> str:
        """Returns whose cache it uses. Logins that name nobody are taken for one person's."""
        return self._identity(logins_rotate, anonymous="a login")

    @property
    def token_expires(self) -> float | None:
        """The Unix time that the credential itself names, if it is a JSON web token."""
        expires = _claims_of(self.credentials[0]).get("exp") if self.credentials else None
        return expires if isinstance(expires, int | float) and 0 < expires < 2**40 else None

    def payer(self, secret: str) -> str:
        """Returns a keyed hash of the very credential, which outlasts a restart as caps must."""
        key = hashlib.sha256(secret.encode()).digest()
        return keyed_hash("\n".join(sorted(set(self.credentials))), key)[:16]

    def _identity(self, logins_rotate: bool, *, anonymous: str) -> str:
        token = self.credentials[0] if self.credentials else ""
        identity = "\n".join(self.credentials)
        if self.plan_login or (logins_rotate and not token.startswith("sk-")):
            identity = subject_of(token) or anonymous or identity
        return HASHER.of_secret(f"{identity}\n{self.workspace}")


def read_sender(headers: Mapping[str, str], body: Document | None = None) -> Sender:
    """Reads who sent a request, from headers that are looked up in lower case."""
    credentials = tuple(
        headers[name].rpartition(" ")[2] for name in _CREDENTIAL_HEADERS if headers.get(name)
    )
    session = next((headers[name] for name in _SESSION_HEADERS if headers.get(name)), "")
    cache_key = as_text(body.get("prompt_cache_key")) if body else ""
    # Kimi Code's cache key is its session. Other programs share one key among conversations.
    if not session and cache_key.startswith("session_"):
        session = cache_key
    user_agent = headers.get("user-agent", "").lower()
    agent = next((name for mark, name in _AGENTS.items() if user_agent.startswith(mark)), "")
    purpose = _stated_purpose(headers)
    if not purpose and body and _is_preliminary(agent, body):
        purpose = Purpose.SIDE
    return Sender(
        agent=agent,
        version=found[1] if agent and (found := _VERSION.search(user_agent)) else "",
        session=printable(session, LONGEST_NAME),
        subagent=printable(_subagent(headers, session), LONGEST_NAME),
        purpose=purpose,
        credentials=credentials,
        workspace=" ".join(headers.get(name, "") for name in _ACCOUNT_HEADERS),
        plan_login="chatgpt-account-id" in headers
        or LOGIN_HEADER in headers
        or "oauth-" in headers.get("anthropic-beta", "")
        or any(token.startswith("sk-ant-oat") for token in credentials),
        project=printable(headers.get(PROJECT_HEADER, ""), LONGEST_NAME),
        payer_name=printable(headers.get(_PAYER_HEADER, ""), LONGEST_NAME),
    )


def _is_preliminary(agent: str, body: Document) -> bool:
    """opencode's title and Claude Code's checks of a model come before any request with tools."""
    is_check = agent == "claude" and body.get("max_tokens") == 1
    return (agent == "opencode" or is_check) and not body.items_of("tools")


def _subagent(headers: Mapping[str, str], session: str) -> str:
    named = headers.get("x-keepwarm-agent") or headers.get("x-claude-code-agent-id")
    if named or SESSION_HEADER in headers:
        return named or ""
    # opencode and Codex give a subagent an id of its own, beside that of the session.
    own = (["x-opencode-session-id"] if "x-parent-session-id" in headers else []) + [
        "x-session-id",
        "thread-id",
    ]
    thread = next(filter(None, map(headers.get, own)), session)
    return "" if thread == session else thread


def _stated_purpose(headers: Mapping[str, str]) -> Purpose:
    if own := headers.get("x-keepwarm-purpose"):
        return next((purpose for purpose in Purpose if purpose == own), Purpose.SIDE)
    if request_class := headers.get("x-claude-code-request-class"):
        return _CLAUDE_CLASSES.get(request_class, Purpose.UNSTATED)
    try:
        turn = as_object(loads(headers.get("x-codex-turn-metadata", "{}").encode()))
    except ValueError:
        return Purpose.UNSTATED
    if turn.get("request_kind") == "compaction":
        return Purpose.COMPACTION
    is_side = turn.get("request_kind") == "prewarm" or turn.get("thread_source") == "thread_title"
    return Purpose.SIDE if is_side else Purpose.UNSTATED


def subject_of(token: str) -> str:
    """Returns whose JSON web token this is, or nothing if it is not one."""
    claims = _claims_of(token)
    return str(claims.get("sub") or claims.get("user_id") or "")


def _claims_of(token: str) -> Json:
    try:
        _, claims, _ = token.split(".")
        return as_object(loads(base64.urlsafe_b64decode(claims + "==")))
    except ValueError:
        return {}
