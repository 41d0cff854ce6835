"""What differs between operating systems."""


def is_alive(pid: int) -> bool:
    """Whether a process runs. One that has ended does not, even if nobody has waited for it."""
    import psutil  # Slow to import, and a status line seldom needs it.

    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.AccessDenied:
        return True
    except psutil.NoSuchProcess:
        return False
