"""From what the user asked for to a frozen protocol, and the plan that is shown for it."""

import json
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from importlib.metadata import version

import msgspec

from keepwarm.durations import format_duration
from keepwarm.engine.cache import Prompt
from keepwarm.engine.calls import Target
from keepwarm.errors import UsageError
from keepwarm.lab import prefix
from keepwarm.lab.experiments import experiment_for
from keepwarm.lab.protocol import (
    FORMAT,
    PREFIX_SLOT,
    Design,
    PriceSnapshot,
    Protocol,
    Reading,
    RenewalDesign,
    RequestEdit,
    SmokeDesign,
    pretty,
    sha256,
)
from keepwarm.lab.record import Run
from keepwarm.lab.redact import holds_secret
from keepwarm.lab.target import LabTarget
from keepwarm.learning.lessons import CacheId
from keepwarm.money import CENT, Money, format_usd, from_usd
from keepwarm.providers.catalog import probe_for
from keepwarm.providers.pricing import how_to_price
from keepwarm.wire.dialect import NoProbe, Recipe
from keepwarm.wire.document import Json
from keepwarm.wire.endpoints import DIALECTS
from keepwarm.wire.request import Request, read_request

_ABOVE_MINIMUM = 1.15  # The prefix's size is an estimate, and one token short caches nothing.
_PARALLEL_CALLS, _EXCHANGES = 10, 21


@dataclass(frozen=True)
class Choices:
    """What every experiment lets the user choose."""

    output_cap: int = 16
    pause_s: float = 0.0
    prefix_tokens: int = prefix.USUAL_TOKENS
    prompt_cache_key: str | None = None
    budget_usd: Decimal | None = None
    maxoutput: int = 16
    """The keepalive's setting, which shapes its probe."""


def freeze(target: LabTarget, design: Design, choices: Choices) -> Run:
    """A run that has made no call yet."""
    if choices.budget_usd is not None and target.price is None:
        raise UsageError(f"--budget cannot be counted: {how_to_price(target.model)}")
    if choices.prompt_cache_key is not None and target.dialect == "messages":
        raise UsageError("the messages dialect has no prompt_cache_key")
    tokens = max(choices.prefix_tokens, round(target.rules.minimum * _ABOVE_MINIMUM))
    template = prefix.template(tokens)
    probe = _probe(target, choices) if isinstance(design, RenewalDesign | SmokeDesign) else None
    if isinstance(design, SmokeDesign) and probe:
        design = _smoke_design(target, choices, probe)
    elif isinstance(probe, NoProbe):
        raise UsageError(f"keepwarm sends no probe on this route: {probe.why}")
    now = datetime.now(UTC).isoformat(timespec="seconds")
    protocol = Protocol(
        format=FORMAT,
        keepwarm=version("keepwarm"),
        frozen_at=now,
        design=design,
        simulated=target.simulated,
        url=target.url,
        provider=target.provider.name,
        subscription=target.provider.subscription,
        dialect=target.dialect,
        model=target.model,
        salt=secrets.token_hex(16),
        prefix_tokens=tokens,
        template_sha256=sha256(template.encode()),
        request=_request(target, choices),
        probe=_edit(probe) if isinstance(probe, Recipe) else None,
        output_cap=choices.output_cap,
        prompt_cache_key=choices.prompt_cache_key,
        expected_answer=prefix.ANSWER,
        pause_s=choices.pause_s,
        attempts_per_call=1,
        reading=Reading(target.rules.block, target.rules.absent_means_zero),
        price=PriceSnapshot.of(target.price.at(tokens), target.model, now)
        if target.price
        else None,
        budget_usd=choices.budget_usd,
    )
    if holds_secret(pretty(protocol).decode(), target.key):
        raise UsageError(
            "the URL, model or cache key holds what looks like a credential, and these are "
            "published in the bundle; the key belongs in KEEPWARM_API_KEY alone"
        )
    # As a reader will get it back, so that a 300 that becomes 300.0 cannot change the hash.
    return Run(msgspec.json.decode(pretty(protocol), type=Protocol), template)


def tier_of(target: LabTarget) -> str:
    """The cache tier that the lab's requests write to."""
    return target.rules.tier_of(_as_read(target, _request(target, Choices())))


def highest_cost(protocol: Protocol) -> Money | None:
    each = protocol.highest_call_cost()
    return None if each is None else each * experiment_for(protocol.design).most_calls


def describe(protocol: Protocol) -> dict[str, str]:
    experiment = experiment_for(protocol.design)
    pause = f", {format_duration(protocol.pause_s)} apart" if protocol.pause_s else ""
    facts = {
        "Endpoint": f"{protocol.place} ({protocol.dialect} dialect, {protocol.provider} rules)",
        "Model": protocol.model,
        "Design": experiment.describe(),
        "Calls": f"at most {experiment.most_calls}, one attempt each{pause}",
        "Prompt": f"about {protocol.prefix_tokens:,} synthetic tokens, salted for this run",
        "Output cap": f"{protocol.output_cap} tokens",
    }
    if protocol.prompt_cache_key is not None:
        facts["Cache key"] = f"{protocol.prompt_cache_key} (a separate configuration)"
    if protocol.probe:
        sets = (f"{name} to {json.dumps(value)}" for name, value in protocol.probe.sets.items())
        facts["Probe"] = f"sets {', '.join(sets)}; drops {', '.join(protocol.probe.drops)}"
    if experiment.waiting:
        clock = ", on a virtual clock" if protocol.simulated else ""
        facts["Waiting"] = f"{experiment.waiting}{clock}"
    return {**facts, **_money(protocol), "Protocol SHA-256": protocol.sha256}


def _money(protocol: Protocol) -> dict[str, str]:
    highest = highest_cost(protocol)
    if protocol.price is None or highest is None:
        return {"Highest cost": f"unknown: {how_to_price(protocol.model)}"}
    rates = protocol.price.usd_per_million_tokens
    listed = ", ".join(f"{name} ${rates[name]:f}" for name in ("input", "read", "write", "output"))
    note = "; notional, but the calls may count against the plan" if protocol.subscription else ""
    note = "; simulated, so nothing is spent" if protocol.simulated else note
    at_most = format_usd(highest + -highest % CENT)  # A bound is rounded up.
    facts = {
        "Price": f"{listed} per million tokens ({protocol.price.source})",
        "Highest cost": f"{at_most}, if every call misses and uses its cap{note}",
    }
    if protocol.budget_usd is not None:
        budget = from_usd(protocol.budget_usd)
        facts["Budget"] = format_usd(budget, exact=True) + (
            ", which may stop the run early" if budget < highest else ""
        )
    return facts


def _request(target: LabTarget, choices: Choices) -> Json:
    """Streamed, and with no sampling or thinking fields: providers differ in what they refuse."""
    rules, question = target.rules, {"role": "user", "content": prefix.QUESTION}
    marked = [{"type": "text", "text": PREFIX_SLOT, "cache_control": {"type": "ephemeral"}}]
    request: Json = {"model": target.model, "stream": True}
    if choices.prompt_cache_key is not None:
        request["prompt_cache_key"] = choices.prompt_cache_key
    if target.dialect == "messages":
        return request | {
            "max_tokens": choices.output_cap,
            "system": marked,
            "messages": [question],
        }
    if target.dialect == "responses":
        items = [{"role": "system", "content": PREFIX_SLOT}, question]
        return request | {"max_output_tokens": choices.output_cap, "store": False, "input": items}
    system = {
        "role": "system",
        "content": PREFIX_SLOT if rules.markers in ("ignored", "extra") else marked,
    }
    return request | {
        "stream_options": {"include_usage": True},
        rules.chat_cap_field: choices.output_cap,
        "messages": [system, question],
    }


def _as_read(target: LabTarget, body: Json) -> Request:
    return read_request(DIALECTS[target.dialect], json.dumps(body).encode())


def _probe(target: LabTarget, choices: Choices) -> Recipe | NoProbe:
    return probe_for(_as_read(target, _request(target, choices)), target.rules, choices.maxoutput)


def _edit(recipe: Recipe) -> RequestEdit:
    return RequestEdit(recipe.values, recipe.drop)


def _smoke_design(target: LabTarget, choices: Choices, probe: Recipe | NoProbe) -> SmokeDesign:
    """A call for each further thing that keepwarm would rely on here."""
    if isinstance(probe, NoProbe):
        return SmokeDesign(no_probe=probe.why)
    body, rules = _request(target, choices), target.rules
    first = _as_read(target, body)
    silent = first.dialect.silent_recipe(first.document, rules.probe_support, probe)
    recipes = {"fallback": probe.fallback, "silent": silent if probe.output_tokens else None}
    edits = {role: _edit(recipe) for role, recipe in recipes.items() if recipe}
    if not (rules.lookback and (turn := _long_turn(target.dialect, body))):
        return SmokeDesign(edits)
    cache = Target("", CacheId("", target.model, ""), rules, None)
    old, new = (Prompt.of(cache, r.outline) for r in (first, _as_read(target, body | turn)))
    return SmokeDesign(edits | {"turn": RequestEdit(turn, ())}, new.reaches(old.cached_length))


def _long_turn(dialect: str, body: Json) -> Json | None:
    """What to change for a next request on whose look-back the providers' documents differ."""
    if dialect == "responses":
        said = [{"role": role, "content": "Go on"} for role in ("assistant", "user")]
        return {"input": body["input"] + said * _EXCHANGES}
    if dialect != "messages":
        return None
    ids = [f"t{number}" for number in range(_PARALLEL_CALLS)]
    calls = [{"type": "tool_use", "id": id_, "name": "wait", "input": {}} for id_ in ids]
    results: list[Json] = [{"type": "tool_result", "tool_use_id": id_} for id_ in ids]
    results[-1]["cache_control"] = {"type": "ephemeral"}
    added = [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]
    return {"system": PREFIX_SLOT, "messages": body["messages"] + added}
