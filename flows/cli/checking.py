"""Commands that check data and models."""

import logging
from argparse import Namespace
from pathlib import Path

from drol.project.config import Config, load_config
from flows.cli.running import absolute, quick_imports
from flows.results import Result, Rows
from flows.servers.services import prefect_api

log = logging.getLogger(__name__)

_MOST_NOTES = 20


def validate(options: Namespace) -> Result:
    config = load_config(options.config)
    with quick_imports():
        from drol.io.workspace import Workspace

        workspace = Workspace(config)
        workspace.require_fittable()
        from data_contracts.cadence import time_lines
        from data_contracts.review import review
        from drol.project.plan import period_named

    data = workspace.data
    found = review(
        data, [period_named(options.period, data.extent)] if options.period else data.periods, workspace.targets
    )
    for note in found.notes[:_MOST_NOTES]:
        log.warning("%s", note)
    if found.notes[_MOST_NOTES:]:
        log.warning("%d more notes are in the output of --json.", len(found.notes) - _MOST_NOTES)
    if found.error:
        raise found.error
    table = [{**row, "finished": "yes" if row["finished"] else "no"} for row in found.periods]
    result = {"passed": True, "periods": found.periods, "times": found.times, "notes": found.notes}
    return Result(result, [Rows(table[::-1])], [*time_lines(found.times), "The data meet their contract."])


def evaluate(options: Namespace) -> Result:
    config = load_config(options.config)
    with prefect_api(config) as wait:
        with quick_imports():
            from flows import accounts, evaluation
        wait()
        result = accounts.of_evaluation(config, evaluation.evaluate(str(config.path), options.period))
    if options.json:
        log.info("%s", *result.lines)
    return result


def monitor(options: Namespace) -> Result:
    config, file = load_config(options.config), options.file and absolute(options.file)
    with prefect_api(config) as wait:
        with quick_imports():
            from flows import accounts, monitoring
        wait()
        result = accounts.of_monitoring(config, monitoring.monitor(str(config.path), file, notify=options.notify))
    if file and result.exit_code and not options.notify:
        result.lines.append("No alert was sent, as this is a trial file. --notify sends them.")
    return result


def report(options: Namespace) -> Result:
    path = write_report(load_config(options.config), options.output)
    return Result({"report": str(path)}, verbatim=[f"Wrote {path}"])


def write_report(config: Config, output: str | None) -> Path:
    from drol.io.locks import writing
    from drol.io.paths import write_text
    from drol.io.registry.tracking import tracker
    from drol.io.workspace import Workspace
    from drol.names import slug
    from drol.report.page import render

    path = Path(output).resolve() if output else config.workspace_path / "reports" / f"{slug(config.name)}.html"
    with writing(config.workspace_path):
        write_text(path, render(Workspace(config)))
        with tracker(config) as mlflow:
            mlflow.log_report(path)
    return path
