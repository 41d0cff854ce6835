"""Who sent a request: which agent, in which session, on whose account."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from keepwarm.text import printable
from keepwarm.wire.document import Document, as_object, as_text, loads
from keepwarm.wire.hashing import HASHER, keyed_hash
from keepwarm.wire.parts import read_parts

OWN_HEADERS = "x-keepwarm-"
"""Headers that begin so are meant for the proxy, and never reach the provider."""
SESSION_HEADER = "x-keepwarm-session"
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
LONGEST_NAME = 128


@dataclass(frozen=True, slots=True)
class Sender:
    agent: str
    session: str
    """Empty where the request names none."""
    subagent: str
    purpose: str
    """`compaction` or `side` where the agent says so; empty for a request of its conversation."""
    credentials: tuple[str, ...] = field(repr=False)
    workspace: str
    plan_login: bool
    """A Claude or ChatGPT subscription, whose terms leave keepwarm only to observe."""

    def account(self, *, logins_rotate: bool) -> str:
        """A keyed hash that is equal for requests which may share a cache entry.

        A key is its own account. A login's token is replaced every few minutes, so a login is
        known by the subject inside its token, or else by the session that it is used in.
        """
        token = self.credentials[0] if self.credentials else ""
        identity = "\n".join(self.credentials)
        if self.plan_login or (logins_rotate and not token.startswith("sk-")):
            identity = subject_of(token) or self.session or identity
        return HASHER.of_secret(f"{identity}\n{self.workspace}")

    def payer(self, secret: str) -> str:
        """A keyed hash of the very credential, which outlasts a restart, as its caps must."""
        key = hashlib.sha256(secret.encode()).digest()
        return keyed_hash("\n".join(sorted(set(self.credentials))), key)[:16]


def read_sender(headers: Mapping[str, str], body: Document | None = None) -> Sender:
    """Headers are looked up in lower case."""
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
    purpose = headers.get("x-keepwarm-purpose") or _codex_purpose(headers)
    if not purpose and body and _is_aside(agent, body):
        purpose = "side"
    return Sender(
        agent=agent,
        session=printable(session, LONGEST_NAME),
        subagent=printable(_subagent(headers, session), LONGEST_NAME),
        purpose=purpose,
        credentials=credentials,
        workspace=" ".join(headers.get(name, "") for name in _ACCOUNT_HEADERS),
        plan_login="chatgpt-account-id" in headers
        or "oauth-" in headers.get("anthropic-beta", "")
        or any(token.startswith("sk-ant-oat") for token in credentials),
    )


def _subagent(headers: Mapping[str, str], session: str) -> str:
    named = headers.get("x-keepwarm-agent") or headers.get("x-claude-code-agent-id")
    if named or SESSION_HEADER in headers:
        return named or ""
    # opencode and Codex give a subagent an id of its own, beside that of the session.
    thread = headers.get("x-session-id") or headers.get("thread-id") or session
    return "" if thread == session else thread


def _is_aside(agent: str, body: Document) -> bool:
    if agent == "opencode":  # Its title comes seconds before the first request that has tools.
        return not body.items_of("tools")
    if agent != "claude":
        return False
    # Its suggestions and recaps add one message to the history, and leave it unmarked.
    last_two = read_parts(body.items_of("messages")[-2:], sort_keys=True)
    return [part.is_marked for part in last_two] == [True, False]


def _codex_purpose(headers: Mapping[str, str]) -> str:
    try:
        turn = as_object(loads(headers.get("x-codex-turn-metadata", "{}").encode()))
    except ValueError:
        return ""
    if turn.get("request_kind") == "compaction":
        return "compaction"
    is_side = turn.get("request_kind") == "prewarm" or turn.get("thread_source") == "thread_title"
    return "side" if is_side else ""


def subject_of(token: str) -> str:
    """Whose JSON web token this is, or nothing if it is not one."""
    try:
        _, claims, _ = token.split(".")
        fields = as_object(loads(base64.urlsafe_b64decode(claims + "==")))
    except ValueError:
        return ""
    return str(fields.get("sub") or fields.get("user_id") or "")
