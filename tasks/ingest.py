"""Reads and checks a period's rows, and stores them for the stages."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from drol import limits
from drol.io.store import SCRATCH, Store
from drol.io.tables.dataset import Dataset
from drol.io.tables.site_rows import SiteRows
from drol.method import stages
from drol.method.notes import Note
from drol.names import key
from drol.parallel import thread_pool
from drol.project.config import Config
from drol.project.ledger import Build, Ingested, SourceRows, TargetRows, Validation
from drol.rows.schema import Schema
from drol.rows.table import Table, stack
from tasks import task

log = logging.getLogger(__name__)


@task
def ingest(config: Config, data: Dataset, period: int, sites: Sequence[str], schema: Schema) -> Ingested:
    """Validate `sites` in one period, and store their rows in `schema`. Nothing is stored unless all pass."""
    name, rows = config.calendar.name(period), data.read([period], sites)
    validation = validate(config, data.schema, name, rows)
    present = {key(site.site) for site in rows}
    absent = [_left_out(site, name, "it has no rows") for site in sites if key(site) not in present]
    with thread_pool(config.model.n_jobs) as pool:
        jobs = [pool.submit(_store_site, config, schema, name, site) for site in rows]
        del rows  # each site's frame is then freed as soon as it is stored
        stored = [job.result() for job in jobs]
    return Ingested(
        schema,
        tuple(entry for entry, _ in stored if isinstance(entry, SourceRows)),
        tuple(entry for entry, _ in stored if isinstance(entry, TargetRows)),
        replace(validation, notes=(*validation.notes, *absent, *(note for _, note in stored if note))),
    )


@task
def restore(config: Config, build: Build, sites: Sequence[str], schema: Schema) -> Ingested:
    """What `ingest` gave for a period whose files cannot be used now. A large source has only its stored sample."""
    store, wanted = Store.of(config), set(map(key, sites))

    def adopted(name: str) -> Table:
        return schema.adopt(store.table(name), build.schema).canonical()

    def kept(name: str | None) -> str | None:
        return name and _keep(store, adopted(name))

    sources = [source for source in build.sources if key(source.site) in wanted and config.is_source(source.site)]
    targets = [target.rows for target in build.targets if target.rows and not config.is_source(target.site)]
    return Ingested(
        schema,
        tuple(_store_source(store, source.site, adopted(source.sample)) for source in sources),
        tuple(
            TargetRows(
                rows.site,
                _keep(store, adopted(rows.covariates)),
                kept(rows.fit_labels) if config.labels_to_fit else None,
                kept(rows.score_labels),
            )
            for rows in targets
            if key(rows.site) in wanted
        ),
        build.validation,
    )


def validate(config: Config, schema: Schema, period: str, rows: Sequence[SiteRows]) -> Validation:
    from data_contracts.validation import check, notes_on, refusal  # slow to import, and unchanged rows need none

    breaches, expectations = check(config, schema, period, rows)
    if breaches:
        raise refusal(breaches)
    notes = tuple(notes_on(config, period, rows))
    warn(notes)
    return Validation(expectations, sum(map(len, rows)), notes)


def warn(notes: Sequence[Note]) -> None:
    for note in notes:
        log.warning("%s", note.text)


@task
def merge(config: Config, periods: Sequence[Ingested]) -> Ingested:
    """Several periods' rows as one training set. It holds no labels to score, for the period it serves has none yet."""
    store = Store.of(config)
    source_rows: dict[str, list[str]] = {}
    target_rows: dict[str, list[TargetRows]] = {}
    for period in periods:
        for source in period.sources:
            source_rows.setdefault(source.site, []).append(source.rows)
        for target in period.targets:
            target_rows.setdefault(target.site, []).append(target)

    def stacked(names: Sequence[str | None]) -> Table:
        return stack([store.table(name) for name in names if name]).canonical()

    targets = []
    for site, parts in sorted(target_rows.items()):
        labels = [part.fit_labels for part in parts]
        covariates = _keep(store, stages.target_sample(stacked([part.covariates for part in parts])))
        targets.append(TargetRows(site, covariates, _keep(store, stacked(labels)) if any(labels) else None, None))
    return Ingested(
        periods[0].schema,
        tuple(_store_source(store, site, stacked(names)) for site, names in sorted(source_rows.items())),
        tuple(targets),
        Validation(periods[0].validation.expectations, sum(period.validation.rows for period in periods), ()),
    )


@task
def stand_in_targets(config: Config, sites: Sequence[str], sources: Sequence[SourceRows]) -> list[TargetRows]:
    """For sites with no rows yet, the sources' own covariates take the place of theirs."""
    store = Store.of(config)
    share = max(limits.MIN_TARGET_ROWS, limits.TARGET_SAMPLE_ROWS // len(sources))
    pooled = stack([store.table(source.sample).sample(share).unlabelled() for source in sources]).canonical()
    return [TargetRows(site, _keep(store, pooled), None, None, stand_in=True) for site in sites]


def _store_site(
    config: Config, schema: Schema, period: str, rows: SiteRows
) -> tuple[SourceRows | TargetRows | None, Note | None]:
    """The site's stored rows, or None if it must be left out, and a note on what was dropped."""
    store, site, table = Store.of(config), rows.site, rows.table(schema, config.columns.outcome)
    if not config.is_source(site):
        if len(table) < limits.MIN_TARGET_ROWS:
            return None, _left_out(site, period, f"it has {len(table)} rows and needs {limits.MIN_TARGET_ROWS}")
        return _store_target(config, store, site, table), None
    table = table.labelled()
    if reason := stages.unfit_as_source(table, config.settings):
        return None, _left_out(site, period, reason)
    blank = len(rows) - len(table)
    note = Note("rows", f"{blank} rows of {site} have no outcome and were dropped.", site) if blank else None
    return _store_source(store, site, table), note


def _left_out(site: str, period: str, reason: str) -> Note:
    note = Note("left_out", f"{site} is left out of {period}: {reason}.", site)
    warn([note])
    return note


def _store_source(store: Store, site: str, rows: Table) -> SourceRows:
    sample = _keep(store, stages.source_sample(rows))
    whole = sample if len(rows) <= limits.SOURCE_SAMPLE_ROWS else store.put(f"{SCRATCH}/{rows.fingerprint}", rows)
    return SourceRows(site, rows.fingerprint, whole, sample)


def _store_target(config: Config, store: Store, site: str, rows: Table) -> TargetRows:
    covariates, fit_labels, score_labels = stages.split_target(rows, config.labels_to_fit)
    fit, score = (_keep(store, labels) if len(labels) else None for labels in (fit_labels, score_labels))
    return TargetRows(site, _keep(store, covariates), fit, score)


def _keep(store: Store, rows: Table) -> str:
    name = f"rows/{rows.fingerprint}"
    return name if store.is_sound(name) else store.put(name, rows)
