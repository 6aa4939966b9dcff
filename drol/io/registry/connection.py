"""Where MLflow is, the workspace's own database, and what to say when either fails."""

import logging
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from drol.errors import ServiceError
from drol.io.paths import replacing, sqlite_address
from drol.names import slug
from drol.project.config import Config

log = logging.getLogger(__name__)

_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[^\s'\"]+")  # a login, or a query, in an address
_PATH_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}


def tracking_uri(config: Config) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_address(_database(config))


def registry_uri(config: Config) -> str:
    return os.environ.get("MLFLOW_REGISTRY_URI") or tracking_uri(config)


@contextmanager
def connect(config: Config) -> Iterator[MlflowClient]:
    """The caller holds the workspace lock: MLflow's own creation survives neither a kill nor a second creator."""
    uris, is_local = (tracking_uri(config), registry_uri(config)), not os.environ.get("MLFLOW_TRACKING_URI")
    try:
        if is_local:
            _prepare(config)
        yield _client(*uris)
    except (MlflowException, SQLAlchemyError, sqlite3.Error, OSError) as error:
        if is_local and uris[0] == uris[1]:
            cure = (
                f"If it is damaged or from a newer MLflow, move {_database(config)} away: `drol backfill` rebuilds it."
            )
        else:
            cure = "Rerun once it answers. If MLflow was upgraded, run `mlflow db upgrade` on its database first."
        said = _SECRETS.sub("", f"MLflow at {' or '.join(dict.fromkeys(uris))} failed: {error}")
        for uri in uris:
            said = said.replace(urlsplit(uri).password or "\0", "…")
        raise ServiceError(f"{said[:600]}\nFitted models are kept. {cure}") from None


def prepare_local_store(config: Config) -> None:
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        with connect(config):
            pass


def experiment_location(config: Config) -> str | None:
    """Where a new experiment keeps its files. A tracking server chooses for itself."""
    if urlsplit(tracking_uri(config)).scheme.startswith(("http", "databricks")):
        return None
    return f"{_artifact_root(config)}/{slug(config.name)}"


def _prepare(config: Config) -> None:
    """Create or upgrade the database whole or not at all, and point it at the workspace's present place."""
    database = _database(config)
    if not database.exists():
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        with tempfile.TemporaryDirectory() as folder, replacing(database) as scratch:
            draft = Path(folder) / database.name
            SqlAlchemyStore(sqlite_address(draft), _artifact_root(config)).engine.dispose()
            shutil.copyfile(draft, scratch)
    try:
        _client(tracking_uri(config), tracking_uri(config))
    except MlflowException:  # most likely, an earlier MLflow made it
        _upgrade(database)
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        default = connection.execute("SELECT artifact_location FROM experiments WHERE experiment_id = 0").fetchone()
        old, new = default[0].removesuffix("/0") if default else "", _artifact_root(config)
        for table, columns in _PATH_COLUMNS.items() if old not in ("", new) else ():
            for column in columns:
                rest = f"substr({column}, length(:old) + 1)"
                moved = f"UPDATE {table} SET {column} = :new || {rest} WHERE instr({column}, :old) = 1"
                connection.execute(moved, {"old": old, "new": new})


def _upgrade(database: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(shutil.copyfile(database, Path(folder) / database.name))
        command = [sys.executable, "-P", "-m", "mlflow", "db", "upgrade", sqlite_address(draft)]
        if subprocess.run(command, capture_output=True).returncode:
            return  # opening it again names the fault
        # SQLite's own copy is one transaction, and reaches those who have the database open.
        with closing(sqlite3.connect(draft)) as upgraded, closing(sqlite3.connect(database, timeout=60)) as live:
            upgraded.backup(live)
    log.info("Upgraded %s for the installed MLflow.", database)


@cache
def _client(tracking: str, registry: str) -> MlflowClient:
    return MlflowClient(tracking, registry)


def _database(config: Config) -> Path:
    return config.workspace_path / "mlflow.db"


def _artifact_root(config: Config) -> str:
    if config.store and "://" in config.store:
        return f"{config.store.rstrip('/')}/mlflow"
    return (config.workspace_path / "artifacts").as_uri()
