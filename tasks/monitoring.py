"""Runs the drift checks."""

import logging
from datetime import datetime

from drol.checks.findings import Finding
from drol.io.tables.dataset import Dataset
from drol.io.workspace import Workspace
from drol.operations.monitoring import Monitor
from tasks import task

log = logging.getLogger(__name__)


@task
def check_drift(workspace: Workspace, file: str | None, due: datetime | None) -> list[Finding]:
    monitor, given = Monitor(workspace), Dataset.at(workspace.config, [file]) if file else None
    for note in (given or workspace.data).notes:
        log.warning("%s", note.text)
    return monitor.check(given, due)
