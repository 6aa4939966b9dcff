"""The four stages as tasks. Records travel through the store, so any worker can run any task."""

from collections.abc import Sequence

from drol.checks import evaluation
from drol.fingerprint import METHOD_VERSION, fingerprint
from drol.io import codec
from drol.io.store import SCRATCH, Store, model_name
from drol.method import pooling, stages
from drol.method.combining import combine
from drol.method.crossing import Crossing
from drol.method.networking import Neighbours
from drol.method.readings import Network
from drol.method.records import Correction, SourceModel, TargetSummary
from drol.method.shared import SharedModel
from drol.project.config import Config
from drol.project.ledger import Build, SourceRows, TargetModel, TargetRows
from drol.rows.schema import Schema
from tasks import task


def source_model_name(config: Config, source: SourceRows) -> str:
    return model_name(stages.source_fingerprint(source.site, source.fingerprint, config.settings))


def mixture_name(config: Config, schema: Schema, models: Sequence[str], target: TargetRows) -> str:
    """Known before any work, so that finished targets are skipped. Labels that only score are no part of it."""
    inputs = (sorted(models), target.site, target.covariates, target.fit_labels)
    return f"mixtures/{fingerprint(METHOD_VERSION, inputs, schema, config.settings)}"


def is_current(config: Config, build: Build) -> bool:
    """Whether this build was fitted under today's config."""
    if build.method != METHOD_VERSION:  # its records' names follow other rules
        return not build.fit.terms.changes(config.terms)
    fitted_with = config.for_fit(forward=build.fit.forward)
    names = [mixture_name(fitted_with, build.schema, build.models, t.rows) for t in build.targets if t.rows]
    return (
        not build.fit.terms.changes(config.terms)
        and build.models == tuple(source_model_name(fitted_with, source) for source in build.sources)
        and names == [target.mixture for target in build.targets]
    )


@task
def fit_sources(config: Config, schema: Schema, sources: Sequence[SourceRows], threads: int) -> None:
    store = Store.of(config)
    for source in sources:
        model = stages.fit_source(source.site, store.table(source.rows), schema, config.settings, threads)
        store.put(model_name(model.fingerprint), model)


@task
def fit_together(config: Config, build: Build, threads: int) -> Network | None:
    """What needs all the sources' rows: their shared model, which is stored, and what their readings are worth."""
    store = Store.of(config)
    if build.shared and not store.is_sound(build.shared):
        samples = {source.site: store.table(source.sample) for source in build.sources}
        fitted = store.source_models(build.models)
        store.put(build.shared, pooling.fit_shared(fitted, samples, build.schema, config.settings, threads))
    fitted, shared = _models(config, build)
    sources = {source.site: store.table(source.rows) for source in build.sources}
    return Neighbours(fitted, sources, build.schema, config.settings, shared).network


@task
def summarise_targets(config: Config, build: Build, targets: Sequence[TargetRows]) -> list[str]:
    store, (fitted, shared), names = Store.of(config), _models(config, build), []
    for target in targets:
        rows, labels = store.table(target.covariates), store.table(target.fit_labels) if target.fit_labels else None
        summary = stages.summarise_target(target.site, rows, fitted, config.settings, labels, shared=shared)
        names.append(store.put(f"{SCRATCH}/{summary.fingerprint}", summary))
    return names


@task
def correct_sources(
    config: Config, build: Build, sources: Sequence[SourceRows], targets: Sequence[TargetRows], summaries: Sequence[str]
) -> list[str]:
    """Density ratios and corrections from `sources` for every target. Returns one record name per target."""
    store, (fitted, shared), names = Store.of(config), _models(config, build), []
    samples = {source.site: source.sample for source in build.sources}
    crossing = Crossing(stages.in_order(fitted), lambda site: store.table(samples[site]), config.settings)
    own = {source.site: store.table(source.sample) for source in sources}
    held_out = [stages.hold_out(s, rows, fitted, build.schema, crossing.at(s, rows), shared) for s, rows in own.items()]
    for target, summary_name in zip(targets, summaries, strict=True):
        summary, rows = store.get(summary_name, TargetSummary), store.table(target.covariates)
        corrections = [stages.correct_source(source, summary, rows, config.settings) for source in held_out]
        names.append(store.put(f"{SCRATCH}/{fingerprint(summary_name, sources)}", corrections))
    return names


@task
def combine_targets(
    config: Config, build: Build, work: Sequence[tuple[TargetRows, str, Sequence[str]]]
) -> list[TargetModel]:
    """Each item of `work` is a target, its summary, and the records that hold its corrections."""
    store, (fitted, shared), done = Store.of(config), _models(config, build), []
    for target, summary, bundles in work:
        corrections = [codec.expect(each, Correction) for bundle in bundles for each in store.get(bundle, tuple)]
        model = combine(
            fitted, store.get(summary, TargetSummary), corrections, build.schema, config.settings, shared, build.network
        )
        name = mixture_name(config, build.schema, build.models, target)
        done.append(scored(config, target, store.put(name, model.mixture)))
    return done


def _models(config: Config, build: Build) -> tuple[list[SourceModel], SharedModel | None]:
    store = Store.of(config)
    return store.source_models(build.models), stages.in_use(store.shared_model(build.shared), config.settings)


def scored(config: Config, target: TargetRows, mixture: str) -> TargetModel:
    if target.score_labels is None:
        return TargetModel(target.site, mixture, target)
    store = Store.of(config)
    model, labels = store.robust_model(mixture), store.table(target.score_labels)
    return TargetModel(target.site, mixture, target, evaluation.score_model(model, labels))
