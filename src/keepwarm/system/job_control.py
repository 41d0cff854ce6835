"""The part of `programs` for Linux and macOS, where a shell signals and stops its jobs."""

import os
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

assert sys.platform != "win32"

_INTERRUPTS = (signal.SIGINT, signal.SIGQUIT)
_FROM_THE_KEYBOARD = (*_INTERRUPTS, signal.SIGTSTP)
_PASSED_ON = (*_FROM_THE_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_WAKE = signal.SIGURG


def run_in_foreground(
    command: Sequence[str], environment: Mapping[str, str], on_start: Callable[[int], object]
) -> int:
    """The exit status, or the negated signal that ended the program.

    The program stays in this process group, so the terminal's keys and size reach it directly.
    """
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: object) -> None:
        if child is None:
            early.append(number)
        elif child.returncode is None and not (number in _FROM_THE_KEYBOARD and _has_terminal()):
            os.kill(child.pid, number)

    for number in _PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:  # What nohup ignores stays ignored.
            signal.signal(number, pass_on)
    child = subprocess.Popen(command, env=environment, close_fds=False)
    on_start(child.pid)
    for missed in early:
        os.kill(child.pid, missed)
    child.returncode = os.waitstatus_to_exitcode(_wait_stopping_in_step(child.pid))
    return child.returncode


def _wait_stopping_in_step(pid: int) -> int:
    """The shell watches this process, not the program, so it stops whenever the program does."""
    status = _next_status(pid)
    while os.WIFSTOPPED(status):
        _suffer(os.WSTOPSIG(status))
        # `fg` has woken the program too, which may since have stopped again or ended.
        woke, status = os.waitpid(pid, os.WUNTRACED | os.WCONTINUED | os.WNOHANG)
        if not woke:
            os.kill(pid, signal.SIGCONT)
        if not woke or os.WIFCONTINUED(status):
            status = _next_status(pid)
    return status


def _next_status(pid: int) -> int:
    """Meanwhile it passes on the interrupts of other programs, which no handler can tell from keys.

    A script in a terminal may interrupt the agent that it started, and knows only this process.
    """
    if sys.platform == "linux":  # macOS cannot say who sent a signal.

        def wake_on_change() -> None:
            with suppress(ChildProcessError):
                os.waitid(os.P_PID, pid, os.WEXITED | os.WSTOPPED | os.WNOWAIT)
            signal.pthread_kill(threading.main_thread().ident or 0, _WAKE)

        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [_WAKE])
        threading.Thread(target=wake_on_change, daemon=True).start()
        while (sent := signal.sigwaitinfo([*_INTERRUPTS, _WAKE])).si_signo != _WAKE:
            is_from_terminal = sent.si_code > 0
            if not is_from_terminal and sent.si_pid != pid:
                os.kill(pid, sent.si_signo)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    return os.waitpid(pid, os.WUNTRACED)[1]


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Replaces this process by the program."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these; exec would too.
        signal.signal(number, signal.SIG_DFL)
    os.execvpe(command[0], list(command), environment)


def exit_like(returncode: int) -> NoReturn:
    if returncode < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core would overwrite the program's.
        _suffer(-returncode)
    sys.exit(returncode if returncode >= 0 else 128 - returncode)


def _suffer(number: int) -> None:
    """Take a signal's default action, which for a stop lasts until the shell continues us."""
    can_be_caught = number not in (signal.SIGKILL, signal.SIGSTOP)
    handler = signal.signal(number, signal.SIG_DFL) if can_be_caught else None
    os.kill(os.getpid(), number)
    if can_be_caught:
        signal.signal(number, handler)


def _has_terminal() -> bool:
    """If so, the terminal has already signalled the whole group."""
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:  # noqa: PTH123
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
