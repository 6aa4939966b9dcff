"""The four stages as federated steps: each reads one party's rows and the exchange folder."""

import logging
from pathlib import Path

from drol.errors import ConfigError, DataError, RecordError, listing
from drol.fingerprint import METHOD_VERSION
from drol.io import codec
from drol.io.store import model_name
from drol.io.workspace import Workspace
from drol.method import stages
from drol.method.combining import combine
from drol.method.gate import SourceGate, TargetGate
from drol.method.notes import Note
from drol.method.records import SourceModel, TargetSummary
from drol.method.screening import broken_notes
from drol.names import key
from drol.operations.exchange import Exchange
from drol.parallel import cores
from drol.project.ledger import Build, Fit, TargetModel, Validation
from drol.project.plan import training_periods
from drol.rows.table import Table
from tasks import task
from tasks.ingest import validate, warn

log = logging.getLogger(__name__)


@task
def send_model(exchange: Exchange, site: str) -> list[Path]:
    gate, checks = _source_gate(exchange, site)
    _tell_concealed(exchange, gate)
    model = gate.model(cores(exchange.config.model.n_jobs))
    return [exchange.send("model", (gate.site,), Validation(checks, model.rows, ()), model)]


@task
def send_summary(exchange: Exchange, site: str) -> list[Path]:
    config, models = exchange.config, exchange.models()
    if config.is_source(site):
        raise ConfigError(f"{site!r} is a source. Sources fit and correct; targets summarise.")
    site, rows, checks = _own_rows(exchange, site)
    gate = TargetGate(site, rows, config.settings, config.labels_to_fit)
    _tell_concealed(exchange, gate)
    summary = gate.summary(models)
    return [exchange.send("summary", (site,), Validation(checks, summary.rows, ()), summary)]


@task
def send_corrections(exchange: Exchange, site: str) -> list[Path]:
    """Answer every summary that has arrived and has no valid answer yet."""
    site, models = exchange.source_named(site), exchange.models()
    summaries = [
        exchange.summary(target, models) for target in exchange.targets() if exchange.path("summary", target).exists()
    ]
    if not summaries:
        raise RecordError(f"No target's summary is in {exchange.folder} yet.")
    gate, checks = _source_gate(exchange, site)
    own = next(model for model in models if model.site == gate.site)
    if not gate.made(own):
        raise RecordError(
            f"{exchange.path('model', site).name} is stale: the rows have changed. Run `drol federate fit` again."
        )
    waiting = [summary for summary in summaries if not _answered(exchange, site, summary)]
    return [
        exchange.send("correction", (gate.site, summary.site), Validation(checks, own.rows, ()), correction)
        for summary, correction in zip(waiting, gate.corrections(models, waiting), strict=True)
    ]


@task
def combine_parcels(workspace: Workspace, exchange: Exchange) -> Build:
    """Solve for every active target that has sent a summary. The result is an ordinary build, with no rows."""
    config, store = exchange.config, workspace.store
    parcels = [exchange.receive("model", source) for source in config.sources]
    models, combined = [codec.expect(parcel.content, SourceModel) for parcel in parcels], []
    for target in exchange.targets():
        if exchange.path("summary", target).exists() and not workspace.serving(target).stopped:
            summary = exchange.summary(target, models)
            corrections = [found for source in config.sources if (found := exchange.correction(source, summary))]
            summary, corrections = stages.narrow(summary, corrections, models, config.settings)
            combined.append(combine(models, summary, corrections, exchange.schema, config.settings).mixture)
    if not combined:
        raise RecordError(f"No target's summary is in {exchange.folder} yet.")
    names = tuple(store.put(model_name(model.fingerprint), model) for model in models)
    targets = tuple(TargetModel(m.target, store.put(f"mixtures/{m.fingerprint}", m), None) for m in combined)
    checks = [parcel.validation for parcel in parcels]
    note = Note("rows", "Each party validated its own rows.")
    validation = Validation(checks[0].expectations, sum(check.rows for check in checks), (note,))
    period = config.calendar.name(exchange.period)
    fit = Fit(period, exchange.forward, workspace.config.terms, () if exchange.forward else (period,), federated=True)
    broken = broken_notes(models, config.settings)
    return Build(fit, exchange.schema, (), names, targets, validation, None, broken, METHOD_VERSION)


def _answered(exchange: Exchange, site: str, summary: TargetSummary) -> bool:
    try:
        return exchange.correction(site, summary) is not None
    except RecordError:
        return False


def _source_gate(exchange: Exchange, site: str) -> tuple[SourceGate, int]:
    site, rows, checks = _own_rows(exchange, exchange.source_named(site))
    return SourceGate(site, rows, exchange.schema, exchange.config.settings), checks


def _tell_concealed(exchange: Exchange, gate: SourceGate | TargetGate) -> None:
    if gate.concealed:
        log.warning(
            "No figure may rest on fewer than %d rows, so the rarest values of %s were concealed first.",
            exchange.config.settings.min_leaf_rows,
            listing(gate.concealed),
        )


def _own_rows(exchange: Exchange, site: str) -> tuple[str, Table, int]:
    """The site as the data spell it, its rows, and the number of expectations that they met."""
    config, data = exchange.config, Workspace(exchange.config).data
    if undeclared := set(data.schema.categorical) - set(exchange.schema.categorical):
        raise ConfigError(
            f"All parties must agree on the categories. List {listing(undeclared)} under columns.categorical."
        )
    warn(data.notes)
    own = [period for period in data.periods if data.rows[period, key(site)]]
    periods = training_periods(config.calendar, exchange.period, own) if exchange.forward else [exchange.period]
    rows = data.read(periods, [site], exchange.schema)
    if not rows:
        raise DataError(
            f"The data here have no rows of {site!r} for {exchange.label}; they hold {listing(data.present)}."
        )
    validation = validate(config, exchange.schema, exchange.label, rows)
    return rows[0].site, rows[0].table(exchange.schema, config.columns.outcome), validation.expectations
