"""One background service. It ends, with all it started, when its parent writes to standard input or dies.

python -m flows.servers.process prefect|embedded SOCKET | mlflow CONFIG HOST PORT | runner CONFIG
"""

import os
import signal
import sys
import threading
import time
from pathlib import Path

_GRACE_SECONDS = 5
_TELLING_SECONDS = 30


def _end_with_parent(role: str, *arguments: str) -> None:
    was_told = os.read(sys.stdin.fileno(), 1)
    if role == "runner" and not was_told:
        from flows.servers.watching import tell_of_death

        telling = threading.Thread(target=tell_of_death, args=arguments, daemon=True)
        telling.start()
        telling.join(_TELLING_SECONDS)
    os.killpg(0, signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


def _prefect(socket_number: str, *, embedded: bool) -> None:
    import gc
    import socket

    import uvicorn

    from drol.io.locks import file_lock

    home = Path(os.environ["PREFECT_HOME"])
    with file_lock(home / "server.lock"):  # a killed run's server may still be stopping
        # Prefect's first migrations do not survive a kill, so a database that never came up is discarded.
        for unfinished in (
            () if (home / "ready").exists() else [*home.glob("prefect.db*"), *home.glob("memo_store.toml")]
        ):
            unfinished.unlink()
        gc.disable()  # start-up makes millions of objects and frees almost none
        from prefect.server.api.server import create_app

        app = create_app(ephemeral=embedded, final=True)
        gc.freeze()
        gc.enable()
        server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1))
        server.run([socket.socket(fileno=int(socket_number))])


def _mlflow(config_path: str, host: str, port: str) -> None:
    from mlflow.cli import server

    from drol.io.registry.connection import registry_uri, tracking_uri
    from drol.project.config import load_config

    os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    os.environ.setdefault("MLFLOW_ENABLE_AI_GATEWAY", "false")
    if host not in ("127.0.0.1", "localhost"):  # other machines come by any name, and the UI's own calls carry it
        os.environ.setdefault("MLFLOW_SERVER_ALLOWED_HOSTS", "*")
        os.environ.setdefault("MLFLOW_SERVER_CORS_ALLOWED_ORIGINS", f"http://*:{port}")
    config = load_config(config_path)
    registry = tracking_uri(config) if registry_uri(config).startswith(("http", "databricks")) else registry_uri(config)
    stores = ["--backend-store-uri", tracking_uri(config), "--registry-store-uri", registry]
    server([*stores, "--host", host, "--port", port, "--workers", "1", "--no-serve-artifacts"])


def _runner(config_path: str) -> None:
    from prefect import serve
    from prefect.client.schemas.schedules import CronSchedule
    from prefect.events import DeploymentEventTrigger
    from prefect.flows import load_flow_from_entrypoint
    from prefect.types.entrypoint import EntrypointType

    from drol.project.config import load_config
    from flows.servers.deployments import describe

    deployments = [
        load_flow_from_entrypoint(described["entrypoint"]).to_deployment(
            name=described["name"],
            parameters=described["parameters"],
            schedules=[CronSchedule(**schedule) for schedule in described["schedules"]],
            triggers=[DeploymentEventTrigger(**trigger) for trigger in described.get("triggers", [])],
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        for described in describe(load_config(config_path))
    ]
    # Schedules stay active while this is down, so that a run that fell due meanwhile starts late instead of never.
    serve(*deployments, pause_on_shutdown=False, print_starting_message=False, limit=1, query_seconds=3)  # type: ignore[arg-type]


def main(role: str, *arguments: str) -> None:
    threading.Thread(target=_end_with_parent, args=(role, *arguments), daemon=True).start()
    match (role, *arguments):
        case ("prefect" | "embedded", socket_number):
            _prefect(socket_number, embedded=role == "embedded")
        case ("mlflow", config_path, host, port):
            _mlflow(config_path, host, port)
        case ("runner", config_path):
            _runner(config_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
