"""From an exchange's bytes to the engine's events."""

import time

from keepwarm.control.spec import ProxySpec
from keepwarm.engine.protocol import Origin, RequestStarted, Target
from keepwarm.engine.settings import Settings
from keepwarm.learning.lessons import CacheId
from keepwarm.providers.catalog import Provider, identify, probe_for
from keepwarm.providers.pricing import list_price
from keepwarm.server.capture import Capture
from keepwarm.server.exchange import Exchange, end_to_end
from keepwarm.urls import is_local
from keepwarm.wire.compression import decompress
from keepwarm.wire.dialect import NoProbe
from keepwarm.wire.document import Unreadable
from keepwarm.wire.endpoints import DIALECTS, upstream_of
from keepwarm.wire.reply import Reply, read_reply
from keepwarm.wire.request import Request
from keepwarm.wire.sender import Sender, read_sender
from keepwarm.wire.skimming import Skimmer

_PLAN_LOGIN = "this subscription's terms do not allow its login to be held"
_SUBSCRIPTION_ON_GATEWAY = "a gateway does not hold a subscription's credentials"


def inspect_request(
    id_: int, exchange: Exchange, settings: Settings, spec: ProxySpec, skimmer: Skimmer, skip: str
) -> RequestStarted:
    """With a reason to `skip` the body, only the headers are read."""
    request = None
    if exchange.dialect and not skip:
        try:
            encoding = exchange.headers.get("content-encoding", "")
            request = skimmer.read(exchange.dialect, decompress(b"".join(exchange.body), encoding))
        except Unreadable as error:
            skip = str(error)
    sender = read_sender(exchange.headers, request.document if request else None)
    route = exchange.route
    provider = identify(
        provider_id=settings.route(route.name).provider or route.provider,
        url=route.url,
        model=request.outline.model if request else "",
    )
    target = _target(exchange, request, provider, sender)
    origin = _origin(sender, spec, logins_rotate=provider.subscription or bool(route.token_file))
    event = RequestStarted(id_, exchange.started, origin, target, None, no_probe=skip)
    if request is None or sender.purpose:
        event.compacts = sender.purpose == "compaction"
        return event

    event.outline, event.estimated_tokens = request.outline, request.estimated_tokens
    recipe = probe_for(request, target.rules, settings.maxoutput)
    if sender.plan_login:
        event.no_probe = _PLAN_LOGIN
    elif spec.gateway and provider.subscription:
        event.no_probe = _SUBSCRIPTION_ON_GATEWAY
    elif isinstance(recipe, NoProbe):
        event.no_probe = recipe.why
    else:
        event.capture = Capture(
            route, exchange.url, end_to_end(exchange.headers), request.dialect, recipe,
            stored=(request.document.body, "identity"),
        )  # fmt: skip
    return event


def inspect_reply(exchange: Exchange) -> Reply:
    if exchange.status is None:
        return Reply.unanswered("no answer")
    dialect, body = exchange.dialect or DIALECTS["chat"], b"".join(exchange.reply)
    return read_reply(dialect, exchange.status, exchange.reply_headers, body, time.time())


def _origin(sender: Sender, spec: ProxySpec, *, logins_rotate: bool) -> Origin:
    # On a gateway, a client could name another's session or token subject, but not its key.
    payer = sender.payer(spec.secret) if spec.gateway else ""
    session = sender.session or spec.session
    return Origin(
        session=f"{payer}/{session}" if payer and session else session,
        named=bool(sender.session),
        subagent=sender.subagent,
        agent=sender.agent or spec.agent,
        account=payer + sender.account(logins_rotate=logins_rotate),
        payer=payer,
    )


def _target(
    exchange: Exchange, request: Request | None, provider: Provider, sender: Sender
) -> Target:
    route, model = exchange.route, request.outline.model if request else ""
    rules = provider.rules_for(model)
    tier = rules.tier(request.option_ttl, request.marker_ttl) if request else ""
    return Target(
        route=route.name,
        cache=CacheId(upstream_of(exchange.url), model, tier),
        rules=rules,
        list_price=list_price(provider, model, time.time()) if model else None,
        notional=provider.subscription or sender.plan_login,
        local=is_local(route.url),
        estimate_s=route.estimates.get(model, rules.estimate_s),
    )
