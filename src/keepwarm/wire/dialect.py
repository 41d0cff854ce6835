"""What a wire format must be able to say. Each format has a module of its own."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from keepwarm.wire.document import Document, Json, as_object
from keepwarm.wire.usage import Usage


@dataclass(slots=True)
class ReplyFacts:
    """What the events of one reply have said so far."""

    usage: Json = field(default_factory=dict)
    model: str = ""
    finish_reason: str = ""
    wants_tool: bool = False
    error: Json | None = None

    def merge_usage(self, fields: object) -> None:
        """Streams repeat and revise their counts. The last one present wins, zero included."""
        if fields:
            self.usage.update({k: v for k, v in as_object(fields).items() if v is not None})


class Dialect(ABC):
    name: str
    endpoint: str
    """The end of the path that selects this dialect."""
    history_field: str
    system_field: str | None
    """Where the system prompt stands, if it is not among the first messages."""
    system_roles: tuple[str, ...] = ("system", "developer")
    cap_fields: tuple[str, ...]

    @abstractmethod
    def take_facts(self, message: Json, facts: ReplyFacts) -> None:
        """Take the facts from one stream event, or from a whole unstreamed reply."""

    @abstractmethod
    def usage(self, fields: Json) -> Usage:
        """Read a usage object. Raises `Unreadable` if its counts are missing or impossible."""

    @abstractmethod
    def answer_in(self, message: Json) -> str:
        """The visible text in one event or whole reply. Reasoning is not visible."""

    @abstractmethod
    def is_stateful(self, request: Document) -> bool:
        """Whether the request builds on, or adds to, a conversation that the provider stores."""

    @abstractmethod
    def has_server_tools(self, request: Document, tool_types: frozenset[str]) -> bool:
        """Whether the provider itself could run, and bill, a tool while it answers."""

    def error(self, message: str) -> Json:
        """An error body that this dialect's clients can show."""
        return {"error": {"message": message, "type": "api_error", "param": None, "code": None}}
