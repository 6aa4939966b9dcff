"""Fits what the plan asks for, then decides, registers and alerts once for the whole run."""

import logging
from collections.abc import Sequence
from datetime import datetime

from prefect import runtime

from drol.checks.findings import Finding
from drol.errors import DataError, listing
from drol.io.workspace import Workspace
from drol.method.notes import Note
from drol.project import lifecycle
from drol.project.ledger import Build, build_label
from drol.project.periods import Calendar
from drol.project.plan import Backfill, Plan, Request, Retrain, Run, plan
from flows.accounts import of_training
from flows.building import NothingToFit, fit_forward, fit_period, refit_archived
from flows.operation import Outcome, champion_findings, operation, source_findings, tell
from flows.recording import recorded
from tasks.ingest import warn
from tasks.publish import publish

log = logging.getLogger(__name__)

_MOST_QUOTED = 20


@recorded("run", of_training)
def run(config: str, period: str | None = None) -> Outcome:
    """Fit one period, and prepare the next.

    Args:
        config: The path of drol.yaml.
        period: Such as 2015-winter. By default, the latest finished one.
    """
    with operation(config, "run") as workspace:
        return _train(workspace, Run(period), workspace.config.local_time())


@recorded("backfill", of_training)
def backfill(config: str, start: str | None = None, end: str | None = None) -> Outcome:
    """Fit each finished period, skipping what is up to date, and prepare the next.

    Args:
        config: The path of drol.yaml.
        start: The first period, such as 2015-winter. By default, the first in the data.
        end: The last period. By default, the latest finished one.
    """
    with operation(config, "backfill") as workspace:
        return _train(workspace, Backfill(start, end), workspace.config.local_time())


@recorded("retrain", of_training)
def retrain(config: str, as_of: datetime | None = None, include_current: bool = False) -> Outcome:
    """The daily run: bring the periods that have ended up to date, and prepare the current one.

    Args:
        config: The path of drol.yaml.
        as_of: The time to take for now. By default, when the run was due.
        include_current: Also fit the current period, on its rows so far, as after a drift alert.
    """
    with operation(config, "retrain") as workspace:
        due = as_of or runtime.flow_run.scheduled_start_time
        return _train(workspace, Retrain(include_current), workspace.config.local_time(due) if due.tzinfo else due)


def _train(workspace: Workspace, request: Request, now: datetime) -> Outcome:
    """A bad period stops neither the others nor the preparing of the next. It fails the run at the end."""
    config, data, calendar = workspace.config, workspace.data, workspace.config.calendar
    workspace.require_fittable()
    warn(data.notes)
    todo = plan(request, config, data.extent, workspace.history, now)
    workspace.history = lifecycle.follow_data(workspace.history, config, data.extent)
    outcome, failures = _fit_periods(todo, calendar)
    for period in map(calendar.name, todo.forward):
        try:
            outcome.add(fit_forward(period))
        except DataError as error:
            failures[build_label(period, forward=True)] = error
    if outcome.builds or not failures:
        outcome.registered = publish(workspace, outcome.builds)
        log.info("%d models registered.", outcome.registered)
        tell(config, [*champion_findings(workspace), *_data_findings(workspace, outcome.builds, outcome.left_out)])
    if failures:
        first = next(iter(failures.values()))
        several = type(first)(f"{listing(failures)} were not fitted. The first of them:\n{first}")
        raise several if len(failures) > 1 else first
    if todo.overdue is not None:
        raise DataError(
            f"{calendar.name(todo.overdue)} has ended, but none of its rows have arrived from the sources with "
            "labels. The next run after they do fits it."
        )
    return outcome


def _fit_periods(todo: Plan, calendar: Calendar) -> tuple[Outcome, dict[str, DataError]]:
    outcome, failures = Outcome(), dict[str, DataError]()
    periods = [*todo.from_store, *todo.own]
    for position, period in enumerate(map(calendar.name, periods), 1):
        try:
            result = refit_archived(period) if position <= len(todo.from_store) else fit_period(period)
        except DataError as error:
            failures[period] = error
            log.warning("[%d/%d] %s was not fitted.", position, len(periods), period)
        else:
            outcome.add(result)
            done = f"{result.fitted} sources fitted" if result.fitted else "sources up to date"
            log.info("[%d/%d] %s: %s", position, len(periods), period, done)
    if outcome.builds:  # a thin period among good ones is reported, but is no reason to fail them
        for period in [period for period, error in failures.items() if isinstance(error, NothingToFit)]:
            log.warning("%s", failures.pop(period))
    return outcome, failures


def _data_findings(workspace: Workspace, builds: Sequence[Build], periods_left_out: Sequence[Note]) -> list[Finding]:
    """Rows that the run went on without."""

    def finding(check: str, notes: Sequence[Note], advice: str, subject: str = "") -> Finding:
        message = " ".join([*(note.text for note in notes[:_MOST_QUOTED]), advice]).strip()
        return Finding("", check, "alert" if notes else "ok", message, subject)

    findings = [
        finding("stray_rows", workspace.data.stray_notes, ""),
        finding("history_left_out", periods_left_out, "", " ".join(note.text for note in periods_left_out)),
    ]
    latest, forward = [b for b in builds if not b.fit.forward][-1:], [b for b in builds if b.fit.forward]
    findings += source_findings([*latest, *forward], workspace.config.sources)
    for build in latest:
        gone = [note for note in build.validation.notes if note.kind == "left_out"]
        findings.append(
            finding("sites_left_out", gone, "Check those feeds, or `drol retire` a target.", build.fit.period)
        )
    return findings
