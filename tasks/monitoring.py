"""Runs the drift checks."""

from datetime import datetime

from drol.checks.drift import Finding
from drol.io.tables.dataset import Dataset
from drol.io.tables.files import find_files
from drol.operations.monitoring import Monitor
from drol.project.config import Config
from tasks import task


@task
def check_drift(config: Config, file: str | None, end: datetime | None) -> list[Finding]:
    files = find_files([config.locate(file)], config.formats.encoding) if file else None
    return Monitor(config).check(Dataset(config, files), end, whole=file is not None)
