"""Runs the drift checks."""

import logging
from datetime import datetime

from drol.checks.drift import Finding
from drol.io.tables.dataset import Dataset
from drol.io.workspace import Workspace
from drol.operations.monitoring import Monitor
from tasks import task

log = logging.getLogger(__name__)


@task
def check_drift(workspace: Workspace, file: str | None, end: datetime | None) -> list[Finding]:
    config, monitor = workspace.config, Monitor(workspace)
    data = Dataset.at(config, [file]) if file else workspace.data
    for note in data.notes:
        log.warning("%s", note.text)
    return monitor.check(data, end, whole=file is not None)
