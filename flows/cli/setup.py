"""Commands that write a project."""

import csv
import logging
import shlex
from argparse import Namespace
from pathlib import Path

from drol.errors import ConfigError
from drol.project.config import load_config
from flows.cli.display import Result
from flows.cli.running import quick_imports
from flows.servers.services import prefect_api

log = logging.getLogger(__name__)


def demo(options: Namespace) -> Result:
    from flows.cli.examples import write_demo

    log.info("Simulating four labelled stations and three targets.")
    config = load_config(write_demo(Path(options.folder)))
    with prefect_api(config) as wait:
        with quick_imports():
            from flows import evaluation, monitoring, training
        wait()
        outcome = training.backfill(str(config.path))
        evaluations = evaluation.evaluate(str(config.path))
        monitoring.monitor(str(config.path))
    from drol.checks.verdict import verdict
    from flows.cli.checking import write_report
    from flows.cli.training import describe

    result, where = describe(config, outcome), shlex.quote(str(Path(options.folder) / "drol.yaml"))
    result.data["report"] = str(write_report(config, None))
    result.lines += [
        verdict(evaluations),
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
        return Result({"configs": [str(path.resolve()) for path in paths]}, lines=[f"Wrote {path}" for path in paths])
    path = write_beijing(Path(options.folder), options.origin)
    return Result(
        {"config": str(path.resolve())},
        lines=[CREDIT, f"Wrote {path}. Next: drol backfill -c {shlex.quote(str(path))}"],
    )


def init(options: Namespace) -> Result:
    from data_contracts.proposal import propose
    from drol.io.paths import write_text

    path = Path(options.config).resolve()
    if path.exists():
        raise ConfigError(f"{path} exists. Remove it, or name another file with -c.")
    columns = {
        "site": options.site,
        "time": _names(options.time),
        "outcome": options.outcome,
        "features": _names(options.features),
    }
    formats = {name: value for name in ("decimal", "date_order", "encoding") if (value := getattr(options, name))}
    write_text(path, propose(path, options.data, columns, _names(options.sources), formats))
    config = load_config(path)
    data = {
        "config": str(path),
        "sources": config.sources,
        "features": config.columns.features,
        "period": config.period,
    }
    lines = [
        f"Sources: {', '.join(config.sources)}",
        f"Features: {', '.join(config.columns.features)}",
        f"Period: {config.period}",
    ]
    return Result(data, lines=[*lines, f"Wrote {options.config}. Read it over, then run `drol backfill`."])


def deployments(options: Namespace) -> Result:
    from flows.servers.deployments import describe, prefect_yaml

    config = load_config(options.config)
    return Result(describe(config), lines=[prefect_yaml(config, options.pool).rstrip()])


def _names(text: str | None) -> list[str]:
    return [name.strip() for name in next(csv.reader([text], skipinitialspace=True)) if name.strip()] if text else []
