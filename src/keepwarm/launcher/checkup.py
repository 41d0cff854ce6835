"""What could keep keepwarm from working, found without calling any provider."""

import os
import sqlite3
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Literal

from keepwarm.agents.base import OTHER_COMMANDS, Agent, Invocation, ModelChoice, known_agents
from keepwarm.agents.problem import Problem
from keepwarm.agents.versions import installed_version, last_tested_before
from keepwarm.control.network import AUTHORITIES
from keepwarm.control.registry import Unreachable, lasting_warnings, running_proxies
from keepwarm.control.spec import Route, check_route, listen
from keepwarm.engine.settings import Settings
from keepwarm.errors import KeepwarmError
from keepwarm.launcher.shells import way_past
from keepwarm.launcher.wrappers import wrapper_file
from keepwarm.providers.catalog import seller_at
from keepwarm.providers.lists import BadPriceList, read_stored, stored_file
from keepwarm.providers.pricing import how_to_price, price_for
from keepwarm.store import files
from keepwarm.store.database import LedgerError, sqlite_fault
from keepwarm.store.keys import conflicts
from keepwarm.store.ledger import Ledger
from keepwarm.store.settings import load_settings
from keepwarm.system.programs import find

_REMEDIES = {
    "SQLITE_BUSY": "Close the program that holds it open for writing.",
    "SQLITE_FULL": "Free some disk space.",
    "SQLITE_READONLY": "Give yourself permission to write to it.",
    "SQLITE_CANTOPEN": "Give yourself permission to write to it and to its folder.",
}


@dataclass(frozen=True)
class Check:
    name: str
    result: Literal["ok", "absent", "warning", "fault"]
    """A fault stops keepwarm itself. A warning concerns one agent, route or proxy."""
    finding: str
    remedy: str = ""
    routes: tuple[Route, ...] = ()
    kept_warm: bool | None = None


def check_everything(environment: Mapping[str, str]) -> list[Check]:
    checks = [*_storage(), *_network(environment), *_proxies()]
    try:
        settings = load_settings()
    except KeepwarmError as error:
        remedy = "Correct the file, or delete it. Until then no agent is checked."
        return [Check("settings", "fault", str(error), remedy), *checks]
    with ThreadPoolExecutor() as pool:  # Some agents have to be asked, and start slowly.
        found = pool.map(lambda one: _agent(one, environment, settings), known_agents().values())
        return [*_settings(settings), *checks, *chain.from_iterable(found)]


def _settings(settings: Settings) -> Iterator[Check]:
    path = files.settings_file()
    source = str(path) if path.exists() else "the defaults"
    state = f"on, in mode {settings.mode}" if settings.enabled else "off until `keepwarm on`"
    yield Check("settings", "ok", f"{source}; probes are {state}")
    for conflict in conflicts(settings):
        yield Check("settings", "warning", conflict, "Change it with `keepwarm set`.")
    for name, stored in settings.routes.items():
        try:
            check_route(Route(name, stored.url or ""), settings)
        except KeepwarmError as error:
            yield _warning("settings", error)


def _ledger() -> Check:
    path = files.ledger_file()
    if not path.exists():
        return Check("ledger", "ok", f"{path} will be made on first use")
    try:
        with Ledger(path) as ledger:
            with ledger.database.reading() as database:
                (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
            if verdict != "ok":
                raise LedgerError(path, "it is damaged")
            ledger.check_writable()
    except LedgerError as error:
        cause = getattr(error.__cause__, "sqlite_errorname", "")
        remedy = _REMEDIES.get(cause, "To start a new one, move it and its -wal file elsewhere.")
        return Check("ledger", "fault", f"{error}; no probe is sent meanwhile", remedy)
    return Check("ledger", "ok", str(path))


def _storage() -> Iterator[Check]:
    fault = sqlite_fault()
    yield Check("sqlite", "fault" if fault else "ok", fault or sqlite3.sqlite_version)
    yield _ledger()
    wanted = {files.settings_file().parent, files.ledger_file().parent, files.state_folder()}
    for folder in sorted(wanted):
        nearest = next(each for each in (folder, *folder.parents) if each.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            remedy = "Mend that, or point KEEPWARM_HOME at a folder of yours."
            yield Check("folders", "fault", f"{nearest} is not a writable folder", remedy)
    try:
        read_stored(stored_file())
    except BadPriceList as error:
        yield Check("prices", "warning", str(error), "Run `keepwarm prices update`.")


def _network(environment: Mapping[str, str]) -> Iterator[Check]:
    try:
        listen().close()
    except KeepwarmError:
        yield Check("network", "fault", "cannot listen on 127.0.0.1", "Bring loopback up.")
    for name, value in environment.items():
        if name.lower() in ("https_proxy", "all_proxy") and value.startswith("socks"):
            finding = f"{name} names a SOCKS proxy, through which keepwarm refuses to send"
            yield Check("network", "warning", finding, "Set HTTPS_PROXY to an HTTP proxy.")
        if name in (*AUTHORITIES, "CODEX_CA_CERTIFICATE") and value and not Path(value).is_file():
            yield Check("network", "warning", f"{name} names no file", "Correct it, or unset it.")


def _proxies() -> Iterator[Check]:
    for warning in lasting_warnings():
        yield Check("proxy", "warning", warning)
    for address in running_proxies():
        process = f"process {address.pid}, on port {address.port}"
        try:
            warnings = address.ask("status?newest", timeout_s=2)["warnings"]
        except Unreachable:
            remedy = "If it is stopped, resume it; if it hangs, end it."
            yield Check("proxy", "warning", f"{process}, does not answer", remedy)
        else:
            yield Check("proxy", "warning" if warnings else "ok", "; ".join([process, *warnings]))


def _agent(agent: Agent, environment: Mapping[str, str], settings: Settings) -> list[Check]:
    commands = [agent.name, *(other for other, of in OTHER_COMMANDS.items() if of == agent.name)]
    programs: dict[Path, str] = {}  # Two commands may be links to one program.
    for command in commands:
        if program := find(command, environment):
            programs.setdefault(Path(program).resolve(), program)
    invocations = (Invocation([program], environment) for program in programs.values())
    checks = [check for typed in invocations for check in _program(agent, typed, settings)]
    return checks or [Check(agent.name, "absent", "not found on PATH")]


def _program(agent: Agent, typed: Invocation, settings: Settings) -> list[Check]:
    name, program = agent.name, typed.command[0]
    untested: list[Check] = []
    try:
        untested += _version(name, typed)
        found = agent.routes(typed, [])
        choice = agent.model_choice(typed, found)
        routes = tuple(check_route(route, settings) for route in found)
        network = agent.network(typed)
        proxies = [network.proxy_for(route.url) for route in routes]
        warnings = [_warning(name, problem) for problem in agent.problems()]
        way, lacks = agent.way(typed)
        if any(proxies):
            way += ", and on through its HTTP proxy"
    except (KeepwarmError, OSError) as error:
        return [_warning(name, error), *untested]
    if bypass := way_past(wrapper_file(name), typed.environment):
        choice = choice._replace(obstacle=bypass)
    routed = Check(name, "ok", "; it lacks ".join([f"{program}, {way}", *lacks]), routes=routes)
    return [routed, *warnings, *untested, _prospects(f"{name} cache", choice, settings)]


def _version(name: str, typed: Invocation) -> Iterator[Check]:
    version = installed_version(typed)
    if version and (tested := last_tested_before(name, version)):
        finding = f"{version} is newer than {tested}, with which keepwarm was tested"
        remedy = "If its status line or `keepwarm report` looks wrong, upgrade keepwarm."
        yield Check(f"{name} version", "warning", finding, remedy)


def _prospects(name: str, choice: ModelChoice, settings: Settings) -> Check:
    """Will this agent be kept warm? The reasons are those that its proxy would give."""
    model, route, plan_login, obstacle, only_held = choice
    via = route or Route("", "")
    stated = settings.route(via.name).provider
    seller, objection, command = seller_at(
        via.name, via.url, model, agents_id=via.provider, stated=stated
    )
    price = price_for(seller, model, settings.prices, url=via.url)
    is_login = plan_login or only_held or seller.subscription
    facts = (model or "its default model") + (f" on {route.name}" if route and model else "")
    facts += ", with a subscription" if is_login else ", with a key"
    if price:
        usd = (f"${Decimal(rate) / 10**6:g}" for rate in (price.input, price.read))
        facts += ", {} in and {} cached per million ({})".format(*usd, price.source)
    why, remedy = "", ""
    if plan_login or seller.observe_only:
        why = seller.observe_only or "this subscription is only observed"
        remedy = "Probes need an API key. The status line and the reports work without one."
    elif model and route is None:
        why, remedy = "its provider has no route", "See the routes above."
    elif via.name and objection:
        why, remedy = objection, f"If it bills by the token, run `{command}`."
    elif model and price is None:
        why, remedy = "its price is unknown", how_to_price(model)
    elif price and price.write <= price.read:
        why = "a cached read costs no less than a miss"
    elif obstacle:
        why, remedy = obstacle.cause, _as_sentence(obstacle.remedy)
    elif only_held:
        finding = f"kept warm: during a hold; {facts}"
        return Check(name, "ok", finding, "Before a break, type `/keepalive hold`.")
    elif not settings.enabled:
        why, remedy = "probes are off", "Run `keepwarm on`."
    elif not model:
        return Check(name, "ok", "kept warm: yes, if `keepwarm prices MODEL` knows its model")
    finding = f"kept warm: {f'no, {why}' if why else 'yes'}; {facts}"
    return Check(name, "warning" if why else "ok", finding, remedy, kept_warm=not why)


def _warning(name: str, error: Exception) -> Check:
    if isinstance(error, Problem):
        return Check(name, "warning", error.cause, _as_sentence(error.remedy))
    return Check(name, "warning", str(error))


def _as_sentence(words: str) -> str:
    return f"{words[0].upper()}{words[1:]}."
