"""Fits what the plan asks for, then decides, registers and alerts once for the whole run."""

import logging
from collections import Counter
from collections.abc import Sequence
from datetime import datetime

from prefect import runtime

from drol.checks.findings import Finding
from drol.errors import DataError, listing
from drol.io.workspace import Workspace
from drol.method.notes import Note
from drol.parallel import cores, side_by_side
from drol.project import lifecycle
from drol.project.ledger import Build, build_label
from drol.project.plan import Backfill, Plan, Request, Retrain, Run, plan
from flows.accounts import of_training
from flows.building import NothingToFit, fit_forward, fit_period, refit_archived, unchanged_period
from flows.operation import Outcome, champion_findings, operation, source_findings, tell
from flows.recording import recorded
from tasks.ingest import warn
from tasks.publish import publish

log = logging.getLogger(__name__)

_MOST_QUOTED = 20
_SMALL_PERIOD_CELLS = 2_000_000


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
    outcome, failures = _fit_periods(workspace, todo)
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


def _fit_periods(workspace: Workspace, todo: Plan) -> tuple[Outcome, dict[str, DataError]]:
    outcome, failures = Outcome(), dict[str, DataError]()
    periods, name, lanes = [*todo.from_store, *todo.own], workspace.config.calendar.name, _lanes(workspace, todo)

    def attempt(period: int) -> Outcome | DataError:
        try:
            if period in todo.from_store:
                return refit_archived(name(period))
            return unchanged_period(workspace, period) or fit_period(name(period), lanes)
        except DataError as error:
            return error

    with side_by_side(lanes) as each:
        for position, (period, result) in enumerate(zip(map(name, periods), each(attempt, periods), strict=True), 1):
            if isinstance(result, DataError):
                failures[period] = result
                log.warning("[%d/%d] %s was not fitted.", position, len(periods), period)
            else:
                outcome.add(result)
                done = f"{result.fitted} sources fitted" if result.fitted else "sources up to date"
                log.info("[%d/%d] %s: %s", position, len(periods), period, done)
    if outcome.builds:  # a thin period among good ones is reported, but is no reason to fail them
        for period in [period for period, error in failures.items() if isinstance(error, NothingToFit)]:
            log.warning("%s", failures.pop(period))
    return outcome, failures


def _lanes(workspace: Workspace, todo: Plan) -> int:
    """A small period spends much of its time waiting on Prefect and the disk, so two are fitted at once."""
    config, rows = workspace.config, Counter[int]()
    for (period, _), count in workspace.data.rows.items():
        rows[period] += count * len(config.measured)
    is_small = max(rows.values()) <= _SMALL_PERIOD_CELLS and not (config.dask or todo.from_store)
    return min(2, len(todo.own) or 1, cores(config.model.n_jobs)) if is_small else 1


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
