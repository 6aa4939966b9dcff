"""Decides on a run's models, registers them, and commits them to the store."""

from collections.abc import Sequence

from drol.io.workspace import Workspace
from drol.operations import champions
from drol.project.ledger import Build
from tasks import task


@task
def publish(workspace: Workspace, builds: Sequence[Build], sites: Sequence[str] | None = None) -> int:
    """For `sites`, or all. Returns how many versions are new to MLflow."""
    champions.consider(workspace, builds, sites)
    return champions.commit(workspace, sites)
