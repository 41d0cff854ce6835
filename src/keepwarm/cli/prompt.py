"""A question in a terminal, where Esc leaves it unanswered. Windows only clears the line."""

import os
import sys

import click

_ESCAPE = "\x1b"


def read_answer(question: str) -> str:
    """Empty for Esc or a bare Enter. Raises `EOFError` when there is no more input."""
    prompt = f"{question}: "
    line = _read_line(prompt)
    if not line:
        raise EOFError
    if _ESCAPE in line or not sys.stdin.isatty():
        click.echo()
    return "" if _ESCAPE in line else line.strip()


def _read_line(prompt: str) -> str:
    if sys.platform == "win32" or not sys.stdin.isatty():
        return input(prompt) + "\n"
    import termios

    usual, changed = termios.tcgetattr(sys.stdin), termios.tcgetattr(sys.stdin)
    changed[-1][termios.VEOL] = _ESCAPE.encode()  # A second key that ends a line.
    termios.tcsetattr(sys.stdin, termios.TCSANOW, changed)
    try:
        click.echo(prompt, nl=False)
        return os.read(sys.stdin.fileno(), 4096).decode(errors="replace")
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSANOW, usual)
