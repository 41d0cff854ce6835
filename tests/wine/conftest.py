"""These tests need the agents and closed network that `scripts/wine.sh --agents` provides."""

import os

collect_ignore_glob = [] if os.environ.get("WINE_AGENTS") else ["*"]
