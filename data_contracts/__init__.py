"""The config's contract as Great Expectations suites, and their results as plain findings."""

import logging
import os

os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")
logging.getLogger("great_expectations.data_context.types.base").setLevel(logging.WARNING)
