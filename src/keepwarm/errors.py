"""Faults that a user can mend. The command line prints them without a traceback."""


class KeepwarmError(Exception):
    """A job could not be done; the message names the cause."""


class UsageError(KeepwarmError, ValueError):
    """An argument or a setting is wrong; the message says what is accepted."""
