"""Gives every run a name, its logs, and its result or cause on its Prefect page. Tells of a run that was killed."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import wraps
from pathlib import Path
from textwrap import shorten
from typing import Any, ParamSpec, TypeVar
from uuid import UUID

from prefect import Flow, flow, get_client, get_run_logger, runtime
from prefect.client.schemas import FlowRun, State
from prefect.client.schemas.actions import ArtifactCreate
from prefect.logging.handlers import APILogHandler

from drol.errors import DrolError, ServiceError
from drol.names import as_markdown
from drol.project.config import Config, load_config
from flows import LOGGERS
from flows.operation import enclosing_workspace, killed, tell
from flows.results import Result, Rows

P = ParamSpec("P")
R = TypeVar("R")

_HEADLINE = 200


def recorded(name: str, account: Callable[[Config, R], Result]) -> Callable[[Callable[P, R]], Flow[P, R]]:
    """The flow `drol-<name>`. One without a `config` parameter is a subflow."""

    def on_crashed(flow: Flow[..., Any], flow_run: FlowRun, state: State) -> None:
        """Whoever started the run's process calls this. A command that its user interrupts needs no alert."""
        if flow_run.deployment_id:
            config = load_config(flow_run.parameters["config"])
            finding = killed(config, name, state.message or "")
            tell(config, [finding])
            _leave_cause(str(flow_run.id), finding.message)

    def decorate(work: Callable[P, R]) -> Flow[P, R]:
        @wraps(work)
        def run(*arguments: P.args, **options: P.kwargs) -> R:
            with _logs_sent_to_prefect():
                try:
                    outcome = work(*arguments, **options)
                except Exception as error:
                    cause = str(error) if isinstance(error, (DrolError, ServiceError)) else repr(error)
                    _leave_cause(runtime.flow_run.id, cause)
                    raise
                _leave_result(runtime.flow_run.id, account(_config(), outcome))
                return outcome

        return flow(name=f"drol-{name}", flow_run_name=lambda: _run_name(name), on_crashed=[on_crashed])(run)

    return decorate


def _config() -> Config:
    path = runtime.flow_run.parameters.get("config")
    return load_config(path) if path else enclosing_workspace().config


def run_name(config: Config, name: str, due: datetime, details: Sequence[str] = ()) -> str:
    """Such as `beijing-pm25 run 2015-winter` or, with nothing to tell runs apart, the time that it is due."""
    return " ".join([config.name, name, *(details or [f"{config.local_time(due):%Y-%m-%d %H:%M}"])])


def _run_name(name: str) -> str:
    given = runtime.flow_run.parameters
    details = [Path(given["file"]).name] if given.get("file") else []
    details += [str(given[detail]) for detail in ("site", "name", "period", "start", "end") if given.get(detail)]
    with suppress(DrolError):  # the run itself says what is wrong with the config
        return run_name(_config(), name, runtime.flow_run.scheduled_start_time, details)
    return " ".join([name, *details])


@contextmanager
def _logs_sent_to_prefect() -> Iterator[None]:
    """Unless an enclosing flow, or PREFECT_LOGGING_EXTRA_LOGGERS, already sends them."""
    handler, run = APILogHandler(), runtime.flow_run.id

    def placed(record: logging.LogRecord) -> bool:
        record.flow_run_id = runtime.flow_run.id or run  # a pool's thread belongs to no run
        return True

    handler.addFilter(placed)
    loggers = [logging.getLogger(name) for name in LOGGERS]
    for logger in loggers:
        if not any(isinstance(other, APILogHandler) for other in logger.handlers):
            logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)


def _leave_result(run: str, result: Result) -> None:
    lines = [*result.verbatim, *result.lines]
    messages = [" | ".join(row) for table in result.tables if "message" in table.headers for row in table.shown]
    get_run_logger().info("%s", "\n".join([*messages, *lines]))
    _leave(
        run, lines[-1], [*(_markdown_table(table) for table in result.tables if table.rows), *map(as_markdown, lines)]
    )


def _leave_cause(run: str, cause: str) -> None:
    _leave(run, f"Failed: {cause}", list(map(as_markdown, cause.splitlines())))


def _leave(run: str, headline: str, paragraphs: Sequence[str]) -> None:
    """The run's page shows only the headline until it is clicked. The work is done, so nothing here may fail it."""
    description, body = as_markdown(shorten(headline, _HEADLINE, placeholder=" …")), "\n\n".join(paragraphs)
    with suppress(Exception), get_client(sync_client=True) as client:
        client.create_artifact(
            ArtifactCreate(type="markdown", description=description, data=body, flow_run_id=UUID(run))
        )


def _markdown_table(table: Rows) -> str:
    rule = ["---:" if table.is_numeric(name) else "---" for name in table.headers]
    header, *body = ([as_markdown(cell) for cell in row] for row in (table.headers, *table.shown))
    lines = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))
    return "\n\n".join(filter(None, [table.title and f"**{as_markdown(table.title)}**", lines, table.remainder]))
