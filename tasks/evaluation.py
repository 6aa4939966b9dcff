"""Scores a period's models and the baselines against whatever labels there are now."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from drol.checks.comparison import Comparison, Site, as_evaluation
from drol.checks.evaluation import Evaluation
from drol.errors import RecordError
from drol.fingerprint import METHOD_VERSION, fingerprint
from drol.io.registry.tracking import tracker
from drol.io.store import Store, evaluation_name
from drol.io.workspace import Workspace
from drol.method.stages import split_target
from drol.operations import champions
from drol.project.config import Config
from drol.project.ledger import Build, Ingested
from drol.rows.table import Table
from tasks import task

_HISTORY_ROWS = 1_000_000


@task
def evaluate_period(
    config: Config,
    build: Build,
    mixtures: Mapping[str, str],
    served: Mapping[str, str],
    now: Ingested,
    earlier: Sequence[Ingested],
) -> Evaluation | None:
    """Score each target's mixtures on its labels or, lacking any, each source left out. None if neither is possible."""
    store, settings, schema = Store.of(config), config.settings, build.schema
    rows_used = now.sources, now.targets, [(rows.schema, rows.sources) for rows in earlier]
    inputs = fingerprint(METHOD_VERSION, settings, config.labels_to_fit, build.targets, mixtures, served, rows_used)
    with suppress(RecordError):
        if (stored := store.get(evaluation_name(build.fit.period), Evaluation)).inputs == inputs:
            return stored
    sources, history = (
        {source.site: store.table(source.rows) for source in now.sources},
        _history(store, build, earlier),
    )
    models, results, comparison = store.source_models(build.models), {}, None
    for rows in now.targets:
        target = build.target(rows.site)
        if target and target.rows and rows.score_labels and target.site in mixtures:
            known = store.table(target.rows.fit_labels) if target.rows.fit_labels else None
            labels = store.table(rows.score_labels).without(known) if known else store.table(rows.score_labels)
            if len(labels):
                own, champion = store.robust_model(mixtures[target.site]), served.get(target.site)
                site = Site(
                    target.site,
                    store.table(target.rows.covariates),
                    labels,
                    known,
                    own,
                    store.robust_model(champion) if champion else None,
                )
                shared = store.shared_model(build.shared)
                comparison = comparison or Comparison(sources, history, models, schema, settings, shared)
                results[site.name] = comparison.run(site)
    if comparison is None:
        models = [model for model in models if model.site not in {note.site for note in build.broken}]
        if settings.named_sources:  # the names may be of the source that is left out
            settings = replace(settings, prior=None)
        for model in models if len(models) > 1 else ():
            covariates, known, labels = split_target(sources[model.site], min(config.labels_to_fit, model.rows // 2))
            others = Comparison(sources, history, [other for other in models if other is not model], schema, settings)
            results[model.site] = others.run(Site(model.site, covariates, labels, known if len(known) else None))
    if not results:
        return None
    left_out, uses_labels = comparison is None, config.labels_to_fit > 0
    found = as_evaluation(
        build.fit.period, list(mixtures.values()), results, left_out=left_out, uses_labels=uses_labels
    )
    return replace(found, inputs=inputs)


def _history(store: Store, build: Build, earlier: Sequence[Ingested]) -> dict[str, list[Table]]:
    parts, history = [(rows.schema, source) for rows in earlier for source in rows.sources], dict[str, list[Table]]()
    for schema, source in parts:
        rows = store.table(source.sample).sample(_HISTORY_ROWS // len(parts))
        history.setdefault(source.site, []).append(build.schema.adopt(rows, schema))
    return history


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
