"""Text that comes from outside: model, tool and session names, and providers' messages."""


def printable(text: str, limit: int = 200) -> str:
    """One line that cannot steer a terminal and that any file or database can store."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[: limit + 1])
    return shown if len(shown) <= limit else shown[: limit - 1] + "…"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
