"""These tests need the agents and the closed network that scripts/wine.sh provides."""

import os

collect_ignore_glob = [] if "WINE_AGENTS" in os.environ else ["*"]
