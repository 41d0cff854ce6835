"""Where Claude Code's token counts differ from the provider's, in its reports and in its logs."""


def uncached(given: int, read: int, written: int) -> int:
    """Returns the input that was neither read nor written.

    Kimi's stream first gives the whole prompt here, and Claude Code ignores a correction to zero.
    """
    return 0 if given == read + written else given
