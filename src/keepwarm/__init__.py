"""Keep a coding agent's prompt cache warm while the agent is idle.

The names here are the whole public API. Every submodule is internal, and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from keepwarm.errors import KeepwarmError

__all__ = ["KeepwarmError", "Proxy", "proxy"]

if TYPE_CHECKING:
    from keepwarm.api import Proxy, proxy
else:

    def __getattr__(name):
        """Loads the API at its first use, since every process of keepwarm's imports this file."""
        if name not in __all__:
            raise AttributeError(f"module 'keepwarm' has no attribute {name!r}")
        return getattr(import_module("keepwarm.api"), name)

    def __dir__():
        return __all__
