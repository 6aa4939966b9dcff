"""Compares DRoL with the baselines on the user's own data."""

import logging
from contextlib import suppress

from drol.checks.evaluation import Evaluation
from drol.errors import DataError
from drol.io.workspace import Workspace
from drol.project.ledger import Build, Ingested
from drol.project.terms import quoted
from flows.accounts import of_evaluation
from flows.fitting import workers
from flows.operation import operation
from flows.recording import recorded
from tasks.evaluation import evaluate_period, record_evaluations
from tasks.ingest import ingest, restore
from tasks.stages import is_current

log = logging.getLogger(__name__)


@recorded("evaluate", of_evaluation)
def evaluate(config: str, period: str | None = None) -> list[Evaluation]:
    """Score the models and their rivals on the labels that are in the data now.

    Args:
        config: The path of drol.yaml.
        period: Such as 2015-winter. By default, every fitted one.
    """
    with operation(config, "evaluate") as workspace:
        builds, evaluations = _builds_to_score(workspace, period), list[Evaluation]()
        parse = workspace.config.calendar.parse
        history = _history(workspace, parse(builds[-1].fit.period))
        is_small = all(source.is_small for build in builds for source in build.sources)
        with workers(workspace.config) as pool:
            at_once = len(builds) if is_small else pool.count  # a large source's rows wait in scratch files
            for start in range(0, len(builds), at_once):
                jobs = []
                for build in builds[start : start + at_once]:
                    earlier = [past for other, past in history.items() if other < parse(build.fit.period)]
                    rows, scored = _rows_now(workspace, build), (_mixtures(workspace, build), _served(workspace, build))
                    jobs.append(pool.submit(evaluate_period, workspace.config, build, *scored, rows, earlier))
                for evaluation in filter(None, (job.result() for job in jobs)):
                    evaluations.append(evaluation)
                    log.info("[%d/%d] %s scored", len(evaluations), len(builds), evaluation.period)
                workspace.store.clear_scratch()
        if not evaluations:
            raise DataError("There is nothing to score on: no target has labels, and there is only one source.")
        record_evaluations(workspace, evaluations)
        return evaluations


def _builds_to_score(workspace: Workspace, period: str | None) -> list[Build]:
    """The baselines are fitted under today's config, so only models of that config can be scored against them."""
    workspace.require_models()
    config, parse = workspace.config, workspace.config.calendar.parse
    builds = [build for build in workspace.builds if not build.fit.forward and build.sources]
    builds = [build for build in builds if not period or parse(period) == parse(build.fit.period)]
    if not builds:
        raise DataError(f"No models are stored{f' for {period}' if period else ''}. Run `drol run` first.")
    current = [build for build in builds if is_current(config, build)]
    for build in (build for build in builds if build not in current):
        changed = quoted(build.fit.terms.changes(config.terms)) or "The config"
        problem = f"{changed} changed since {build.fit.label} was fitted, so it cannot be scored. Run `drol backfill`."
        if not current:
            raise DataError(problem)
        log.warning("%s", problem)
    return current


def _history(workspace: Workspace, end: int) -> dict[int, Ingested]:
    """The sources' rows in each period before `end`, fitted or not, for the pooled rival to learn from."""
    config, data = workspace.config, workspace.data
    stored = {
        config.calendar.parse(build.fit.period): Ingested(build.schema, build.sources, (), build.validation)
        for build in workspace.builds
        if not build.fit.forward and build.fit.terms.rows_are_reusable(config.terms)
    }
    for period in sorted(data.extent.labelled.keys() - stored.keys()):
        if period < end:
            with suppress(DataError):  # no model of drol's has learned from it either
                stored[period] = ingest(config, data, period, config.sources, data.schema)
    return stored


def _served(workspace: Workspace, build: Build) -> dict[str, str]:
    """For each target that had one, the mixture of the champion during the period."""
    servings = {target.site: workspace.serving(target.site) for target in build.targets}
    is_all = workspace.config.period == "all"
    versions = {site: s.champion if is_all else s.served_in(build.fit.period) for site, s in servings.items()}
    return {site: version.mixture for site, version in versions.items() if version}


def _rows_now(workspace: Workspace, build: Build) -> Ingested:
    config, data = workspace.config, workspace.data
    sites = [*config.sources, *(target.site for target in build.targets if not workspace.serving(target.site).stopped)]
    if data.extent.is_archived(build.fit):
        return restore(config, build, sites, build.schema)
    period = config.calendar.parse(build.fit.period)
    rows = workspace.unchanged_rows(period, build.schema) or ingest(config, data, period, sites, build.schema)
    if rows.sources != build.sources:
        raise DataError(f"The sources' data changed since {build.fit.label} was fitted. Run `drol backfill` first.")
    return rows


def _mixtures(workspace: Workspace, build: Build) -> dict[str, str]:
    """For each active target, the model that serves the period's rows, if today's config is the one that made it."""
    mixtures, label = {}, build.fit.label
    for target in build.targets:
        serving = workspace.serving(target.site)
        if version := None if serving.stopped else serving.by_label.get(label):
            changes = version.fit.terms.changes(workspace.config.terms)
            mixtures[target.site] = target.mixture if changes else version.mixture
            if mixtures[target.site] != version.mixture:
                log.warning(
                    "The refit of %s is scored, not its champion, which has another %s.", label, quoted(changes)
                )
    return mixtures
