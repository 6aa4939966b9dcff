"""Tells the alert channels when the servers behind the schedules stop. It needs none of them to do so."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from drol.errors import ServiceError
from drol.names import slug
from drol.project.config import Config, load_config
from flows.servers.services import require_reachable

_ASK_EVERY = 10  # seconds
_SILENCES = 6  # in a row, before a server that does not answer is taken for dead


def watch(config: Config, processes: Sequence[Callable[[], None]]) -> None:
    """Until one of `processes` raises, which it does once its service is gone. A server that is not ours may return."""
    silences = 0
    _tell(config, "")
    while True:
        for _ in range(_ASK_EVERY):
            time.sleep(1)
            for require_running in processes:
                try:
                    require_running()
                except ServiceError as error:
                    _tell(config, f"{error} `drol up` has ended, so no schedule runs. Start it again.")
                    raise
        try:
            require_reachable()
            _name_coming_runs(config)
        except ServiceError as error:
            silences += 1
            if silences == _SILENCES:
                _tell(config, f"{error} Until then no schedule runs.")
        else:
            if silences >= _SILENCES:
                _tell(config, "")
            silences = 0


def _name_coming_runs(config: Config) -> None:
    """The scheduler gives them random names, and a flow names itself only as it starts."""
    from prefect import get_client
    from prefect.client.schemas import filters

    from flows.recording import run_name

    coming = filters.FlowRunFilter(state={"type": {"any_": ["SCHEDULED"]}})
    with suppress(Exception), get_client(sync_client=True) as client:  # a name is never worth stopping for
        for kind in ("retrain", "monitor"):
            ours = filters.DeploymentFilter(name={"any_": [f"{slug(config.name)}-{kind}"]})
            for run in client.read_flow_runs(flow_run_filter=coming, deployment_filter=ours):
                if run.expected_start_time and run.name != (name := run_name(config, kind, run.expected_start_time)):
                    client.set_flow_run_name(run.id, name)


def tell_of_death(config_path: str) -> None:
    _tell(load_config(config_path), "`drol up` was killed, so no schedule runs. Start it again.")


def _tell(config: Config, problem: str) -> None:
    """No problem is the all-clear."""
    from drol.checks.findings import Finding
    from flows.operation import tell

    tell(config, [Finding("", "server_stopped", "alert" if problem else "ok", f"{config.name}: {problem}")])
