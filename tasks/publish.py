"""Registers a build, then commits it to the store."""

from collections.abc import Sequence

from drol.io.registry.tracking import tracker
from drol.io.store import Store
from drol.project.config import Config
from drol.project.ledger import Build
from tasks import task


@task
def publish(config: Config, build: Build, only: Sequence[str] | None = None) -> tuple[Build, int]:
    """The build with its versions, and how many are new. The store hears last, so it names only real versions."""
    with tracker(config) as mlflow:
        build, created = mlflow.publish(build, only)
    Store.of(config).put(f"builds/{build.label}", build)
    return build, created


@task
def chart_timelines(config: Config, sites: Sequence[str]) -> None:
    with tracker(config) as mlflow:
        mlflow.chart_timelines(Store.of(config).builds(config), sites)
