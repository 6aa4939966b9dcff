"""Decides which candidates become champions."""

from collections.abc import Sequence

from drol.operations.champions import Champions
from drol.project.config import Config
from drol.project.ledger import Build, Decision
from tasks import task


@task
def consider_promotion(
    config: Config, build: Build, sites: Sequence[str], blocked: Sequence[str] = ()
) -> list[Decision]:
    return Champions(config).consider(build, sites, blocked)
