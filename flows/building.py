"""The subflows that make one build: from a period's own rows, or from earlier ones before it has any."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from drol.errors import DataError
from drol.io.tables.dataset import Dataset
from drol.io.workspace import Workspace
from drol.method.notes import Note
from drol.names import key
from drol.project.ledger import Build, Fit, Ingested, SourceRows, TargetRows
from drol.project.plan import forward_fit, is_worth_keeping, own_fit, training_periods
from drol.project.terms import Terms
from drol.rows.schema import Schema
from flows.accounts import of_builds
from flows.fitting import fit_sources, weigh_targets, workers
from flows.operation import Outcome, enclosing_workspace
from flows.recording import recorded
from tasks.ingest import ingest, merge, restore, stand_in_targets, warn

log = logging.getLogger(__name__)


class NothingToFit(DataError):
    """A period has no usable source, or no usable target."""


def unchanged_period(workspace: Workspace, period: int) -> Outcome | None:
    """What `fit_period` would give, if its inputs are as they were. Only how far the data reach may be new."""
    schema = _schema_of(workspace.data, period)
    if not (build := workspace.unchanged(period, schema)):
        return None
    workspace.add(build := replace(build, fit=_own_fit(workspace, period, schema)))
    return Outcome([build])


@recorded("period", of_builds)
def fit_period(name: str, lanes: int = 1) -> Outcome:
    """Validate one period's rows, fit its sources once, and weigh them for each target.

    `lanes` periods share the cores.
    """
    workspace = enclosing_workspace()
    config, data, period = workspace.config, workspace.data, workspace.config.calendar.parse(name)
    schema, sites = _schema_of(data, period), [*config.sources, *workspace.targets]
    inputs, rows = data.inputs(period, sites, schema), ingest(config, data, period, sites, schema)
    if not rows.sources or not rows.targets:
        causes = " ".join(note.text for note in rows.validation.notes[-5:])
        raise NothingToFit(f"{name} has no {'target' if rows.sources else 'source'} with enough rows. {causes}")
    return _build(workspace, _own_fit(workspace, period, schema), rows, inputs, lanes)


def _schema_of(data: Dataset, period: int) -> Schema:
    return data.schema.only(data.features_in([period]) or data.schema.features)


def _own_fit(workspace: Workspace, period: int, schema: Schema) -> Fit:
    config, data = workspace.config, workspace.data
    fit = own_fit(period, Terms.of(config, schema.features), data.extent, config.local_time())
    if fit.open_after:
        log.warning("%s is unfinished: the sources' labels end at %s.", fit.period, fit.open_after)
    return replace(fit, late_features=data.late_features([period]))


@recorded("archived-period", of_builds)
def refit_archived(name: str) -> Outcome:
    """Bring a period whose files have gone up to date with the config, from its stored rows."""
    workspace = enclosing_workspace()
    config, builds = workspace.config, [build for build in workspace.builds if build.fit.label == name]
    try:
        if not builds:
            raise DataError("none are stored.")
        schema = workspace.data.schema.only(_features_of(builds, workspace.data))
        rows = restore(config, builds[0], [*config.sources, *workspace.targets], schema)
    except DataError as error:
        raise NothingToFit(f"{name} is archived, and its stored rows cannot be used: {error}") from None
    if not (schema.features and rows.sources and rows.targets):
        raise NothingToFit(f"{name} is archived, and its stored rows lack today's sources, targets or features.")
    return _build(workspace, replace(builds[0].fit, terms=Terms.of(config, schema.features)), rows)


@recorded("forward", of_builds)
def fit_forward(name: str) -> Outcome:
    """Build the models that serve a period before it has rows."""
    workspace = enclosing_workspace()
    config, data, calendar = workspace.config, workspace.data, workspace.config.calendar
    period, sites = calendar.parse(name), workspace.targets
    past, notes = _earlier_rows(workspace, period, [*config.sources, *sites])
    warn(notes)
    at_hand = set(past) if notes else {*past, *data.extent.labelled}
    for build in workspace.builds:
        if build.fit.forward and build.fit.period == name and is_worth_keeping(build, config, at_hand, sites):
            log.info("%s is kept: some rows that it learned from are no longer at hand.", build.fit.label)
            return Outcome([build], left_out=notes)
    if not past:
        log.warning("No earlier period can prepare %s, so champions stay as they are.", name)
        return Outcome(left_out=notes)
    if all((period - other) % calendar.per_year for other in past):
        log.warning(
            "No earlier year covers %s, so it is served by a fit to other times of year. Expect less of it.", name
        )
    rows = merge(config, list(past.values()))
    rows = replace(
        rows, targets=forward_targets(workspace, data, period, sites, rows.targets, rows.sources, rows.schema)
    )
    fit = forward_fit(period, list(past), Terms.of(config, rows.schema.features), data.extent)
    outcome = _build(workspace, replace(fit, late_features=data.late_features(past)), rows)
    log.info("Prepared %s.", fit.label)
    return replace(outcome, left_out=notes)


def forward_targets(
    workspace: Workspace,
    data: Dataset,
    period: int,
    sites: Sequence[str],
    found: Sequence[TargetRows],
    sources: Sequence[SourceRows],
    schema: Schema,
) -> tuple[TargetRows, ...]:
    """Covariates for each site's forward model.

    A site absent from the training periods uses its rows of `period` itself, or else the sources' stand in.
    """
    config, targets = workspace.config, {key(target.site): target for target in found}
    if started := [site for site in sites if key(site) not in targets and data.has_rows(site, [period])]:
        try:
            own = ingest(config, data, period, started, schema).targets
        except DataError as error:  # one new site's bad rows must not keep every site from its model
            log.warning("%s", error)
        else:
            targets |= {key(target.site): replace(target, score_labels=None) for target in own}
    if unseen := [site for site in sites if key(site) not in targets]:
        targets |= {key(target.site): target for target in stand_in_targets(config, unseen, sources)}
    return tuple(targets[key(site)] for site in sites)


def _earlier_rows(workspace: Workspace, period: int, sites: Sequence[str]) -> tuple[dict[int, Ingested], list[Note]]:
    """The rows of each training period. The store supplies one that is archived, or that now breaks the contract."""
    config, data, calendar = workspace.config, workspace.data, workspace.config.calendar
    stored = {
        calendar.parse(build.fit.period): build
        for build in workspace.builds
        if build.fit.labelled and build.fit.terms.rows_are_reusable(config.terms)
    }
    from_store = {other for other, build in stored.items() if data.extent.is_archived(build.fit)}
    labelled, notes = {*data.extent.labelled, *from_store}, []
    while True:
        wanted, past = training_periods(calendar, period, labelled), {}
        features = data.features_in(wanted) | _features_of([stored[p] for p in wanted if p in from_store], data)
        schema = data.schema.only(features or data.schema.features)
        for other in wanted:
            try:
                if other in from_store:
                    past[other] = restore(config, stored[other], sites, schema)
                else:
                    past[other] = workspace.unchanged_rows(other, schema) or ingest(config, data, other, sites, schema)
            except DataError as error:
                falls_back = other in stored and other not in from_store
                instead = "uses the rows last stored for" if falls_back else "goes without"
                text = f"Preparing {calendar.name(period)} {instead} {calendar.name(other)}. {error}"
                notes.append(Note("left_out", text))
                if falls_back:
                    from_store.add(other)
                else:
                    labelled.remove(other)
                break
            if not past[other].sources:
                labelled.remove(other)
                break
        else:
            return {other: _without_broken(rows, stored.get(other)) for other, rows in past.items()}, notes


def _without_broken(rows: Ingested, own: Build | None) -> Ingested:
    """A fault that lasts one period would pass unseen among years of sound rows."""
    broken = [source for source in own.sources if source.site in {note.site for note in own.broken}] if own else []
    return replace(rows, sources=tuple(source for source in rows.sources if source not in broken))


def _features_of(builds: Sequence[Build], data: Dataset) -> set[str]:
    """Today's features that those builds have rows of."""
    stored = {name for build in builds for name in build.fit.terms.features}
    return {name for name in data.schema.features if key(name) in stored}


def _build(workspace: Workspace, fit: Fit, rows: Ingested, inputs: str = "", lanes: int = 1) -> Outcome:
    config = workspace.config.for_fit(forward=fit.forward)
    earlier = [build for build in workspace.all_builds if build.fit.label == fit.label]
    with workers(config, lanes) as pool:
        build, fitted = fit_sources(config, pool, fit, rows, earlier)
        targets = weigh_targets(config, pool, build, rows.targets, [t for old in earlier for t in old.targets])
    build = replace(build, targets=targets, inputs=inputs)
    if lanes == 1:  # otherwise another period is using it
        workspace.store.clear_scratch()
    for note in build.broken:
        log.warning("%s: %s", fit.label, note.text)
    workspace.add(build)
    return Outcome([build], fitted)
