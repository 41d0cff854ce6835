"""With this folder on PYTHONPATH, Python loses the calls that macOS lacks, and takes its name.

The libraries that choose their own code by that name have to choose for Linux first.
"""

import os
import resource
import select
import signal
import socket
import sys
import sysconfig
import time

LACKING = {
    os: "memfd_create waitid pidfd_open pipe2 eventfd sched_getaffinity posix_fadvise fdatasync "
    "getxattr splice O_PATH",
    resource: "prlimit",
    select: "epoll",
    signal: "sigwaitinfo sigtimedwait pidfd_send_signal SIGRTMIN",
    socket: "TCP_KEEPIDLE TCP_CORK TCP_QUICKACK TCP_USER_TIMEOUT SO_PEERCRED",
    time: "CLOCK_BOOTTIME",
}

import ctypes  # noqa: E402, F401
import urllib.request  # noqa: E402, F401

sysconfig.get_config_vars()
try:
    import psutil  # noqa: F401
    import truststore  # noqa: F401
except ImportError:
    pass  # It is some other Python.

for module, names in LACKING.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.platform = "darwin"
