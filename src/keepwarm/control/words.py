"""A proxy's status in words, for a terminal, a status line or an agent's footer."""

import math
import time
from collections.abc import Iterator

from keepwarm.control.status import ConversationStatus, Counters, ProxyStatus, SessionStatus
from keepwarm.durations import format_duration
from keepwarm.money import Money, format_usd, from_usd, to_usd
from keepwarm.text import counted, printable
from keepwarm.why.culprits import culprit_of
from keepwarm.why.misses import COSTLY_USD

LARGE_TOKENS = 25_000
"""A smaller cache is not warned of, since a new session's first prompt is about as large."""
CHEAPER = "compacting or a new session may be cheaper"
_MISS_SHOWN_S = 120
_IN_SHORT = {
    "off": "probes off",
    "unsafe": "only observing",
    "only_held": "/keepalive hold keeps it",
    "no_price": "no price",
    "too_small": "prefix too small",
    "not_renewed": "probes do not renew",
    "not_worth_it": "a probe would not pay",
    "turn_running": "turn running",
    "maxidle": "stopped (maxidle)",
    "login_expires": "stopped (login expires)",
    "retry_after": "stopped (rate limit)",
}


def main_conversation(session: SessionStatus | None) -> ConversationStatus | None:
    """Returns the one that the user is waiting on. They come newest first."""
    conversations = session["conversations"] if session else []
    return min(conversations, key=lambda c: c["role"] != "main", default=None)


def one_line(session: SessionStatus | None, enabled: bool) -> str:
    """Returns the status line. Before the first request it shows only the setting `enabled`."""
    conversation = main_conversation(session)
    if not (session and conversation):
        if session and session["hold_stopped"]:
            return f"keepwarm: hold stopped, since {session['hold_stopped']}"
        enabled = session["enabled"] if session else enabled
        return "keepwarm: waiting for a request" if enabled else "keepwarm: off"
    parts = [*_warmth(conversation, session["notional"]), *_miss(conversation, session["notional"])]
    if session["hold_stopped"]:
        parts.insert(0, "hold stopped")
    if session["probes"]:
        notional = " (notional)" if session["notional"] else ""
        parts.append(f"net {_usd(session['net_usd'], signed=True)}{notional}")
    return printable(f"keepwarm: {' · '.join(parts)}", 300)


def expiry_warning(session: SessionStatus) -> str:
    """Returns a warning if the next prompt would go into a large cache that has expired."""
    c = main_conversation(session)
    if not (c and _has_expired(c)):
        return ""
    return _warning(c["miss_tokens"], None if session["notional"] else c["miss_usd"])


def resume_line(tokens: int, miss_cost: Money | None) -> str:
    """Returns the line of a session that was resumed after expiry, until its first request."""
    return f"keepwarm: cache expired · {_next_prompt(tokens, miss_cost and to_usd(miss_cost))}"


def resume_warning(tokens: int, miss_cost: Money | None) -> str:
    return _warning(tokens, miss_cost and to_usd(miss_cost))


def _warning(tokens: int, usd: float | None) -> str:
    if tokens < LARGE_TOKENS:
        return ""
    cost = _tokens(tokens) + (f" ({_usd(usd)} extra)" if usd else "")
    return f"keepwarm: the cache has expired, so the next request re-reads {cost}; {CHEAPER}"


def _next_prompt(tokens: int, usd: float | None) -> str:
    return (
        f"next prompt costs {_usd(usd)} extra" if usd else f"next prompt re-reads {_tokens(tokens)}"
    )


def restart_warning(restarts: int) -> str:
    times = counted(restarts, "time")
    return f"the proxy was restarted {times}, which ends any hold and can lose its last call"


def time_of_day(in_s: float) -> str:
    then = time.localtime(time.time() + in_s)
    days = abs(in_s) / 86_400
    return time.strftime("%H:%M" if days < 1 else "%a %H:%M" if days < 6 else "%b %d %H:%M", then)


def session_title(session: SessionStatus) -> str:
    """Returns a session's id with its folder and its start, by which people know it."""
    ago_s = session["started_ago_s"]
    folder = session["project"] and f"in {session['project']}"
    start = "" if ago_s is None else f"since {time_of_day(-ago_s)}"
    about = " ".join(filter(None, (session["agent"], folder, start)))
    return printable(f"{session['session']} ({about})" if about else session["session"], 400)


def _warmth(c: ConversationStatus, notional: bool) -> Iterator[str]:
    reason, expires_in_s = str(c["reason"] or ""), c["expires_in_s"]
    why = f"paused ({reason})" if c["state"] == "paused" else _IN_SHORT.get(reason, reason)
    is_held = bool(c["held_for_s"])
    outlasts_hold = c["held_for_s"] and (expires_in_s or 0) >= c["held_for_s"]
    if reason in ("", "probing"):
        if c["held_for_s"] and (reason or (c["warm_for_s"] or math.inf) >= c["held_for_s"]):
            yield f"held until {time_of_day(c['held_for_s'])}"
        elif c["warm_for_s"] and not reason:
            yield f"warm until {time_of_day(c['warm_for_s'])}" + (
                ", short of the hold" if is_held else ""
            )
        else:
            yield "warm"
        yield reason or f"next probe {_countdown(c['next_probe_s'] or 0)}"
    elif reason == "turn_running":
        yield why
    elif reason == "released":
        yield f"no probes: {c['explanation']}"
    elif _has_expired(c):
        yield "cache expired"
        yield _next_prompt(c["miss_tokens"], None if notional else c["miss_usd"])
        if c["state"] == "paused":
            yield why
    else:
        if expires_in_s is not None and reason != "too_small":
            yield f"expires in {_countdown(max(0, expires_in_s))}"
        yield f"held until {time_of_day(c['held_for_s'] or 0)}" if outlasts_hold else why


def _has_expired(c: ConversationStatus) -> bool:
    # The next prompt does not continue a released conversation, and a running turn has left.
    if c["reason"] in (None, "probing", "turn_running", "too_small", "released"):
        return False
    return bool(c["reason"] == "expired" if c["expires_in_s"] is None else c["expires_in_s"] <= 0)


def _miss(c: ConversationStatus, notional: bool) -> Iterator[str]:
    usd = c["last_miss_usd"] or 0
    if usd >= COSTLY_USD and (c["last_miss_ago_s"] or 0) < _MISS_SHOWN_S:
        kind = c["last_miss_culprit"]
        culprit = culprit_of(kind).label if kind else _cause(c)
        yield f"{'miss' if notional else _usd(usd) + ' miss'}: {culprit}"


def settings_line(settings: dict[str, str]) -> str:
    keys = ["mode", "maxidle", "cap", "dailycap"]
    if settings["mode"] == "fixed":
        keys.insert(1, "interval")
    state = "on" if settings["enabled"] == "true" else "off (only observing)"
    if state != "on" and settings.get("planprobes") == "true":
        state = "off, except for holds on a Claude login"
    limits = "; ".join(f"{key}: {settings[key]}" for key in keys)
    pauses = f"probes pause at miss={settings['miss']} or errors={settings['errors']} in a row"
    return f"keepwarm is {state}; {limits}; {pauses}"


def proxy_lines(proxy: ProxyStatus) -> Iterator[str]:
    yield settings_line(proxy["settings"])
    for warning in proxy["warnings"]:
        yield f"Warning: {printable(warning, 500)}"
    if not proxy["sessions"]:
        yield "No request has come yet."
    for session in proxy["sessions"]:
        yield ""
        yield f"Session {session_title(session)}: {counted(session['requests'], 'request')}"
        if session.get("enabled", proxy["enabled"]) != proxy["enabled"]:
            yield f"  probes are {'on' if session['enabled'] else 'off'} for this session alone"
        if stopped := session["hold_stopped"]:
            yield f"  its hold has stopped: {printable(stopped, 600)}"
        for conversation in session["conversations"]:
            yield from _conversation_lines(conversation, is_stopped=bool(stopped))
        yield from (f"  {line}" for line in _account_lines(session, session["notional"]))


def _conversation_lines(c: ConversationStatus, *, is_stopped: bool) -> Iterator[str]:
    yield f"  {c['role']}: {c['model']} on {c['route']}, {c['prompt_tokens']:,} tokens"
    plan = "" if c["reason"] else f"next probe in {_duration(c['next_probe_s'] or 0)}; "
    state = "" if c["explanation"].startswith(c["state"]) else f"{c['state']}: "
    lines = [f"{state}{plan}{c['explanation']}"]
    if (held_for_s := c["held_for_s"]) and not is_stopped:
        lines.append(f"held until {time_of_day(held_for_s)}, or until your next prompt")
    lines += _expiry_lines(c)
    if c["last_miss"] not in (None, "first_request"):
        lines.append(
            f"last miss: {_cause(c)}" + ("; see `keepwarm why`" if c["last_miss_culprit"] else "")
        )
    yield from (f"    {printable(line, 600)}" for line in lines)


def _expiry_lines(c: ConversationStatus) -> Iterator[str]:
    if (in_s := c["expires_in_s"]) is None or c["reason"] == "too_small":
        return
    when = f"with no probe it expires in {_duration(in_s)}"
    if in_s <= 0:
        when = f"it expired {_duration(-in_s)} ago"
    assumed = " (at an assumed price)" if c["price_assumed"] else ""
    yield when + (f"; a miss costs {_usd(c['miss_usd'])} extra{assumed}" if c["miss_usd"] else "")


def _account_lines(counts: Counters, notional: bool) -> Iterator[str]:
    hits, errors = counted(counts["hits"], "hit"), counted(counts["errors"], "error")
    misses = counted(counts["misses"], "miss", "misses")
    yield f"{counted(counts['probes'], 'probe')}: {hits}, {misses}, {errors}"
    spent, saved = _usd(counts["spent_usd"]), _usd(counts["saved_usd"])
    yield f"spent {spent}, saved {saved}, net {_usd(counts['net_usd'], signed=True)}"
    if counts["unverified_usd"]:
        yield f"unverified: {_usd(counts['unverified_usd'])} more, if the cache would have expired"
    if notional:
        yield f"notional dollars on a subscription; probes read {counts['probe_tokens']:,} tokens"


def _cause(conversation: ConversationStatus) -> str:
    cause = (conversation["last_miss_cause"] or "").replace("_", " ")
    return ": ".join(filter(None, (cause, conversation["last_miss_where"])))


def _countdown(seconds: float) -> str:
    minutes, rest = divmod(math.ceil(seconds), 60)
    return f"{minutes}:{rest:02}" if minutes < 60 else format_duration(minutes * 60)


def _duration(seconds: float) -> str:
    return format_duration(math.ceil(seconds))


def _tokens(count: int) -> str:
    return f"{count / 1000:,.0f}k tokens" if count >= 10_000 else counted(count, "token")


def _usd(dollars: float, *, signed: bool = False) -> str:
    return format_usd(from_usd(repr(dollars)), signed=signed)
