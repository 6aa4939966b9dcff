"""Runs the drift checks."""

from datetime import datetime

from drol.config import Config
from drol.drift import Finding
from drol.io.dataset import Dataset
from drol.io.files import find_files
from drol.io.monitoring import Monitor
from tasks import task


@task
def check_drift(config: Config, file: str | None, end: datetime | None) -> list[Finding]:
    files = find_files([config.locate(file)], config.formats.encoding) if file else None
    return Monitor(config).check(Dataset(config, files), end, whole=file is not None)
