"""The figures of one call, computed from its record."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, TypeAlias

from keepwarm.lab.protocol import Protocol, sha256
from keepwarm.lab.record import Record, RecordedEvent, Run
from keepwarm.lab.redact import REASONING_CHARS
from keepwarm.money import Money, to_usd
from keepwarm.providers.bills import TokenCosts
from keepwarm.text import printable
from keepwarm.wire.dialect import ReplyFacts
from keepwarm.wire.document import Json, Unreadable, as_object, as_text
from keepwarm.wire.endpoints import DIALECTS
from keepwarm.wire.failure import Failure, Trouble, read_failure
from keepwarm.wire.reply import take_facts
from keepwarm.wire.usage import Usage

Outcome: TypeAlias = Literal["hit", "partial", "miss", "unknown", "failed"]

_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")
_SHARED_OPENING = 0.1  # Any two prompts begin alike, so a miss can report a few cached tokens.


@dataclass(frozen=True)
class Score:
    """The fields are those of `--json`, but for the last three."""

    number: int
    sample: str
    role: str
    marker: str
    prefix_sha256: str
    started_s: float
    requested_model: str
    returned_model: str | None
    status: int | None
    outcome: Outcome
    error: str | None
    prompt_tokens: int | None
    cached_tokens: int | None
    written_tokens: int | None
    completion_tokens: int | None
    reasoning_tokens: int | None
    reasoning_chars: int
    first_event_ms: float | None
    first_answer_ms: float | None
    wall_ms: float
    events: int
    done: bool
    parse_errors: int
    finish_reason: str | None
    answer: str
    exact_answer: bool
    bill: TokenCosts | None
    charged: Money
    """Against the budget: the cost, or the highest cost of a call that may have been billed."""
    failure: Failure | None

    @property
    def cost(self) -> Money | None:
        return self.bill.total if self.bill else None

    def as_json(self) -> Json:
        fields = asdict(self)
        del fields["bill"], fields["charged"], fields["failure"]
        return {**fields, "cost_usd": None if self.cost is None else to_usd(self.cost)}


def scores_of(run: Run) -> list[Score]:
    return [score(run, number) for number in range(1, len(run.records) + 1)]


def score(run: Run, number: int) -> Score:
    protocol, record = run.protocol, run.records[number - 1]
    response, dialect = record.response, DIALECTS[protocol.dialect]
    messages = [(event.at_ms, event.data) for event in record.events if event.data is not None]
    facts = ReplyFacts()
    for _, message in messages:
        take_facts(dialect, message, facts)
    spoken = [(at_ms, dialect.answer_in(message)) for at_ms, message in messages]
    answer = "".join(text for _, text in spoken)
    done = any(map(_ends_stream, record.events))

    usage, failure = None, _failure(record, facts, finished=done or bool(facts.finish_reason))
    try:
        usage = protocol.reading.rules.interpret(dialect.usage(facts.usage))
    except Unreadable as error:
        failure = failure or Failure(Trouble.TRANSIENT, str(error))
    bill = protocol.price.price.token_costs(usage) if protocol.price and usage else None
    # Refusals are free. A call that broke off may have been billed beyond what it last reported.
    refused = not response.sent or (response.status or 0) >= 300
    highest = (protocol.highest_call_cost() or 0) if failure and not refused else 0
    return Score(
        number=number,
        sample=response.step.sample,
        role=response.step.role,
        marker=response.step.marker,
        prefix_sha256=sha256(protocol.prefix_for(response.step, run.template).encode()),
        started_s=response.started_s,
        requested_model=protocol.model,
        returned_model=printable(facts.model) or None,
        status=response.status,
        outcome=_outcome(usage, protocol) if usage and not failure else "failed",
        error=failure.message if failure else None,
        prompt_tokens=usage.prompt if usage else None,
        cached_tokens=usage.cached if usage else None,
        written_tokens=usage.written if usage else None,
        completion_tokens=usage.output if usage else None,
        reasoning_tokens=usage.reasoning if usage else None,
        reasoning_chars=sum(_reasoning_chars(m) for _, m in messages if not _repeats_text(m)),
        first_event_ms=record.events[0].at_ms if record.events else None,
        first_answer_ms=next((at_ms for at_ms, text in spoken if text.strip()), None),
        wall_ms=response.wall_ms,
        events=len(messages),
        done=done,
        parse_errors=sum(event.unparsed_bytes is not None for event in record.events),
        finish_reason=printable(facts.finish_reason) or None,
        answer=answer,
        exact_answer=answer.strip() == protocol.expected_answer,
        bill=bill,
        charged=max(bill.total if bill else 0, highest),
        failure=failure,
    )


def _failure(record: Record, facts: ReplyFacts, *, finished: bool) -> Failure | None:
    response = record.response
    if response.status is not None and (response.status >= 300 or facts.error is not None):
        return read_failure(response.status, response.headers, facts.error or {}, now=0)
    if response.broken or not finished:
        return Failure(Trouble.TRANSIENT, response.broken or "the response ended early")
    return None


def _outcome(usage: Usage, protocol: Protocol) -> Outcome:
    if usage.cached is None:
        return "unknown"
    if protocol.reading.rules.is_hit(usage.cached, usage.prompt):
        return "hit"
    return "partial" if usage.cached > _SHARED_OPENING * usage.prompt else "miss"


def _ends_stream(event: RecordedEvent) -> bool:
    return event.text == "[DONE]" or as_object(event.data).get("type") in _LAST_EVENTS


def _repeats_text(message: Json) -> bool:
    """A responses stream sends each text in deltas, and then whole, several times."""
    kind = as_text(message.get("type"))
    return kind.startswith("response.") and not kind.endswith(".delta")


def _reasoning_chars(value: Any) -> int:
    if isinstance(value, dict):
        own = value.get(REASONING_CHARS)
        return own if isinstance(own, int) else _reasoning_chars(list(value.values()))
    return sum(map(_reasoning_chars, value)) if isinstance(value, list) else 0
