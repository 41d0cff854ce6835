"""From an exchange's bytes to the engine's events."""

import time
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from cachetools import FIFOCache

from keepwarm.control.spec import ProxySpec
from keepwarm.engine.calls import Origin, Target
from keepwarm.engine.protocol import RequestStarted
from keepwarm.engine.settings import Settings
from keepwarm.learning.lessons import CacheId
from keepwarm.providers.catalog import Provider, probe_for, seller_at
from keepwarm.providers.pricing import list_price
from keepwarm.server.accounts import lasting, with_key_id
from keepwarm.server.capture import Capture
from keepwarm.server.exchange import Exchange, end_to_end
from keepwarm.server.hosts import Asked, Hosts
from keepwarm.text import printable
from keepwarm.urls import is_local
from keepwarm.wire.compression import decompress
from keepwarm.wire.dialect import NoProbe, Recipe
from keepwarm.wire.document import Unreadable
from keepwarm.wire.endpoints import DIALECTS, endpoint_at, upstream_of
from keepwarm.wire.reply import Reply, read_reply
from keepwarm.wire.request import Request, read_request
from keepwarm.wire.sender import Purpose, Sender, read_sender

_PLAN_LOGIN = "a subscription's login is never replayed; `keepwarm why` explains its misses"
_ROUTED_LOGIN = (
    "a subscription can be held only where Claude Code goes direct; see `keepwarm doctor`"
)
_SUBSCRIPTION_ON_GATEWAY = "a gateway does not keep a subscription's credentials"
_GOOGLE_TOKEN, _GOOGLE_TOKEN_LASTS_S = "ya29.", 3600.0
_MOST_REMEMBERED = 1024


class Inspection:
    """It remembers what makes later requests quicker or surer to read, so it has one thread."""

    def __init__(self, spec: ProxySpec) -> None:
        self._spec = spec
        self.hosts = Hosts()
        self._tokens_seen: FIFOCache[str, float] = FIFOCache(_MOST_REMEMBERED)

    def request(
        self, id_: int, exchange: Exchange, settings: Settings, skip: str
    ) -> RequestStarted:
        """Reads a request into its event. With a reason to `skip`, it reads only the headers."""
        request = None
        if exchange.dialect and not skip:
            try:
                request = self._read(exchange)
            except Unreadable as error:
                skip = str(error)
        sender, route = _sender(exchange, request), exchange.route
        model, stated = (
            request.outline.model if request else "",
            settings.route(route.name).provider,
        )
        seller = seller_at(route.name, route.url, model, agents_id=route.provider, stated=stated)
        provider = seller.provider
        is_cloud = provider.is_cloud
        has_login = bool(route.token_file) or provider.name == "vertex"
        holder = lasting(sender, exchange.url, has_login=has_login)
        rotates = provider.subscription or bool(route.token_file) or is_cloud or holder != sender
        origin = self._origin(sender, holder, settings, logins_rotate=rotates)
        # A cloud's cache is the organisation's or the workspace's, whichever of its keys is used.
        owner = origin.payer + ("" if is_cloud else sender.cache_owner(logins_rotate=rotates))
        target = replace(self._target(id_, exchange, request, provider, sender), owner=owner)
        event = RequestStarted(id_, exchange.started, origin, target, None, no_probe=skip)
        event.purpose, event.token_expires = sender.purpose, self._expiry(sender, exchange.started)
        if request is None:
            return event
        event.outline = request.outline.without(target.rules.unkeyed)
        if sender.purpose is Purpose.COMPACTION:
            return event

        recipe = probe_for(request, target.rules, settings.maxoutput)
        reported = exchange.reported
        if sender.plan_login and not reported:
            event.no_probe = _ROUTED_LOGIN if origin.agent == "claude" else _PLAN_LOGIN
        elif seller.objection:
            event.no_probe = seller.no_probe
        elif self._spec.gateway and provider.subscription:
            event.no_probe = _SUBSCRIPTION_ON_GATEWAY
        elif isinstance(recipe, NoProbe):
            event.no_probe = recipe.why
        elif reported and reported.no_probe:
            event.no_probe = reported.no_probe
        elif reported:
            event.capture = reported.capture(sender.plan_login, request.outline)
        else:
            event.capture = _capture(exchange, request, recipe)
        return event

    def reply(self, exchange: Exchange) -> Reply:
        if exchange.status is None:
            return Reply.unanswered("no answer")
        dialect, body = exchange.dialect or DIALECTS["chat"], b"".join(exchange.reply)
        return read_reply(dialect, exchange.status, exchange.reply_headers, body, time.time())

    def _read(self, exchange: Exchange) -> Request:
        if exchange.reported and exchange.reported.stand_in:
            return exchange.reported.stand_in
        endpoint = endpoint_at(urlsplit(exchange.url).path)
        if endpoint is None:
            raise Unreadable("its path is not that of a model call")
        body = decompress(b"".join(exchange.body), exchange.headers.get("content-encoding", ""))
        request = read_request(endpoint.dialect, body)
        if not endpoint.model:
            return request
        if endpoint.dialect.name == "messages" and "anthropic_version" not in request.document:
            raise Unreadable("it is for another vendor's model")  # Bedrock has one path for all.
        return replace(request, outline=replace(request.outline, model=printable(endpoint.model)))

    def _expiry(self, sender: Sender, now: float) -> float | None:
        """Google's token does not say, but it cannot outlast an hour from its first use."""
        if (unix_time := sender.token_expires) is not None:
            return now + unix_time - time.time()
        if not any(token.startswith(_GOOGLE_TOKEN) for token in sender.credentials):
            return None
        first_use = self._tokens_seen.setdefault(sender.account(logins_rotate=False), now)
        return first_use + _GOOGLE_TOKEN_LASTS_S

    def _origin(
        self, sender: Sender, holder: Sender, settings: Settings, *, logins_rotate: bool
    ) -> Origin:
        """`holder` is the sender under a name that outlasts its token, as its caps must.

        On a gateway a client could forge a token with another's name. The provider refuses that,
        and a request that fails is never replayed.
        """
        spec = self._spec
        payer = holder.payer(spec.secret) if spec.gateway else ""
        session = sender.session or spec.session
        known_by = sender if sender.session else holder
        return Origin(
            session=f"{payer}/{session}" if payer and session else session,
            named=bool(sender.session),
            subagent=sender.subagent,
            agent=sender.agent or spec.agent,
            version=sender.version,
            account=payer + known_by.account(logins_rotate=logins_rotate),
            payer=payer,
            project=(sender.project or printable(spec.project)) if settings.projects else "",
            payer_name=sender.payer_name,
        )

    def _target(
        self,
        id_: int,
        exchange: Exchange,
        request: Request | None,
        provider: Provider,
        sender: Sender,
    ) -> Target:
        route, upstream = exchange.route, upstream_of(exchange.url)
        model = request.outline.model if request else ""
        rules, price = provider.rules_for(model), None
        if request and model:
            own, now = route.rates.get(model), time.time()
            price_of = partial(list_price, provider, at=now, url=exchange.url, agent_rates=own)
            asked = Asked(upstream, request.dialect.name, model)
            rules, price = self.hosts.terms(id_, asked, provider, price_of)
        return Target(
            route=route.name,
            cache=CacheId(upstream, model, rules.tier_of(request) if request else ""),
            rules=rules,
            list_price=price,
            notional=provider.subscription or sender.plan_login,
            local=is_local(route.url),
            estimate_s=route.estimates.get(model, rules.estimate_s),
        )


def _sender(exchange: Exchange, request: Request | None) -> Sender:
    sender = read_sender(exchange.headers, request.document if request else None)
    return with_key_id(sender, exchange.headers)


def _capture(exchange: Exchange, request: Request, recipe: Recipe) -> Capture:
    """A probe asks for no stream, which on some clouds is a matter of the path."""
    parts, headers = urlsplit(exchange.url), end_to_end(exchange.headers)
    url, endpoint = exchange.url, endpoint_at(parts.path)
    if endpoint and endpoint.unstreamed != parts.path:
        url = parts._replace(path=endpoint.unstreamed).geturl()
        if "eventstream" in headers.get("accept", ""):
            headers["Accept"] = "application/json"
    stored = request.document.body, "identity"
    return Capture(exchange.route, url, headers, request.dialect, recipe, stored=stored)
