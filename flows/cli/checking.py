"""Commands that check data and models."""

import logging
from argparse import Namespace
from pathlib import Path

from drol.project.config import Config, load_config
from flows.cli.display import Result
from flows.cli.running import absolute, quick_imports
from flows.servers.services import prefect_api

log = logging.getLogger(__name__)

ALERT = 3


def validate(options: Namespace) -> Result:
    config = load_config(options.config)
    with quick_imports():
        from drol.io.workspace import Workspace

        workspace = Workspace(config)
        workspace.require_sites()
        from data_contracts.validation import check, refusal
        from drol.project.plan import period_named

    data, rows, breaches = workspace.data, [], []
    notes = [note.text for note in (*data.unplaced_notes(), *data.stray_notes)]
    for period in [period_named(options.period, data.extent)] if options.period else data.periods:
        name, sites = config.calendar.name(period), data.read([period], [*config.sources, *workspace.targets])
        found, expectations = check(config, data.schema, name, sites)
        breaches += found
        notes += [note.text for site in sites for note in site.notes]
        rows.append(
            {
                "period": name,
                "sites": len(sites),
                "rows": sum(map(len, sites)),
                "expectations": expectations,
                "finished": data.extent.is_finished(period, config.local_time()),
            }
        )
    for note in notes:
        log.warning(note)
    if breaches:
        raise refusal(breaches)
    table = [{**row, "finished": "yes" if row["finished"] else "no"} for row in rows]
    return Result({"passed": True, "periods": rows, "notes": notes}, table, ["The data meet their contract."])


def evaluate(options: Namespace) -> Result:
    config = load_config(options.config)
    with prefect_api(config) as wait:
        with quick_imports():
            from drol.checks.evaluation import score_rows, site_table, summary_table
            from drol.checks.verdict import verdict
            from flows import evaluation
        wait()
        evaluations = evaluation.evaluate(str(config.path), options.period)
    if options.json:
        log.info(verdict(evaluations))
    table = summary_table(evaluations).reset_index().to_dict("records")
    by_site = site_table(evaluations).rename_axis("rmse at").reset_index().to_dict("records")
    return Result(list(score_rows(evaluations)), table, [verdict(evaluations)], second_rows=by_site)


def monitor(options: Namespace) -> Result:
    config = load_config(options.config)
    with prefect_api(config) as wait:
        with quick_imports():
            from flows import monitoring
        wait()
        findings = monitoring.monitor(str(config.path), options.file and absolute(options.file))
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
    from drol.io.workspace import Workspace
    from drol.names import slug
    from drol.report.page import render

    path = Path(output).resolve() if output else config.workspace_path / "reports" / f"{slug(config.name)}.html"
    with writing(config.workspace_path):
        write_text(path, render(Workspace(config)))
        with tracker(config) as mlflow:
            mlflow.log_report(path)
    return path
