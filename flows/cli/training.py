"""Commands that fit and register models."""

import logging
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from drol.errors import DrolError, ServiceError
from drol.io.locks import writing
from drol.project.config import Config, load_config
from flows.cli.receipts import Receipt
from flows.cli.running import absolute, quick_imports
from flows.results import Result
from flows.servers.services import prefect_api

log = logging.getLogger(__name__)


def run(options: Namespace) -> Result:
    return _train(options.config, "run", options.period)


def backfill(options: Namespace) -> Result:
    return _train(options.config, "backfill", options.start, options.end)


def _train(path: str, flow: Literal["run", "backfill"], *periods: str | None) -> Result:
    config = load_config(path)
    with writing(config.workspace_path):
        receipt = Receipt(config, (flow, periods))
        if result := receipt.result():
            log.info("Nothing has changed since the last %s.", flow)
            return result
        with _ready_to_train(config):
            from drol.io.workspace import Workspace
            from flows import accounts, training

            receipt.open()
            outcome = getattr(training, flow)(str(config.path), *periods)
            result = accounts.of_training(config, outcome)
            with suppress(OSError):
                receipt.write(accounts.repeated(result), Workspace(config).settled_until)
            return result


def onboard(options: Namespace) -> Result:
    config = load_config(options.config)
    with _ready_to_train(config):
        from flows import accounts, onboarding

        return accounts.of_training(
            config, onboarding.onboard(str(config.path), absolute(options.file), options.period)
        )


@contextmanager
def _ready_to_train(config: Config) -> Iterator[None]:
    """Loads the flows, opens MLflow and scans the files while the server starts."""
    with prefect_api(config) as wait:
        with quick_imports():
            import data_contracts.validation  # noqa: F401
            import drol.charts.periods  # noqa: F401
            from drol.io.registry.connection import prepare_local_store
            from drol.io.workspace import Workspace
            from flows import onboarding, training  # noqa: F401

        with suppress(DrolError, ServiceError):  # the flow meets the same fault, and alerts on it
            prepare_local_store(config)
            _ = Workspace(config).data
        wait()
        yield
