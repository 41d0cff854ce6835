"""Python imports this at its start when the folder is on PYTHONPATH, as it is during a real day."""

import os
import sys

import skipped_time  # noqa: F401

if "OWN_HEADERS_FILE" in os.environ and "keepwarm.launcher.worker" in sys.orig_argv:
    import own_headers  # noqa: F401
