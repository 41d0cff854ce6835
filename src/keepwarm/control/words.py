"""A proxy's status in words, for a terminal, a status line or an agent's footer."""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

from keepwarm.durations import format_duration
from keepwarm.money import format_usd, from_usd
from keepwarm.text import counted, printable

Status: TypeAlias = dict[str, Any]

_IN_SHORT = {
    "off": "off",
    "unsafe": "only observing",
    "ledger": "paused (ledger)",
    "no_price": "no price",
    "too_small": "prefix too small",
    "not_renewed": "probes do not renew",
    "not_worth_it": "a probe would not pay",
    "turn_running": "turn running",
    "maxidle": "stopped (maxidle)",
    "login_expires": "stopped (login expires)",
    "retry_after": "stopped (rate limit)",
    **{why: f"paused ({why})" for why in ("cap", "dailycap", "misses", "errors")},
    **{why: f"paused ({why})" for why in ("login", "quota", "refused")},
}


def one_line(proxy: Status) -> str:
    """The state of the proxy's first session, in a few words."""
    session = next(iter(proxy["sessions"]), None)
    if not session or not session["conversations"]:
        return "keepwarm: waiting for a request" if proxy["enabled"] else "keepwarm: off"
    # They come newest first, and the main one is what the user is waiting on.
    conversation = min(session["conversations"], key=lambda c: c["role"] != "main")
    reason = conversation["reason"]
    state = _IN_SHORT.get(reason, reason) if reason else f"probe in {_countdown(conversation)}"
    net = f", net {_usd(session['net_usd'], signed=True)}" if session["probes"] else ""
    return f"keepwarm: {state}{net}{' (notional)' if net and session['notional'] else ''}"


def settings_line(settings: dict[str, str]) -> str:
    keys = ["mode", "maxidle", "cap", "dailycap", "miss", "errors"]
    if settings["mode"] == "fixed":
        keys.insert(1, "interval")
    state = "on" if settings["enabled"] == "true" else "off (only observing)"
    return f"keepwarm is {state}; " + "; ".join(f"{key}: {settings[key]}" for key in keys)


def proxy_lines(proxy: Status) -> Iterator[str]:
    yield settings_line(proxy["settings"])
    for warning in proxy["warnings"]:
        yield f"Warning: {printable(warning, 500)}"
    if not proxy["sessions"]:
        yield "No request has come yet."
    for session in proxy["sessions"]:
        agent = f" ({session['agent']})" if session["agent"] else ""
        yield ""
        yield f"Session {session['session']}{agent}: {counted(session['requests'], 'request')}"
        if len(session["conversations"]) != 1:
            yield from (f"  {line}" for line in _account_lines(session, session["notional"]))
        for conversation in session["conversations"]:
            yield from _conversation_lines(conversation, session["notional"])


def _conversation_lines(conversation: Status, notional: bool) -> Iterator[str]:
    c = conversation
    yield f"  {c['role']}: {c['model']} on {c['route']}, {c['prompt_tokens']:,} tokens"
    plan = "" if c["reason"] else f"next probe in {_countdown(c)}; "
    lines = [f"{c['state']}: {plan}{c['explanation']}", *_account_lines(c, notional)]
    if c["last_miss"] not in (None, "first_request"):
        cause, colon, where = c["last_miss"].partition(":")
        lines.append(f"last miss: {cause.replace('_', ' ')}{colon}{where}")
    yield from (f"    {printable(line, 600)}" for line in lines)


def _account_lines(counts: Status, notional: bool) -> Iterator[str]:
    hits, errors = counted(counts["hits"], "hit"), counted(counts["errors"], "error")
    misses = counted(counts["misses"], "miss", "misses")
    yield f"{counted(counts['probes'], 'probe')}: {hits}, {misses}, {errors}"
    spent, saved = _usd(counts["spent_usd"]), _usd(counts["saved_usd"])
    yield f"spent {spent}, saved {saved}, net {_usd(counts['net_usd'], signed=True)}"
    if counts["unverified_usd"]:
        yield f"unverified: {_usd(counts['unverified_usd'])} more, if the cache would have expired"
    if notional:
        yield f"notional dollars on a subscription; probes read {counts['probe_tokens']:,} tokens"


def _countdown(conversation: Status) -> str:
    return format_duration(math.ceil(conversation["next_probe_s"]))


def _usd(dollars: float, *, signed: bool = False) -> str:
    return format_usd(from_usd(repr(dollars)), signed=signed)
