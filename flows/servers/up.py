"""`drol up`: the Prefect server, the schedules and the MLflow UI, until interrupted."""

import logging
import os
import signal
from collections.abc import Callable
from contextlib import ExitStack, suppress

from drol.errors import ConfigError, DrolError, ServiceError
from drol.io.locks import file_lock, is_held, writing
from drol.project.config import Config
from flows.servers.deployments import describe
from flows.servers.services import (
    LOOPBACK,
    UP_ADDRESS,
    UP_LOCK,
    Service,
    answers,
    has_own_server,
    listen,
    prefect_server,
    require_reachable,
)
from flows.servers.watching import watch

log = logging.getLogger(__name__)


def up(
    config: Config, host: str, prefect_port: int, mlflow_port: int, announce: Callable[[dict[str, str]], None]
) -> None:
    workspace, path = config.workspace_path, str(config.path)
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        services = []

        def start(role: str, *arguments: str) -> Service:
            services.append(Service(config, role, *arguments))
            stack.callback(services[-1].stop)
            return services[-1]

        with writing(workspace):
            if is_held(workspace / UP_LOCK):
                raise ConfigError(f"`drol up` is already running for {workspace}.")
            wait = None
            if has_own_server(config):
                require_reachable()
            else:
                wait = stack.enter_context(prefect_server(config, embedded=False, host=host, port=prefect_port))
            names = [deployment["name"] for deployment in describe(config)]
            from drol.io.registry.connection import prepare_local_store

            prepare_local_store(config)
            rewards = _rewards_link(config)
            mlflow_address, mlflow = os.environ.get("MLFLOW_TRACKING_URI", ""), None
            if not mlflow_address.startswith("http"):
                with listen(host, mlflow_port) as free:
                    mlflow_port = free.getsockname()[1]
                mlflow = start("mlflow", path, host, str(mlflow_port))
                mlflow_address = f"http://{LOOPBACK if host == '0.0.0.0' else host}:{mlflow_port}"
            if wait:
                wait()
            (workspace / UP_ADDRESS).write_text(os.environ["PREFECT_API_URL"])
            stack.enter_context(file_lock(workspace / UP_LOCK))
        start("runner", path).wait_until(lambda: _deployed(names))
        if mlflow:
            mlflow.wait_until(lambda: answers(f"{mlflow_address}/health"))
        api = os.environ["PREFECT_API_URL"]
        addresses = {"prefect": api.removesuffix("/api"), "prefect_api": api, "mlflow": mlflow_address}
        addresses |= {"models": f"{mlflow_address}/#/models", "rewards": f"{mlflow_address}/{rewards}"}
        _catch_up(config, names[0])
        announce(addresses)
        watch(config, [*(service.require_running for service in services), *([wait] if wait else [])])


def _rewards_link(config: Config) -> str:
    """The caller holds the lock."""
    from drol.io.registry.timelines import chart_project
    from drol.io.registry.tracking import tracker
    from drol.io.workspace import Workspace

    try:
        with tracker(config) as mlflow:
            return chart_project(mlflow, Workspace(config).servings())
    except (DrolError, ServiceError) as error:  # the runs will alert on it
        log.warning("%s", error)
        return ""


def _deployed(names: list[str]) -> bool:
    from prefect import get_client
    from prefect.client.schemas.filters import DeploymentFilter, DeploymentFilterName

    ours = DeploymentFilter(name=DeploymentFilterName(any_=names))  # a team's server has more than one page of them
    with get_client(sync_client=True) as client:
        return set(names) <= {deployment.name for deployment in client.read_deployments(deployment_filter=ours)}


def _catch_up(config: Config, retrain: str) -> None:
    """Start the daily run now if a period ended while nothing was running."""
    from prefect.deployments import run_deployment

    from drol.io.workspace import Workspace
    from drol.project.plan import Retrain, unfitted

    workspace = Workspace(config)
    if not workspace.history.sites or config.period == "all":
        return
    try:
        extent = workspace.data.extent
        # Data that end long ago, as an example's do, are caught up with only as far as they go.
        due = min(config.local_time(), config.calendar.start(extent.upcoming()))
        missed = unfitted(Retrain(), config, extent, workspace.history, due)
    except DrolError as error:  # the scheduled runs will alert on it; the servers can still start
        log.warning("%s", error)
        return
    if missed:
        log.info("Catching up to %s.", missed[-1])
        run_deployment(f"drol-retrain/{retrain}", parameters={"as_of": due.isoformat()}, timeout=0)
