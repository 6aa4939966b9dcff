"""Scores a period's models and the baselines against whatever labels there are now."""

from dataclasses import replace

from drol.checks.evaluation import Comparison, Evaluation
from drol.errors import DataError
from drol.io.registry.tracking import tracker
from drol.io.store import Store
from drol.method.stages import target_sample
from drol.project.config import Config
from drol.project.ledger import Build, Ingested
from tasks import task


@task
def evaluate_period(config: Config, build: Build, now: Ingested) -> Evaluation | None:
    """Score on the targets' labels or, lacking any, on each source left out in turn. None if neither is possible."""
    store, settings = Store.of(config), config.settings
    if build.sources != now.sources or build.schema != now.schema:
        raise DataError(
            f"The sources' data or the config changed since {build.period} was fitted. Run `drol backfill` first."
        )
    sources, models = [store.get(source.rows) for source in build.sources], [store.get(name) for name in build.models]
    labelled = []
    for rows in now.targets:
        target = build.target(rows.site)
        if target and target.rows and rows.score_labels:
            labels = store.get(rows.score_labels)
            labels = labels.without(store.get(target.rows.fit_labels)) if target.rows.fit_labels else labels
            labelled += [(target, target.rows.covariates, labels)] * bool(len(labels))
    results = {}
    if labelled:
        comparison = Comparison(sources, models, build.schema, settings)
        for target, covariates, labels in labelled:
            results[target.site] = comparison.run(store.get(covariates), labels, store.robust_model(target.mixture))
    elif len(sources) > 1:
        if settings.prior and settings.prior.center != "uniform":  # neither labels nor names fit a left-out source
            settings = replace(settings, prior=None)
        for index, model in enumerate(models):
            others = Comparison(
                sources[:index] + sources[index + 1 :], models[:index] + models[index + 1 :], build.schema, settings
            )
            labels = target_sample(sources[index])
            results[model.site] = others.run(labels.unlabelled(), labels, None)
    if not results:
        return None
    scores, by_radius = ({site: result[part] for site, result in results.items()} for part in (0, 1))
    return Evaluation(build.period, build.mixtures, not labelled, scores, by_radius)  # type: ignore[arg-type]


@task
def record_evaluation(config: Config, build: Build, evaluation: Evaluation) -> None:
    """Keep the scores, and bring the build's realised rewards up to date with labels that came late."""
    store = Store.of(config)
    store.put(f"evaluations/{build.period}", evaluation)
    scores = {} if evaluation.left_out_sources else evaluation.scores
    targets = tuple(
        replace(target, score=scores[target.site]["drol"]) if target.site in scores else target
        for target in build.targets
    )
    with tracker(config) as mlflow:
        mlflow.log_evaluation(evaluation)
        build, _ = mlflow.publish(replace(build, targets=targets))
    store.put(f"builds/{build.label}", build)
