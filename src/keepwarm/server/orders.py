"""What the user has ordered outlasts the proxy that was told.

A session's `off` is stored, and holds in every proxy. A hold is useless without the request to
replay, which may go to no file, so that is left in the memory of the process that restarts proxies.
"""

import pickle
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait

from keepwarm.engine import protocol
from keepwarm.engine.conversations import Session
from keepwarm.server.clock import Clock
from keepwarm.server.logs import contained
from keepwarm.store import switches
from keepwarm.store.settings import LiveSettings

_OWNER_WAIT_S = 0.2
"""It reads at once, unless it is suspended."""


class Orders:
    def __init__(
        self,
        sessions: Mapping[str, Session],
        settings: LiveSettings,
        clock: Clock,
        tell: Callable[[protocol.Event], object],
    ) -> None:
        self._sessions, self._settings, self._clock, self._tell = sessions, settings, clock, tell
        self._stored_off: dict[str, bool] = {}
        self._hand_over: Callable[[bytes], Future[None]] | None = None
        self._handing_over: Future[None] | None = None
        self._handed_over: object = None
        self._inherited = b""

    def recall(self) -> None:
        """Call this before a probe can leave."""
        for name in self._sessions.keys() - self._stored_off.keys():
            self._stored_off[name] = switches.is_off(name)
            if self._stored_off[name] and self._sessions[name].enabled is None:
                self._tell(protocol.Switch(name, False))

    def keep(self, *, at_once: bool = False) -> None:
        """With `at_once`, an order is safe before the user hears that it was obeyed."""
        for name, was_off in list(self._stored_off.items()):
            if name not in self._sessions:
                del self._stored_off[name]
            elif (is_off := self._sessions[name].enabled is False) != was_off:
                self._stored_off[name] = is_off
                switches.note(name, off=is_off)
        with contained("keeping a hold"):
            self._hand_over_what_changed()
        if at_once and self._handing_over:
            wait([self._handing_over], _OWNER_WAIT_S)

    def inherit(self, handed_over: bytes, hand_over: Callable[[bytes], Future[None]]) -> None:
        """Take up what the last proxy handed over, through our owner's pipe, and do the same."""
        if handed_over:
            stamps, halted, ordered, self._inherited = pickle.loads(handed_over)
            is_latest_word = stamps == self._settings.stamps
            if halted and is_latest_word:
                self._settings.switch_off()
                self._tell(protocol.SettingsChanged(self._settings.current))
            for name, enabled, until in ordered:
                if is_latest_word:
                    self._tell(protocol.Switch(name, enabled))
                self._tell(protocol.Hold(name, until))
        self._hand_over = hand_over

    def take_over_holds(self) -> list[str]:
        """Once the ledger has told what is cached. Returns the sessions' names."""
        inherited, self._inherited, names = self._inherited, b"", []
        with contained("taking over a hold"):  # An upgrade may have changed the classes.
            for session in pickle.loads(inherited) if inherited else ():
                names.append(session.name)
        return names

    def leave_as_they_are(self) -> None:
        """A proxy that is told to stop ends its sessions, but it may yet be restarted."""
        self.keep()
        self._hand_over = None

    def _hand_over_what_changed(self) -> None:
        if self._hand_over is None:
            return
        now, sessions = self._clock.now(), self._sessions.values()
        held = [one for one in sessions if one.held_until > now]
        ordered = [
            (one.name, one.enabled, one.held_until)
            for one in sessions
            if one.held_until > now or one.enabled is not None
        ]
        words = (self._settings.stamps, self._settings.halted, ordered)
        periods = (each.period for one in held for each in one.conversations.values())
        state = (words, [(one.started, one.finished, one.phase) for one in periods])
        if state != self._handed_over:
            self._handed_over = state
            whole = pickle.dumps((*words, self._inherited or pickle.dumps(held)))
            self._handing_over = self._hand_over(whole)
