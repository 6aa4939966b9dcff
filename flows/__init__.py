"""Prefect flows and the command line: order, fan-out and branching."""

import tasks  # noqa: F401  (it switches telemetry off before any library loads)
