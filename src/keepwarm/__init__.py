"""Keep a coding agent's prompt cache warm while the agent is idle.

The names here are the whole public API. Every submodule is internal, and may change.
"""

from keepwarm.api import Proxy, proxy
from keepwarm.errors import KeepwarmError

__all__ = ["KeepwarmError", "Proxy", "proxy"]
