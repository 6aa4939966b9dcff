"""Adds target sites from the stored source models."""

from collections.abc import Sequence
from dataclasses import replace

from prefect import flow

from drol.errors import DataError
from drol.io.store import Store
from drol.io.tables.dataset import Dataset
from drol.names import key
from drol.project.config import Config
from drol.project.ledger import Build, TargetRows
from flows.fitting import weigh_targets, workers
from flows.operation import operation
from flows.training import Outcome, forward_targets, promote
from tasks.ingest import ingest, merge
from tasks.onboarding import admit
from tasks.publish import chart_timelines, publish
from tasks.stages import source_model_name


@flow(name="drol-onboard")
def onboard(config: str, file: str, period: str | None = None) -> Outcome:
    """Models for the new sites in `file`: for `period` (default: each that they have rows in) and the coming one."""
    with operation(config, "onboard") as settings:
        calendar, builds = settings.calendar, [build for build in Store.of(settings).builds(settings) if build.sources]
        name = period and calendar.name(calendar.parse(period))
        closed = [build for build in builds if not build.forward and name in (None, build.period)]
        if not closed:
            raise DataError(f"No source models are stored{f' for {name}' if name else ''}. Run `drol run` first.")
        forward = [build for build in builds if build.forward][-1:]
        schema = Dataset(settings).schema
        for build in (*closed, *forward):
            fitted_with = settings.for_forward_models() if build.forward else settings
            if build.schema != schema or build.models != tuple(
                source_model_name(fitted_with, source) for source in build.sources
            ):
                raise DataError(f"The config changed since {build.label} was fitted. Run `drol backfill` first.")
        sites = admit(settings, file, builds)
        data, outcome = Dataset(settings), Outcome()
        sites = [data.sites[key(site)] for site in sites]

        def rows_in(name: str) -> list[str]:
            return [site for site in sites if data.has_rows(site, [calendar.parse(name)])]

        for build in closed:
            if present := rows_in(build.period):
                outcome.add(_extend(settings, build, ingest(settings, calendar.parse(build.period), present).targets))
        if outcome.builds:
            chart_timelines(settings, sites)
        if settings.period == "all" and outcome.builds:
            outcome.decisions = promote(settings, outcome.builds[0], sites)
        for build in forward:
            history = [
                ingest(settings, calendar.parse(name), rows_in(name)) for name in build.trained_on if rows_in(name)
            ]
            found = merge(settings, history).targets if history else ()
            targets, blocked = forward_targets(
                settings, data, calendar.parse(build.period), sites, found, build.sources
            )
            outcome.add(_extend(settings.for_forward_models(), build, targets))
            outcome.decisions = promote(settings, outcome.builds[-1], sites, blocked)
        outcome.builds = [
            replace(build, targets=tuple(t for t in build.targets if t.site in sites)) for build in outcome.builds
        ]
        return outcome


def _extend(config: Config, build: Build, rows: Sequence[TargetRows]) -> Outcome:
    if not rows:
        return Outcome()
    with workers(config) as pool:
        added = weigh_targets(config, pool, build.schema, build.sources, build.models, rows, build.targets)
    targets = {key(target.site): target for target in (*build.targets, *added)}
    extended = replace(build, targets=tuple(targets[site] for site in sorted(targets)))
    build, registered = publish(config, extended, [target.site for target in added])
    return Outcome([build], 0, registered)
