"""The config's contract as Great Expectations suites, and their results as plain findings."""

import os

os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")
