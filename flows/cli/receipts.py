"""Lets a training command see that it has nothing to do, before it loads Prefect or MLflow or starts a server.

A receipt holds what the last run printed, and a hash of all that the run read and left behind.
"""

import json
import os
from dataclasses import asdict
from datetime import datetime
from importlib.metadata import version

from drol.errors import DrolError
from drol.fingerprint import METHOD_VERSION, fingerprint
from drol.io.codec import FORMAT
from drol.io.paths import content_hash, write_text
from drol.io.tables.finding import find_files
from drol.names import slug
from drol.project.config import Config
from flows.results import Result, Rows
from flows.servers.services import has_standing_server


class Receipt:
    """The caller holds the workspace's lock."""

    def __init__(self, config: Config, request: object) -> None:
        self._config, self._path = config, config.workspace_path / f"receipt-{slug(config.name)}.json"
        elsewhere = any(map(os.environ.get, ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"))) or config.store
        # A standing server must show the run, and what is stored elsewhere cannot be seen from here.
        self._request, self._applies, self._inputs = request, not (elsewhere or has_standing_server(config)), ""

    def result(self) -> Result | None:
        """What the run would print, if nothing has changed since the last one."""
        try:
            kept = json.loads(self._path.read_text(encoding="utf-8"))
            self.open()
            if self._config.local_time().isoformat() >= kept["until"] or kept.pop("hash") != self._hash(kept):
                return None
        except (OSError, ValueError, KeyError, TypeError):
            return None
        return Result(kept["data"], [Rows(**table) for table in kept["tables"]], kept["lines"])

    def write(self, result: Result, until: datetime) -> None:
        if self._inputs:
            kept = json.loads(json.dumps({**asdict(result), "until": until.isoformat()}))
            write_text(self._path, json.dumps({**kept, "hash": self._hash(kept)}))

    def open(self) -> None:
        """Hash the inputs before the run, for files may arrive during it."""
        config = self._config
        if self._inputs or not self._applies:
            return
        try:
            found = find_files([config.locate(location) for location in config.data], config)
            files = [(file.location, file.content) for file in found.files]
        except (DrolError, OSError):  # the flow meets the same fault, and alerts on it
            return
        software = METHOD_VERSION, FORMAT, *map(version, ("drol", "mlflow"))
        self._inputs = fingerprint(self._request, config.model_dump_json(), files, found.notes, software)

    def _hash(self, kept: object) -> str:
        root, name = self._config.workspace_path, slug(self._config.name)
        records = [*(root / "store" / name).rglob("*"), *root.glob("mlflow.db*"), *root.glob(f"running-{name}")]
        contents = sorted((str(path), content_hash(str(path))) for path in records if path.is_file())
        artifacts = sorted((folder, sorted(names)) for folder, _, names in os.walk(root / "artifacts" / name))
        return fingerprint(self._inputs, contents, json.dumps([artifacts, kept]))
