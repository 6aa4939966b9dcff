"""Commands that check data and models."""

import logging
from argparse import Namespace
from pathlib import Path

from drol.project.config import Config, load_config
from flows.cli.display import Result
from flows.cli.running import absolute, flow_runner, quick_imports

log = logging.getLogger(__name__)

ALERT = 3


def validate(options: Namespace) -> Result:
    config = load_config(options.config)
    with quick_imports():
        from drol.io.tables.dataset import Dataset

        data = Dataset(config)
        data.require_sites()
        from data_contracts.validation import check, refusal

    notes, rows, breaches = data.unplaced_notes(), [], []
    for period in [data.period_named(options.period)] if options.period else data.periods:
        name, sites = config.calendar.name(period), data.read([period], [*config.sources, *data.targets])
        found, expectations = check(config, data.schema, name, sites)
        breaches += found
        notes += [note for site in sites for note in site.notes]
        count = sum(len(site.time) for site in sites)
        rows.append(
            {
                "period": name,
                "sites": len(sites),
                "rows": count,
                "expectations": expectations,
                "finished": data.is_finished(period),
            }
        )
    for note in notes:
        log.warning(note)
    if breaches:
        raise refusal(breaches)
    table = [{**row, "finished": "yes" if row["finished"] else "no"} for row in rows]
    return Result({"passed": True, "periods": rows, "notes": notes}, table, ["The data meet their contract."])


def evaluate(options: Namespace) -> Result:
    with flow_runner(load_config(options.config)) as run:
        evaluations = run("evaluation.evaluate", options.period)
    from drol.checks.evaluation import score_rows, summary_table, verdict

    if options.json:
        log.info(verdict(evaluations))
    table = summary_table(evaluations).reset_index().to_dict("records")
    return Result(list(score_rows(evaluations)), table, [verdict(evaluations)])


def monitor(options: Namespace) -> Result:
    with flow_runner(load_config(options.config)) as run:
        findings = run("monitoring.monitor", options.file and absolute(options.file))
    rows = [finding.row() for finding in findings]
    counts = {status: sum(row["status"] == status for row in rows) for status in ("alert", "unknown", "ok")}
    summary = ", ".join(f"{count} {status}" for status, count in counts.items())
    return Result(
        rows, [row for row in rows if row["status"] != "ok"], [f"Checks: {summary}."], ALERT if counts["alert"] else 0
    )


def report(options: Namespace) -> Result:
    path = write_report(load_config(options.config), options.output)
    return Result({"report": str(path)}, lines=[f"Wrote {path}"])


def write_report(config: Config, output: str | None) -> Path:
    from drol.io.locks import writing
    from drol.io.paths import write_text
    from drol.io.registry.tracking import tracker
    from drol.names import slug
    from drol.report.page import render

    path = Path(output).resolve() if output else config.workspace_path / "reports" / f"{slug(config.name)}.html"
    with writing(config.workspace_path):
        write_text(path, render(config))
        with tracker(config) as mlflow:
            mlflow.log_report(path)
    return path
