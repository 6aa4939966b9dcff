"""Runs drol as users do: a project folder, the command line, and real loopback services."""

import io
import json
import os
import socket
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pandas as pd
import pytest
import yaml

from drol.io.store import Store
from drol.io.workspace import Workspace
from drol.project.config import load_config
from flows.cli import main
from tests import samples

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
CONFIG = {
    "name": "test",
    "data": "data",
    "columns": {"site": "site", "time": "time", "outcome": "y", "features": samples.FEATURES},
    "sources": list(samples.SLOPES),
}


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Project:
    def __init__(self, folder, rows=None, **config):
        self.folder = Path(folder)
        self.path = self.folder / "drol.yaml"
        (self.folder / "data").mkdir(parents=True, exist_ok=True)
        if rows is not None:
            self.write(rows)
        if config or not self.path.exists():
            self.configure(**config)

    @classmethod
    def stored(cls, name, folder):
        with tarfile.open(ROOT / f"tests/stored/{name}.tar.xz") as archive:
            archive.extractall(folder, filter="data")
        forget_mlflow()  # every copy has the same run IDs
        return cls(folder)

    def configure(self, **changes):
        current = yaml.safe_load(self.path.read_text()) if self.path.exists() else CONFIG
        self.path.write_text(yaml.safe_dump({**current, **changes}))

    def write(self, rows, name="data/rows.parquet"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        rows.to_csv(path, index=False) if path.suffix == ".csv" else rows.to_parquet(path, index=False)
        return path

    @property
    def config(self):
        return load_config(self.path)

    @property
    def store(self):
        return Store.of(self.config)

    @property
    def workspace(self):
        return Workspace(self.config)

    def build(self, label):
        return next(build for build in self.workspace.builds if build.fit.label == label)

    def champion(self, site="t"):
        """The label of the site's champion, once the workspace and MLflow's alias are seen to agree on it."""
        version = self.workspace.serving(site).champion
        alias = self.registry.get_model_version_by_alias(self.config.registered_name(site), "champion")
        assert (int(alias.version), alias.tags["drol.build"]) == (version.number, version.fit.label)
        return version.fit.label

    @property
    def rows(self):
        return pd.read_parquet(self.folder / "data/rows.parquet")

    def status(self):
        return {row["site"]: row for row in self.run("status").json}

    @property
    def registry(self):
        from mlflow import MlflowClient

        from drol.io.registry.connection import tracking_uri

        return MlflowClient(tracking_uri(self.config), tracking_uri(self.config))

    def versions(self):
        found = self.registry.search_model_versions()
        return sorted((version.name, int(version.version), version.tags["drol.key"]) for version in found)

    def run(self, *arguments, code=0):
        """A command, in this process and against the shared Prefect server, with --json."""
        out, err = io.StringIO(), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err):
            ran = Ran(main([*map(str, arguments), "-c", str(self.path), "--json"]), out.getvalue(), err.getvalue())
        assert ran.code == code, ran.err
        return ran

    def printed(self, *arguments, code=0):
        """What a command shows in a terminal."""
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()):
            assert main([*map(str, arguments), "-c", str(self.path)]) == code
        return out.getvalue()

    def refused(self, *arguments):
        ran = self.run(*arguments, code=2)
        assert not ran.out
        return ran.err

    def retrain(self, due, **options):
        """The scheduled flow, as it runs when it is due at that local time."""
        from flows.training import retrain

        return retrain(str(self.path), datetime.fromisoformat(due), **options)

    def weights(self, *arguments):
        return (
            pd.DataFrame(self.run("weights", *arguments).json)
            .set_index(["period", "target", "source"])
            .weight.sort_index()
        )

    def predict(self, rows, name="new.parquet"):
        self.run("predict", self.write(rows, name), "-o", self.folder / "out.parquet")
        return pd.read_parquet(self.folder / "out.parquet")

    def mlflow_model(self, name):
        import mlflow

        from drol.io.registry.connection import tracking_uri

        mlflow.set_tracking_uri(tracking_uri(self.config))
        mlflow.set_registry_uri(tracking_uri(self.config))
        copy = tempfile.mkdtemp(dir=self.folder.parent) if "%" in str(self.folder) else None  # MLflow decodes it twice
        try:
            return mlflow.pyfunc.load_model(f"models:/{name}", dst_path=copy)
        finally:
            mlflow.set_tracking_uri(None)
            mlflow.set_registry_uri(None)
            os.environ.pop("MLFLOW_REGISTRY_URI", None)  # which that leaves set


def forget_mlflow():
    """As a new process would. MLflow keeps its stores, and their connections to a file that may be gone."""
    from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore as Registry
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore as Tracking
    from mlflow.tracking._model_registry.registry import ModelRegistryStoreRegistry
    from mlflow.tracking._tracking_service.registry import TrackingStoreRegistry
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    from drol.io.registry import connection

    for engines in (Registry._engine_map, Tracking._engine_map):
        while engines:
            engines.popitem()[1].dispose()
    for registry in (ModelRegistryStoreRegistry, TrackingStoreRegistry):
        registry._get_store_with_resolved_uri.cache_clear()
    _artifact_repos_cache.clear()
    connection._client.cache_clear()


def unavailable(reason):
    """Skip the test, except in CI, which must have all that the tests need."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def environment(**extra):
    """For a process of its own, which knows nothing of the shared server."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "MLFLOW_"))}
    quiet = {"PREFECT_SERVER_ANALYTICS_ENABLED": "false", "MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1"}
    return {**kept, **quiet, "PATH": f"{BIN}{os.pathsep}{kept['PATH']}", **{k: str(v) for k, v in extra.items()}}


def shell(*command, cwd, code=0, **env):
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment(**env), capture_output=True, text=True, timeout=600
    )
    assert done.returncode == code, done.stderr + done.stdout
    return Ran(done.returncode, done.stdout, done.stderr)


@contextmanager
def background(*command, cwd, stdout=None, user=None, **env):
    """A process in its own group, which is gone when the block ends."""
    with (Path(cwd) / f"{Path(str(command[0])).name}-{time.monotonic_ns()}.log").open("w") as log:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=cwd,
            env=environment(**env),
            stdout=stdout or log,
            stderr=log,
            text=True,
            start_new_session=True,
            user=user,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, 9)
        process.communicate()


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.25)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def web_server(content=b""):
    """Records each POST in `.received` or `.rejected`, and serves `content` to a GET.

    It answers with `.status`, which may be a function of a POST's body, and `.headers`.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = server.status(body) if callable(server.status) else server.status
            (server.received if status == 200 else server.rejected).append(body)
            self.do_GET(status)

        def do_GET(self, status=None):
            self.send_response(status or server.status)
            for header in server.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.received, server.rejected, server.status, server.headers = [], [], 200, {}
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
