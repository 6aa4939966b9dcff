"""Decides which candidates become champions."""

from collections.abc import Sequence

from drol.config import Config
from drol.io.champions import Champions
from drol.io.ledger import Build, Decision
from tasks import task


@task
def consider_promotion(
    config: Config, build: Build, sites: Sequence[str], blocked: Sequence[str] = ()
) -> list[Decision]:
    return Champions(config).consider(build, sites, blocked)
