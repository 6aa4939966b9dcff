"""Commands that fit and register models."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from drol.errors import DrolError, ServiceError
from drol.project.config import Config, load_config
from flows.cli.running import absolute, quick_imports
from flows.results import Result
from flows.servers.services import prefect_api


def run(options: Namespace) -> Result:
    config = load_config(options.config)
    with _ready_to_train(config):
        from flows import accounts, training

        return accounts.of_training(config, training.run(str(config.path), options.period))


def backfill(options: Namespace) -> Result:
    config = load_config(options.config)
    with _ready_to_train(config):
        from flows import accounts, training

        return accounts.of_training(config, training.backfill(str(config.path), options.start, options.end))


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
            from drol.io.registry.connection import prepare_local_store
            from drol.io.workspace import Workspace
            from flows import onboarding, training  # noqa: F401

        with suppress(DrolError, ServiceError):  # the flow meets the same fault, and alerts on it
            prepare_local_store(config)
            _ = Workspace(config).data
        wait()
        yield
