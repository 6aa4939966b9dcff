"""Starts and stops the local servers. Prefect reads its settings at import, so import it only after these."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
import tomllib
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from drol.errors import ConfigError, ServiceError
from drol.io.locks import is_held, writing
from drol.io.paths import sqlite_address
from drol.project.config import Config

LOOPBACK = "127.0.0.1"
UP_LOCK, UP_ADDRESS = "up.lock", "up.address"
_START_SECONDS = 180
_STOP_SECONDS = 8
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Service:
    """A `flows.servers.process` process in a group of its own."""

    def __init__(
        self, config: Config, role: str, *arguments: str, env: Mapping[str, str] | None = None, fds: Sequence[int] = ()
    ) -> None:
        self.role, self.log = role, config.workspace_path / "logs" / f"{role}.log"
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "flows.servers.process", role, *arguments],
                cwd=self.log.parent,  # away from any tasks.py or flows.py of the user's
                env={**os.environ, "PYTHONSAFEPATH": "1", **(env or {})},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=fds,
                start_new_session=True,
            )

    def require_running(self) -> None:
        if self._process.poll() is not None:
            raise ServiceError(f"The {self.role} service stopped. Its log is {self.log}.")

    def wait_until(self, ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not ready():
            self.require_running()
            if time.monotonic() > deadline:
                raise ServiceError(
                    f"The {self.role} service did not start in {_START_SECONDS} s. Its log is {self.log}."
                )
            time.sleep(0.1)

    def stop(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(b"stop", timeout=_STOP_SECONDS)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def answers(address: str) -> bool:
    try:
        with _direct.open(address, timeout=5):
            return True
    except OSError:
        return False


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port))
    except OSError as error:
        raise ConfigError(f"Cannot listen on {host}:{port} ({error.strerror}). Choose another port.") from None


@contextmanager
def prefect_server(
    config: Config, *, embedded: bool, host: str = LOOPBACK, port: int = 0
) -> Iterator[Callable[[], None]]:
    """Start a server on the workspace's Prefect home. Yields a function that waits until it is ready."""
    home = config.workspace_path / "prefect"
    with listen(host, port) as listener:
        origin = f"http://{LOOPBACK if host == '0.0.0.0' else host}:{listener.getsockname()[1]}"
        _point_prefect_at(home, f"{origin}/api")
        settings = {
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": os.environ.get("PREFECT_SERVER_DATABASE_CONNECTION_URL")
            or os.environ.get("PREFECT_API_DATABASE_CONNECTION_URL")
            or sqlite_address(home / "prefect.db", "sqlite+aiosqlite"),
            "PREFECT_SERVER_UI_ENABLED": str(not embedded),
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(not embedded),
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": origin,  # the default lets any web page call it
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE": "100",
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
            "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "200",
        }
        service = Service(
            config, "embedded" if embedded else "prefect", str(listener.fileno()), env=settings, fds=[listener.fileno()]
        )

    def wait() -> None:
        service.wait_until(lambda: answers(f"{origin}/api/health"))
        (home / "ready").touch()

    try:
        yield wait
    finally:
        service.stop()
        if (home / "prefect.db-wal").exists():  # the last to close the database folds its log back in
            with suppress(sqlite3.Error), closing(sqlite3.connect(home / "prefect.db")) as database:
                database.execute("PRAGMA wal_checkpoint")


@contextmanager
def prefect_api(config: Config) -> Iterator[Callable[[], None]]:
    """Use the user's own server, else that of a running `drol up`, else one that lives as long as this command."""
    workspace = config.workspace_path
    with ExitStack() as stack:
        stack.enter_context(writing(workspace))
        if has_own_server(config):
            wait = require_reachable
        elif is_held(workspace / UP_LOCK) and "PREFECT_API_URL" not in os.environ:
            _point_prefect_at(workspace / "prefect", (workspace / UP_ADDRESS).read_text())
            wait = require_reachable
        else:
            wait = stack.enter_context(prefect_server(config, embedded=True))
        stack.callback(flush_history)
        yield wait


def has_standing_server(config: Config) -> bool:
    """Whether a run would go to a server that outlives it."""
    return has_own_server(config) or is_held(config.workspace_path / UP_LOCK)


def has_own_server(config: Config) -> bool:
    """Whether PREFECT_API_URL or the user's Prefect profile names a server. If so, Prefect is set to use it."""
    home = Path(os.environ.get("PREFECT_HOME") or "~/.prefect").expanduser()
    path = Path(os.environ.get("PREFECT_PROFILES_PATH") or home / "profiles.toml")
    try:
        profiles = tomllib.loads(path.read_text(encoding="utf-8")) if os.path.isfile(path) else {}
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"Prefect's {path} is not valid TOML ({error}).") from None
    profile = profiles.get("profiles", {}).get(os.environ.get("PREFECT_PROFILE") or profiles.get("active"), {})
    if address := os.environ.get("PREFECT_API_URL", profile.get("PREFECT_API_URL")):
        os.environ["PREFECT_API_URL"] = address
        os.environ.update({"PREFECT_PROFILES_PATH": str(path)} if profiles else {})  # it may hold the login
        os.environ.setdefault("PREFECT_HOME", str(config.workspace_path / "prefect"))
    return bool(address)


def require_reachable() -> None:
    from prefect import get_client
    from prefect.exceptions import PrefectHTTPStatusError

    server = "The Prefect server that PREFECT_API_URL or your Prefect profile names"
    with get_client(sync_client=True) as client:
        try:
            if error := client.api_healthcheck():
                raise error
            client.read_flows(limit=1)  # the health check needs no login
        except Exception as error:
            if isinstance(error, PrefectHTTPStatusError) and error.response.status_code in (401, 403):
                raise ServiceError(
                    f"{server} refuses the login. Set PREFECT_API_AUTH_STRING, or PREFECT_API_KEY for Prefect Cloud."
                ) from None
            raise ServiceError(
                f"{server} does not answer. Start it, or run with PREFECT_API_URL= left empty."
            ) from None


def _point_prefect_at(home: Path, address: str) -> None:
    home.mkdir(parents=True, exist_ok=True)
    bypass = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), LOOPBACK]))
    os.environ.pop("PREFECT_PROFILE", None)  # this home has none
    os.environ.update(PREFECT_HOME=str(home), PREFECT_API_URL=address, no_proxy=bypass)


def flush_history() -> None:
    """Task states and logs are sent in the background; let them arrive while the server is still there."""
    if "prefect.events.worker" in sys.modules:
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        EventsWorker.drain_all(timeout=10)
        APILogWorker.drain_all(timeout=10)
