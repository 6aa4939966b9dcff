"""Commands that write a project."""

import csv
import logging
import shlex
from argparse import Namespace
from pathlib import Path

from drol.errors import ConfigError, DataError
from drol.project.config import load_config
from flows.cli.running import quick_imports
from flows.results import Result
from flows.servers.services import prefect_api

log = logging.getLogger(__name__)

_FLAGS = {  # by what a message says of the config
    "{date_order:": "--date-order",
    "{time:": "--time-format",
    "formats.time": "--time-format",
    "{decimal:": "--decimal",
    "formats.encoding": "--encoding",
    "{from: file_name}": "--site-from-file-name",
}


def demo(options: Namespace) -> Result:
    from flows.cli.examples import write_demo

    log.info("Simulating four labelled stations and three targets.")
    config = load_config(write_demo(Path(options.folder)))
    with prefect_api(config) as wait:
        with quick_imports():
            from flows import accounts, evaluation, monitoring, training
        wait()
        outcome = training.backfill(str(config.path))
        evaluations = evaluation.evaluate(str(config.path))
        monitoring.monitor(str(config.path))
    from drol.checks.verdict import verdict
    from flows.cli.checking import write_report

    result, where = accounts.of_training(config, outcome), shlex.quote(str(Path(options.folder) / "drol.yaml"))
    result.data["report"] = str(write_report(config, None))
    result.lines.append(verdict(evaluations))
    result.verbatim = [
        "",
        f"Open the report:  {result.data['report']}",
        f"Browse MLflow and Prefect:  drol up -c {where}",
    ]
    return result


def example(options: Namespace) -> Result:
    from drol.datasets.beijing import CREDIT
    from flows.cli.examples import write_beijing, write_hospitals

    if options.name == "hospitals":
        paths = write_hospitals(Path(options.folder))
        return Result(
            {"configs": [str(path.resolve()) for path in paths]}, verbatim=[f"Wrote {path}" for path in paths]
        )
    path = write_beijing(Path(options.folder), options.origin)
    return Result(
        {"config": str(path.resolve())},
        lines=[CREDIT],
        verbatim=[f"Wrote {path}. Next: drol backfill -c {shlex.quote(str(path))}"],
    )


def init(options: Namespace) -> Result:
    from data_contracts.cadence import time_lines
    from data_contracts.proposal import propose
    from drol.io.paths import write_text

    path = Path(options.config).resolve()
    if path.exists():
        raise ConfigError(f"{path} exists. Remove it, or name another file with -c.")
    columns = {
        "site": {"from": "file_name"} if options.site_from_file_name else _names(options.site),
        "time": _names(options.time),
        "outcome": options.outcome,
        "features": _names(options.features),
    }
    given = {"decimal": options.decimal, "date_order": options.date_order, "time": options.time_format}
    formats = {name: value for name, value in {**given, "encoding": options.encoding}.items() if value}
    try:
        proposal = propose(path, options.data, columns, _names(options.sources), formats)
    except DataError as error:
        flags = [flag for setting, flag in _FLAGS.items() if setting in str(error)]
        raise DataError(f"{error} With `drol init`, that is {' or '.join(flags)}." if flags else str(error)) from None
    write_text(path, proposal.text)
    config = load_config(path)
    for note in proposal.notes:
        log.warning("%s", note)
    data = {
        "config": str(path),
        "sources": config.sources,
        "features": config.columns.features,
        "period": config.period,
        "times": proposal.times,
        "notes": proposal.notes,
    }
    lines = [
        f"Sources: {', '.join(config.sources)}",
        f"Features: {', '.join(config.columns.features)}",
        *time_lines(proposal.times),
        f"Period: {config.period}, as {proposal.why_period}.",
    ]
    return Result(data, lines=[*lines, f"Wrote {options.config}. Read it over, then run `drol backfill`."])


def deployments(options: Namespace) -> Result:
    from flows.servers.deployments import describe, prefect_yaml

    config = load_config(options.config)
    return Result(describe(config), verbatim=[prefect_yaml(config, options.pool).rstrip()])


def _names(text: str | None) -> list[str]:
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True)) if name.strip()] if text else []
