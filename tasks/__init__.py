"""Prefect tasks: each loads records, calls the library, saves the result and returns store names."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, ParamSpec, TypeVar

if TYPE_CHECKING:
    from prefect import Task

for _name, _value in {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "3",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}.items():
    os.environ.setdefault(_name, _value)

P = ParamSpec("P")
R = TypeVar("R")


def task(function: Callable[P, R]) -> "Task[P, R]":
    """A Prefect task without Prefect's cache, which hashes every argument and keeps unchecked pickles."""
    import prefect
    from prefect.cache_policies import NO_CACHE

    return prefect.task(cache_policy=NO_CACHE, persist_result=False)(function)
