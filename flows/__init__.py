"""Prefect flows and the command line: order, fan-out and branching."""

import logging

import tasks  # noqa: F401  (it switches telemetry off before any library loads)

LOGGERS = ("drol", "tasks", "flows")
for _name in LOGGERS:
    logging.getLogger(_name).setLevel(logging.INFO)
