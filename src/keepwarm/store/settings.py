"""The settings file: TOML that people may edit, and that holds only what they chose."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

from keepwarm.engine.settings import Order, Settings, Snapshot
from keepwarm.errors import KeepwarmError, UsageError
from keepwarm.store import files, orders
from keepwarm.store.keys import build_settings, parse_value, split_key

VERSION = 1
_LARGEST_FILE = 2**20
_DEEPEST_KEY = 20
_LOCK_WAIT_S = 10
_NO_ORDER = Order(-1)


class BadSettingsFile(KeepwarmError):
    def __init__(self, fault: object) -> None:
        super().__init__(f"{files.settings_file()}: {fault}")


def load_settings(overrides: Mapping[str, str] | None = None) -> Settings:
    return build_settings({**stored_values(), **(overrides or {})})


def stored_values() -> dict[str, str]:
    """Returns each stored key with its value, as if typed after `keepwarm set`."""
    return snapshot().values


def snapshot() -> Snapshot:
    given, values = _orders(), _checked_values(_read_text())
    if given.get(orders.ENABLED, _NO_ORDER).is_off:
        values["enabled"] = "false"
    return Snapshot(values, given)


def store_values(values: Mapping[str, str]) -> dict[str, str]:
    """Stores checked values and tells every proxy. Returns all that is now stored.

    `enabled=false` is ordered first, so it holds even if the file cannot be read or written.
    """
    is_off = False
    if "enabled" in values and not build_settings(values).enabled:
        with suppress(KeepwarmError):
            orders.give(orders.ENABLED, "off")
            is_off = True
    try:
        return _write_values(values)
    except BadSettingsFile as error:
        if not is_off:
            raise
        advice = "Every proxy has stopped probing even so. Mend the file, and say `off` again."
        raise KeepwarmError(f"{error}\n{advice}") from None


def _write_values(values: Mapping[str, str]) -> dict[str, str]:
    """Edits the file under a lock, and keeps the user's comments."""
    import filelock
    import tomlkit

    path = files.settings_file()
    files.make_private_folder(path.parent)
    try:
        with filelock.FileLock(path.with_suffix(".lock"), timeout=_LOCK_WAIT_S):
            text = _read_text()
            places = {_spelled(".".join(place)): place for place, _ in _leaves(_parse(text))}
            document = tomlkit.parse(text)
            document.setdefault("version", VERSION)
            for key, value in values.items():
                _put(document, places.get(_spelled(key)) or split_key(key), _as_toml(key, value))
            text = tomlkit.dumps(document)
            stored = _checked_values(text)
            files.write_private(path, text)
            for key in values:
                orders.give(orders.setting(key), "stored")
    except filelock.Timeout:
        raise BadSettingsFile("another process keeps it locked; try again") from None
    except OSError as error:
        raise BadSettingsFile(f"it cannot be written: {error.strerror}") from None
    return stored


class LiveSettings:
    """The stored settings and the orders, under one process's overrides. The latest word wins.

    An override lasts while its key is stored as it was when the override was given. No clock is
    asked, and a proxy that is restarted with that first snapshot comes to the same answer.
    """

    def __init__(self, overrides: Mapping[str, str], given_over: Snapshot | None = None) -> None:
        self._overrides, self._stamp = dict(overrides), object()
        self._first = self._last = given_over or snapshot()
        self._on_since = _newest(self._first)
        """A session's `on` is an override too, so it counts only if it has a higher number."""
        self.current = Settings()
        self._use(self._first)
        self.refresh()

    def refresh(self) -> bool:
        """Reads what has changed, and returns whether the settings in force have."""
        before = self.current
        try:
            if (stamp := (_stamp_of_file(), _orders())) != self._stamp or before.fault:
                self._stamp = stamp
                self._use(snapshot())
        except KeepwarmError as error:
            self.current = replace(before, fault=str(error))
        return self.current != before

    def _use(self, now: Snapshot) -> None:
        self._overrides = {
            key: text
            for key, text in self._overrides.items()
            if _word_on(key, now) == _word_on(key, self._first)
        }
        (value, order), (last_value, last_order) = (
            _word_on("enabled", one) for one in (now, self._last)
        )
        if value != last_value and order == last_order:  # The file was edited by hand.
            self._on_since = _newest(now)
        switches = {
            subject: own.is_on
            for subject, own in now.orders.items()
            if own.number > order.number
            and (own.is_off or (own.is_on and own.number > self._on_since))
        }
        self._last, self.values = now, now.values | self._overrides
        self.current = replace(
            build_settings(self.values), switches=switches, last_switched=order.number
        )


def _word_on(key: str, stored: Snapshot) -> tuple[str | None, Order]:
    return stored.values.get(key), stored.orders.get(orders.setting(key), _NO_ORDER)


def _newest(stored: Snapshot) -> int:
    return max(stored.orders.values(), default=_NO_ORDER).number


def _orders() -> dict[str, Order]:
    try:
        return orders.latest()
    except OSError as error:
        raise KeepwarmError(f"the record of orders cannot be read: {error}") from None


def _stamp_of_file() -> object:
    with suppress(OSError):
        status = files.settings_file().stat()
        return status.st_ino, status.st_mtime_ns, status.st_size
    return None


def _read_text() -> str:
    try:
        with files.settings_file().open(encoding="utf-8-sig") as file:
            text = file.read(_LARGEST_FILE + 1)
    except FileNotFoundError:
        return ""
    except UnicodeDecodeError:
        raise BadSettingsFile("it is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise BadSettingsFile(error.strerror) from None
    if len(text) > _LARGEST_FILE:
        raise BadSettingsFile("it is larger than 1 MB")
    return text


def _parse(text: str) -> dict[str, Any]:
    try:
        tree = tomllib.loads(text, parse_float=Decimal)
    except RecursionError:
        raise BadSettingsFile("it is nested too deeply") from None
    except ValueError as error:
        hint = 'text and durations go in straight quotes, as in maxidle = "45m"'
        raise BadSettingsFile(f"not valid TOML: {error}; {hint}") from None
    if (version := tree.pop("version", VERSION)) not in (VERSION, str(VERSION)):
        remedy = "upgrade keepwarm, and restart what is running"
        raise BadSettingsFile(f"its version is {version}, and this one reads {VERSION}; {remedy}")
    return tree


def _checked_values(text: str) -> dict[str, str]:
    values = {}
    try:
        for place, value in _leaves(_parse(text)):
            key = _spelled(".".join(place))
            if key in values:
                raise UsageError(f"{key} is set twice")
            values[key] = str(value)
            parse_value(key, values[key])
    except UsageError as error:
        raise BadSettingsFile(error) from None
    return values


def _spelled(key: str) -> str:
    """The one spelling of a key. Only a route's or a model's name keeps its case."""
    try:
        return ".".join(split_key(key))
    except UsageError:
        return key  # Reading its value will say what is wrong.


def _leaves(
    table: dict[str, Any], place: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """So `[price.kimi-k2.6]` means the same with or without quotes around the model."""
    if len(place) > _DEEPEST_KEY:
        raise BadSettingsFile("it is nested too deeply")
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*place, name))
        else:
            yield (*place, name), value


def _as_toml(key: str, text: str) -> str | int | None:
    if not text:
        return None
    value = parse_value(key, text)
    is_plain = isinstance(value, bool | str) or (isinstance(value, int) and str(value) == text)
    return value if is_plain else text


def _put(table: Any, place: tuple[str, ...], value: str | int | None) -> None:
    name, *rest = place
    if not rest and value is None:
        table.pop(name, None)
    elif not rest:
        table[name] = value
    elif name in table:
        _put(table[name], tuple(rest), value)
    elif value is not None:
        nested: Any = value
        for level in reversed(rest):
            nested = {level: nested}
        table[name] = nested
