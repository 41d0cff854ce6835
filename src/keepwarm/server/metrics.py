"""What an operator's tools ask of `serve`: its health, and its metrics."""

from aiohttp import web
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.exposition import choose_encoder

from keepwarm.engine.calls import Role
from keepwarm.money import to_usd
from keepwarm.server.driver import Driver
from keepwarm.server.forward import Forwarder
from keepwarm.server.gate import bears, is_from_a_web_page, is_from_this_machine
from keepwarm.store.rows import Row

_DURATIONS_S = (0.25, 1, 2.5, 5, 10, 30, 60, 120, 300)


def monitor_routes(driver: Driver, forwarder: Forwarder, *, token: str) -> list[web.RouteDef]:
    """Returns /healthz and /metrics. Totals tell of other clients, so they need their own token."""
    metrics = _Metrics(driver, forwarder)

    async def on_health(request: web.Request) -> web.Response:
        if is_from_a_web_page(request):
            return _refuse_web_page()
        # A broken ledger stops only probes, and so is no reason to take a replica out of service.
        if forwarder.draining:
            return web.json_response({"status": "draining"}, status=503)
        return web.json_response({"status": "ok"})

    async def on_metrics(request: web.Request) -> web.Response:
        if is_from_a_web_page(request):
            return _refuse_web_page()
        if not (bears(request, token) if token else is_from_this_machine(request)):
            return web.json_response({"error": "this needs the metrics token"}, status=401)
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return web.Response(body=encode(metrics.registry), headers={"Content-Type": content_type})

    return [web.get("/healthz", on_health), web.get("/metrics", on_metrics)]


def _refuse_web_page() -> web.Response:
    return web.json_response({"error": "requests from web pages are refused"}, status=403)


class _Metrics:
    """No label holds a client's words, such as a model's or a session's name."""

    def __init__(self, driver: Driver, forwarder: Forwarder) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"keepwarm_{name}", meaning, ["route", *labels], registry=registry)

        self._requests = counter("requests", "Real model calls.", "outcome")
        self._probes = counter("probes", "Probes sent.", "outcome")
        self._misses = counter("misses", "Real calls that missed the cache.", "cause")
        self._prompt = counter("prompt_tokens", "Prompt tokens of real calls.")
        self._cached = counter("cached_tokens", "Those of them that were read from the cache.")
        self._spent = counter("spent_usd", "What probes cost, as an estimate.")
        self._saved = counter("saved_usd", "What rescues avoided, as an estimate.")
        self._duration = Histogram(
            "keepwarm_request_duration_seconds", "From a real call's start to its end.",
            ["route"], buckets=_DURATIONS_S, registry=registry,
        )  # fmt: skip
        gauges = {
            "requests_in_flight": ("Requests being forwarded.", lambda: forwarder.in_flight),
            "held_conversations": (
                "Conversations whose last request is in memory.",
                lambda: driver.engine.captures,
            ),
            "internal_faults": ("keepwarm's own faults.", lambda: driver.faults.internal),
            "lost_rows": (
                "Calls that could be written neither to the ledger nor beside it.",
                lambda: driver.faults.lost_rows,
            ),
            "ledger_up": (
                "0 while a ledger fault stops probes.",
                lambda: not driver.ledger_writer.fault,
            ),
        }
        for name, (meaning, read) in gauges.items():
            Gauge(f"keepwarm_{name}", meaning, registry=registry).set_function(read)
        driver.recorder.listeners.append(self._count)

    def _count(self, row: Row) -> None:
        if row.role == Role.PROBE:
            self._probes.labels(row.route, row.outcome).inc()
            self._spent.labels(row.route).inc(to_usd(row.cost or 0))
            return
        self._requests.labels(row.route, row.outcome).inc()
        self._duration.labels(row.route).observe(row.duration_s or 0)
        self._prompt.labels(row.route).inc(row.prompt_tokens or 0)
        self._cached.labels(row.route).inc(row.cached_tokens or 0)
        # A counter only rises, so what probes cost a request counts as spent.
        (self._saved if row.saved >= 0 else self._spent).labels(row.route).inc(
            to_usd(abs(row.saved))
        )
        if row.cause:
            self._misses.labels(row.route, row.cause).inc()
