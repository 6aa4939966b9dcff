"""The four stages as tasks. Records travel through the store, so any worker can run any task."""

from collections.abc import Sequence

from drol.checks import evaluation
from drol.fingerprint import METHOD_VERSION, fingerprint
from drol.io.store import SCRATCH, Store, model_name
from drol.method import stages
from drol.project.config import Config
from drol.project.ledger import SourceRows, TargetModel, TargetRows
from drol.rows.schema import Schema
from tasks import task


def source_model_name(config: Config, source: SourceRows) -> str:
    return model_name(stages.source_fingerprint(source.site, source.fingerprint, config.settings))


def mixture_name(config: Config, schema: Schema, models: Sequence[str], target: TargetRows) -> str:
    """Known before any work, so that finished targets are skipped. Labels that only score are no part of it."""
    inputs = (sorted(models), target.site, target.covariates, target.fit_labels)
    return f"mixtures/{fingerprint(METHOD_VERSION, inputs, schema, config.settings)}"


@task
def fit_source(config: Config, schema: Schema, source: SourceRows, threads: int) -> str:
    store = Store.of(config)
    model = stages.fit_source(source.site, store.get(source.rows), schema, config.settings, threads)
    return store.put(model_name(model.fingerprint), model)


@task
def summarise_targets(config: Config, models: Sequence[str], targets: Sequence[TargetRows]) -> list[str]:
    store = Store.of(config)
    fitted = [store.get(name) for name in models]
    names = []
    for target in targets:
        labels = store.get(target.fit_labels) if target.fit_labels else None
        summary = stages.summarise_target(target.site, store.get(target.covariates), fitted, config.settings, labels)
        names.append(store.put(f"{SCRATCH}/{summary.fingerprint}", summary))
    return names


@task
def correct_sources(
    config: Config,
    models: Sequence[str],
    sources: Sequence[SourceRows],
    targets: Sequence[TargetRows],
    summaries: Sequence[str],
) -> list[str]:
    """Density ratios and corrections from `sources` for every target. Returns one record name per target."""
    store = Store.of(config)
    fitted = [store.get(name) for name in models]
    held_out = [stages.hold_out(source.site, store.get(source.sample), fitted) for source in sources]
    names = []
    for target, summary_name in zip(targets, summaries, strict=True):
        summary, rows = store.get(summary_name), store.get(target.covariates)
        corrections = [stages.correct_source(source, summary, rows, config.settings) for source in held_out]
        names.append(store.put(f"{SCRATCH}/{fingerprint(summary_name, sources)}", corrections))
    return names


@task
def combine_targets(
    config: Config, schema: Schema, models: Sequence[str], work: Sequence[tuple[TargetRows, str, Sequence[str]]]
) -> list[TargetModel]:
    """Each item of `work` is a target, its summary, and the records that hold its corrections."""
    store = Store.of(config)
    fitted = [store.get(name) for name in models]
    done = []
    for target, summary, bundles in work:
        corrections = [correction for bundle in bundles for correction in store.get(bundle)]
        model = stages.combine(fitted, store.get(summary), corrections, schema, config.settings)
        done.append(scored(config, target, store.put(mixture_name(config, schema, models, target), model.mixture)))
    return done


def scored(config: Config, target: TargetRows, mixture: str) -> TargetModel:
    if target.score_labels is None:
        return TargetModel(target.site, mixture, target)
    store = Store.of(config)
    model, labels = store.robust_model(mixture), store.get(target.score_labels)
    return TargetModel(
        target.site, mixture, target, evaluation.score(model.mixture, labels, model.predict_table(labels))
    )
