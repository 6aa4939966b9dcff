"""Reads and checks a period's rows, and stores them for the stages."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from data_contracts.validation import check, refusal
from drol import limits
from drol.io.store import SCRATCH, Store
from drol.io.tables.dataset import Dataset
from drol.io.tables.site_rows import SiteRows
from drol.method import stages
from drol.names import key
from drol.parallel import thread_pool
from drol.project.config import Config
from drol.project.ledger import Ingested, SourceRows, TargetRows, Validation
from drol.rows.schema import Schema
from drol.rows.table import Table, stack
from tasks import task

log = logging.getLogger(__name__)

LEFT_OUT = " is left out of "


@task
def ingest(config: Config, period: int, sites: Sequence[str] | None = None) -> Ingested:
    """Validate `sites` (default: all sources and targets) in one period. Nothing is stored unless all pass."""
    data, name = Dataset(config), config.calendar.name(period)
    sites = [*config.sources, *data.targets] if sites is None else sites
    rows = data.read([period], sites)
    validation = validate(config, data.schema, name, rows)
    present = {key(site.site) for site in rows}
    notes = [_left_out(site, name, "it has no rows") for site in sites if key(site) not in present]
    with thread_pool(config.model.n_jobs) as pool:
        jobs = [pool.submit(_store_site, config, data.schema, name, site) for site in rows]
        del rows  # each site's frame is then freed as soon as it is stored
        stored = [job.result() for job in jobs]
    return Ingested(
        data.schema,
        tuple(entry for entry, _ in stored if isinstance(entry, SourceRows)),
        tuple(entry for entry, _ in stored if isinstance(entry, TargetRows)),
        replace(validation, notes=(*validation.notes, *notes, *(note for _, note in stored if note))),
    )


def validate(config: Config, schema: Schema, period: str, rows: Sequence[SiteRows]) -> Validation:
    breaches, expectations = check(config, schema, period, rows)
    if breaches:
        raise refusal(breaches)
    notes = tuple(note for site in rows for note in site.notes)
    for note in notes:
        log.warning(note)
    return Validation(expectations, sum(len(site.time) for site in rows), notes)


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
        return stack([store.get(name) for name in names if name]).canonical()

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
    """For sites never seen at this time of year, the sources' own covariates take the place of theirs."""
    store = Store.of(config)
    share = max(limits.MIN_TARGET_ROWS, limits.TARGET_SAMPLE_ROWS // len(sources))
    pooled = stack([store.get(source.sample).sample(share).unlabelled() for source in sources]).canonical()
    return [TargetRows(site, _keep(store, pooled), None, None) for site in sites]


def _store_site(
    config: Config, schema: Schema, period: str, rows: SiteRows
) -> tuple[SourceRows | TargetRows | None, str]:
    """The site's stored rows, or None if it must be left out, and a note on what was dropped."""
    store, site, table = Store.of(config), rows.site, rows.table(schema, config.columns.outcome)
    if not config.is_source(site):
        if len(table) < limits.MIN_TARGET_ROWS:
            return None, _left_out(site, period, f"it has {len(table)} rows and needs {limits.MIN_TARGET_ROWS}")
        return _store_target(config, store, site, table), ""
    table = table.labelled()
    if reason := stages.unfit_as_source(table, config.settings):
        return None, _left_out(site, period, reason)
    if table.outcome.min() == table.outcome.max():  # it would flatten every target's model
        return None, _left_out(site, period, "its outcome is constant")
    blank = len(rows.time) - len(table)
    return _store_source(store, site, table), f"{blank} rows of {site} have no outcome and were dropped." * bool(blank)


def _left_out(site: str, period: str, reason: str) -> str:
    note = f"{site}{LEFT_OUT}{period}: {reason}."
    log.warning("%s", note)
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
