"""A proxy's status in words, for a terminal, a status line or an agent's footer."""

import math
import time
from collections.abc import Iterator, Mapping

from keepwarm.control.status import ConversationStatus, ProxyStatus, SessionStatus
from keepwarm.durations import format_duration
from keepwarm.money import Money, format_usd, from_usd, to_usd
from keepwarm.text import counted, printable
from keepwarm.why.culprits import culprit_of
from keepwarm.why.misses import COSTLY_USD

LARGE_TOKENS = 25_000
"""A smaller cache is not warned of, since a new session's first prompt is about as large."""
CHEAPER = "a new session may be cheaper"
_MISS_SHOWN_S = 120
_NOTICE_S = 120, 600
"""The least and the most time that a notification leaves in which to act."""
_IN_SHORT = {
    "off": "probes off",
    "unsafe": "only observing",
    "only_held": "no hold",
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
    notional = session["notional"]
    parts = [*_warmth(conversation, notional), *_choice(session), *_miss(conversation, notional)]
    if session["hold_stopped"]:
        parts = ["hold stopped", *(part for part in parts if part != _IN_SHORT["only_held"])]
    if session["probes"]:
        parts.append(_net(session))
    return printable(f"keepwarm: {' · '.join(parts)}", 300)


def last_call(session: SessionStatus) -> str:
    """Returns a notification if a costly cache is about to be let go, and can still be kept."""
    if not ((c := main_conversation(session)) and (choice := _choice(session))):
        return ""
    left_s, (least_s, most_s) = c["warm_for_s"] or math.inf, _NOTICE_S
    if left_s > min(most_s, max(least_s, c["idle_s"] / 5)):
        return ""
    cache = f"The cache in {session['project']}" if session["project"] else "The cache"
    return printable(f"{cache} expires at {time_of_day(left_s)}. {choice[0]}", 300)


def at_stake(c: ConversationStatus, notional: bool) -> str:
    """A subscriber pays in tokens, and everybody else in dollars."""
    usd = None if notional else c["miss_usd"]
    return f"{_usd(usd) if usd else _tokens(c['miss_tokens'])} at stake"


def _choice(session: SessionStatus) -> list[str]:
    """Returns what is at stake and what to type, while the user can still do something about it."""
    c = main_conversation(session)
    if not c or c["held_for_s"] or c["reason"] in ("turn_running", "released") or _has_expired(c):
        return []
    can_act = session["can_hold"] or c["compact_usd"] or c["reason"] == "only_held"
    if c["miss_tokens"] < LARGE_TOKENS or not can_act:
        return []
    has_command = session["agent"] in ("claude", "pi", "opencode")
    command = "/keepalive hold" if has_command else "keepwarm hold"
    return [f"{at_stake(c, session['notional'])}: {command}"]


def _net(session: SessionStatus) -> str:
    notional = " (notional)" if session["notional"] else ""
    return f"net {_usd(session['net_usd'], signed=True)}{notional}"


def expiry_warning(session: SessionStatus) -> str:
    """Returns a warning if the next prompt would go into a large cache that has expired."""
    c = main_conversation(session)
    if not (c and _has_expired(c)):
        return ""
    usd = 0 if session["notional"] else c["miss_usd"] or 0
    return resume_warning(c["miss_tokens"], from_usd(repr(usd)))


def resume_line(tokens: int, miss_cost: Money | None, left_s: float) -> str:
    """Returns the line of a session that was resumed, until its first request."""
    if left_s >= 0:
        return f"keepwarm: expires in {_countdown(left_s)} · no probes until your next prompt"
    return f"keepwarm: cache expired · {_next_prompt(tokens, miss_cost and to_usd(miss_cost))}"


def resume_warning(tokens: int, miss_cost: Money | None) -> str:
    if tokens < LARGE_TOKENS:
        return ""
    cost = _tokens(tokens) + (f" ({format_usd(miss_cost)} extra)" if miss_cost else "")
    return f"keepwarm: the cache has expired, so the next prompt writes {cost} again; {CHEAPER}"


def _next_prompt(tokens: int, usd: float | None) -> str:
    price = f"costs {_usd(usd)} extra" if usd else f"writes {_tokens(tokens)} again"
    return f"next prompt {price}"


def restart_warning(restarts: int) -> str:
    times = counted(restarts, "time")
    return f"the proxy was restarted {times}, which ends any hold and can lose its last call"


def time_of_day(in_s: float) -> str:
    then = time.localtime(time.time() + in_s)
    days = abs(in_s) / 86_400
    return time.strftime("%H:%M" if days < 1 else "%a %H:%M" if days < 6 else "%b %d %H:%M", then)


def session_name(session: SessionStatus) -> str:
    """Returns what its user would call it, which need not set it apart from others."""
    place = session["project"] or session["session"]
    is_known = session["agent"] and session["project"]
    return printable(f"{session['agent']} in {place}" if is_known else place, 400)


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
    outlasts_hold = c["held_for_s"] and (expires_in_s or 0) >= c["held_for_s"]
    if reason in ("", "probing"):
        if c["held_for_s"] and (reason or (c["warm_for_s"] or math.inf) >= c["held_for_s"]):
            yield f"held until {time_of_day(c['held_for_s'])}"
        elif c["warm_for_s"] and not reason:
            short = ", short of the hold" if c["held_for_s"] else ""
            yield f"warm until {time_of_day(c['warm_for_s'])}{short}"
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
        culprit = culprit_of(kind).label if kind else (c["last_miss"] or "").replace("_", " ")
        yield f"{'miss' if notional else _usd(usd) + ' miss'}: {culprit}"


def settings_line(settings: Mapping[str, str]) -> str:
    if settings["enabled"] == "true":
        return f"keepwarm is on; mode: {settings['mode']}"
    holds = "; a Claude login can still be held" if settings["planprobes"] == "true" else ""
    return f"keepwarm is off for every agent{holds}"


def proxy_lines(proxy: ProxyStatus) -> Iterator[str]:
    """Says of each session what happens next and what is at stake. The rest is in the JSON."""
    for number, session in enumerate(proxy["sessions"]):
        yield from [""] if number else []
        yield from (printable(line, 600) for line in _session_lines(session))
    if not proxy["sessions"]:
        yield f"Nothing to keep warm until the next prompt; {settings_line(proxy['settings'])}"
    for warning in proxy["warnings"]:
        yield f"Warning: {printable(warning, 500)}"


def _session_lines(session: SessionStatus) -> Iterator[str]:
    main, notional = main_conversation(session), session["notional"]
    warmth = " · ".join(_warmth(main, notional)) if main else "nothing to keep warm"
    yield f"{session_name(session)}: {warmth}"
    if main and not (_has_expired(main) or main["reason"] in ("released", "too_small")):
        stake = next(iter(_choice(session)), at_stake(main, notional))
        yield f"  {stake}{' (at an assumed price)' if main['price_assumed'] else ''}"
    if stopped := session["hold_stopped"]:
        yield f"  its hold has stopped: {stopped}"
    for c in session["conversations"]:
        if c is main and c["reason"] != "released" and (c["reason"] or not c["held_for_s"]):
            yield f"  {c['explanation']}"
        elif c is not main and c["next_probe_s"] is not None:
            yield f"  also {c['role']} on {c['model']}: {' · '.join(_warmth(c, notional))}"
    if main and (culprit := main["last_miss_culprit"]):
        yield f"  last miss: {culprit_of(culprit).label}; see `keepwarm why`"
    if session["probes"]:
        yield f"  {_account(session)}"


def _account(session: SessionStatus) -> str:
    faults = ((session["misses"], "missed"), (session["errors"], "failed"))
    parts = [f"{counted(session['probes'], 'probe')} for {_usd(session['spent_usd'])}"]
    parts += [f"{count:,} {verb}" for count, verb in faults if count]
    if session["notional"]:
        parts.append(f"{_tokens(session['probe_tokens'])} read")
    parts.append(_net(session))
    if session["unverified_usd"]:
        parts.append(f"and {_usd(session['unverified_usd'])} more if the cache would have expired")
    return ", ".join(parts)


def printable_lines(text: str) -> str:
    return "\n".join(printable(line, 2000) for line in text.split("\n"))


def _countdown(seconds: float) -> str:
    minutes, rest = divmod(math.ceil(seconds), 60)
    return f"{minutes}:{rest:02}" if minutes < 60 else format_duration(minutes * 60)


def _tokens(count: int) -> str:
    return f"{count / 1000:,.0f}k tokens" if count >= 10_000 else counted(count, "token")


def _usd(dollars: float, *, signed: bool = False) -> str:
    return format_usd(from_usd(repr(dollars)), signed=signed)
