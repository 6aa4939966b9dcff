"""Compares DRoL with the baselines on the user's own data."""

import logging

from prefect import flow

from drol.checks.evaluation import Evaluation
from drol.errors import DataError
from drol.io.store import Store
from flows.fitting import workers
from flows.operation import operation
from tasks.evaluation import evaluate_period, record_evaluation
from tasks.ingest import ingest
from tasks.publish import chart_timelines

log = logging.getLogger(__name__)


@flow(name="drol-evaluate")
def evaluate(config: str, period: str | None = None) -> list[Evaluation]:
    """Score `period`, or every fitted one, on the labels that are in the data now."""
    with operation(config, "evaluate") as settings:
        store, calendar = Store.of(settings), settings.calendar
        builds = [build for build in store.builds(settings) if not build.forward and build.sources]
        builds = [build for build in builds if not period or calendar.parse(period) == calendar.parse(build.period)]
        if not builds:
            raise DataError(f"No models are stored{f' for {period}' if period else ''}. Run `drol run` first.")
        evaluations = []
        with workers(settings) as pool:
            for start in range(0, len(builds), pool.count):  # as many periods in memory as there are workers
                batch = builds[start : start + pool.count]
                calls = [
                    {"config": settings, "build": build, "now": ingest(settings, calendar.parse(build.period))}
                    for build in batch
                ]
                for build, evaluation in zip(batch, pool.map(evaluate_period, calls), strict=True):
                    if evaluation:
                        record_evaluation(settings, build, evaluation)
                        evaluations.append(evaluation)
                        log.info("[%d/%d] %s scored", len(evaluations), len(builds), build.period)
                store.clear_scratch()
        if not evaluations:
            raise DataError("There is nothing to score on: no target has labels, and there is only one source.")
        chart_timelines(settings, sorted({target.site for build in builds for target in build.targets}))
        return evaluations
