"""Scores a period's models and the baselines against whatever labels there are now."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from drol.checks.evaluation import Comparison, Evaluation
from drol.io.registry.tracking import tracker
from drol.io.store import Store, evaluation_name
from drol.io.workspace import Workspace
from drol.method.stages import target_sample
from drol.operations import champions
from drol.project.config import Config
from drol.project.ledger import Build, Ingested
from tasks import task


@task
def evaluate_period(config: Config, build: Build, mixtures: Mapping[str, str], now: Ingested) -> Evaluation | None:
    """Score each target's mixture on its labels or, lacking any, each source left out. None if neither is possible."""
    store, settings = Store.of(config), config.settings
    sources, models = [store.table(source.rows) for source in now.sources], store.source_models(build.models)
    labelled = []
    for rows in now.targets:
        target = build.target(rows.site)
        if target and target.rows and rows.score_labels and target.site in mixtures:
            labels = store.table(rows.score_labels)
            labels = labels.without(store.table(target.rows.fit_labels)) if target.rows.fit_labels else labels
            if len(labels):
                labelled.append((target.site, target.rows.covariates, labels))
    results = {}
    if labelled:
        comparison = Comparison(sources, models, build.schema, settings)
        for site, covariates, labels in labelled:
            results[site] = comparison.run(store.table(covariates), labels, store.robust_model(mixtures[site]))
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
    scores = {site: by_method for site, (by_method, _) in results.items()}
    by_radius = {site: rewards for site, (_, rewards) in results.items()}
    return Evaluation(build.fit.period, tuple(mixtures.values()), not labelled, scores, by_radius)


@task
def record_evaluations(workspace: Workspace, evaluations: Sequence[Evaluation]) -> None:
    """Keep the scores, and bring the versions' realised rewards up to date with labels that came late."""
    with tracker(workspace.config) as mlflow:
        for evaluation in evaluations:
            workspace.store.put(evaluation_name(evaluation.period), evaluation)
            mlflow.log_evaluation(evaluation)
    for evaluation in (evaluation for evaluation in evaluations if not evaluation.left_out_sources):
        sites = []
        for name, scores in evaluation.scores.items():
            site = workspace.history.of(name)
            scored = filter(None, (site.find((evaluation.period, mixture)) for mixture in evaluation.mixtures))
            sites.append(site.updated(replace(version, score=scores["drol"]) for version in scored))
        workspace.history = workspace.history.updated(sites)
    champions.commit(workspace)
