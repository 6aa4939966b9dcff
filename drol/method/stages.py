"""The method, as four functions cut where data would cross a site boundary.

    fit_source        at a source   f_l, one model per fold
    summarise_target  at a target   M[k,l] = mean of f_k f_l
    correct_source    at a source   D[k,l] = mean of w_l f_k (f_l − y), held out
    combine           anywhere      q = argmin over H of qᵀ(M − D − Dᵀ)q, or its noise-aware form

The estimator loops over them, the flows map them, and federated parties each run their own.
Tables must be in canonical order (`Table.canonical`, `Table.labelled`).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from drol import limits
from drol.errors import DataError, RecordError
from drol.fingerprint import METHOD_VERSION, fingerprint
from drol.maths import Array, gamma
from drol.maths.labels import LabelSummary
from drol.maths.priors import WHOLE_SIMPLEX, Region
from drol.maths.problem import Problem
from drol.method.learners import cross_fit
from drol.method.notes import Note, notes_on
from drol.method.overlap import judge_source, judge_target, out_of_reach
from drol.method.ratios import estimate_ratio
from drol.method.records import Correction, Mixture, RobustModel, SourceModel, TargetSummary
from drol.method.settings import Settings
from drol.names import key
from drol.rows.schema import Schema
from drol.rows.table import Table


def source_fingerprint(site: str, rows_fingerprint: str, settings: Settings) -> str:
    return fingerprint("source", METHOD_VERSION, site, rows_fingerprint, settings.of_sources, settings.fits_labels)


def unfit_as_source(rows: Table, settings: Settings) -> str | None:
    """Why these labelled rows cannot give a source model, if they cannot."""
    needed = max(limits.MIN_SOURCE_ROWS, 2 * settings.min_leaf_rows, 2 * settings.n_folds)
    if len(rows) < needed:
        return f"it has {len(rows)} labelled rows and needs {needed}"
    return None


def fit_source(site: str, rows: Table, schema: Schema, settings: Settings, threads: int = 1) -> SourceModel:
    """Cross-fit one source's regression on its labelled rows."""
    try:
        if reason := unfit_as_source(rows, settings):
            raise DataError(f"{reason}. Add rows or leave the site out.")
        folds = cross_fit(rows, schema, settings, threads)
    except DataError as error:
        raise DataError(f"Source {site!r}: {error}") from None
    sample = rows.sample(limits.TARGET_SAMPLE_ROWS)
    response, low, high = folds.response(rows), rows.outcome.min(), rows.outcome.max()
    return SourceModel(
        site=site,
        fingerprint=source_fingerprint(site, rows.fingerprint, settings),
        rows_fingerprint=rows.fingerprint,
        folds=folds,
        rows=len(rows),
        outcome_mean=float(response.mean()),
        outcome_variance=float(response.var()) if np.ptp(response) else 0.0,
        residual_variance=float(np.mean((folds.predict_held_out(sample, threads) - folds.response(sample)) ** 2)),
        two_valued=bool(low < high and ((rows.outcome == low) | (rows.outcome == high)).all()),
        clipped_labels=int(np.sum(response != rows.outcome - rows.offset)),
    )


def summarise_target(
    site: str,
    rows: Table,
    models: Sequence[SourceModel],
    settings: Settings,
    labels: Table | None = None,
    predictions: Array | None = None,
) -> TargetSummary:
    """M and the feature moments of a target. Its labels count only if they are passed as `labels`.

    `predictions` spares the work when the caller already has each model's `predict_target` of the sample.
    """
    if len(rows) < limits.MIN_TARGET_ROWS:
        raise DataError(f"Target {site!r} has {len(rows)} rows and needs {limits.MIN_TARGET_ROWS}.")
    models, sample = in_order(models), target_sample(rows)
    if predictions is None:
        predictions = np.column_stack([predict_target(model, sample) for model in models])
    means = predictions.mean(axis=0)
    fixed = _fixed_anchor(models, settings)
    centres = means if fixed is None else np.full(len(models), fixed)

    def share(flags: Array) -> Array:
        counts = flags.sum(axis=0)
        return np.where(counts >= settings.min_leaf_rows, counts / len(sample), 0)

    def moments(model: SourceModel) -> Array:
        standardised = model.folds.design.standardised(sample)
        return np.where(share(standardised != 0) > 0, standardised.mean(axis=0), 0)

    label_summary = None
    if labels is not None and len(labels):
        details = np.column_stack([model.folds.predict_detail(labels) for model in models])
        label_summary = LabelSummary.of(predict_all(models, labels), details, labels.outcome - labels.offset)
    model_ids = _fingerprints(models)
    return TargetSummary(
        site=site,
        fingerprint=fingerprint(
            site, model_ids, sample.covariate_fingerprint, fixed, labels.fingerprint if labels else 0
        ),
        models=model_ids,
        rows=len(sample),
        means=means,
        centres=centres,
        centred=fixed is None,
        plugin=gamma.second_moments(predictions - centres),
        moments=tuple(map(moments, models)),
        outside=np.array([share(model.folds.design.outside(sample)) for model in models]),
        missing=share(np.isnan(sample.values)),
        labels=label_summary,
    )


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A source's rows with every model's held-out predictions. It serves all targets and never leaves the source."""

    model: SourceModel
    models: dict[str, str]
    rows: Table
    standardised: Array
    predictions: Array  # (n, L)


def hold_out(site: str, rows: Table, models: Sequence[SourceModel], predictions: Array | None = None) -> HeldOut:
    models, sample = in_order(models), source_sample(rows)
    own = next(model for model in models if model.site == site)
    if predictions is None:
        predictions = np.column_stack([model.folds.predict_held_out(sample) for model in models])
    model_ids = _fingerprints(models)
    return HeldOut(own, model_ids, sample, own.folds.design.standardised(sample), predictions)


def correct_source(source: HeldOut, summary: TargetSummary, target: Table | None, settings: Settings) -> Correction:
    """One column of D, its noise, and the overlap. The moment-matched ratio needs no `target` rows."""
    if source.models != summary.models:
        raise _other_models(summary)
    site, folds, rows = source.model.site, source.model.folds, source.rows
    own = list(summary.models).index(site)
    moments = summary.moments[own]
    ratio = estimate_ratio(folds, rows, source.standardised, target and target_sample(target), moments, settings)
    if ratio is None:
        return replace(_no_correction(source.model, summary), overlap=out_of_reach(folds.design, moments))
    residual = source.predictions[:, own] - folds.response(rows)
    if summary.centred:  # Γ is then a covariance, which an error in the source's level does not touch
        residual = residual - np.average(residual, weights=ratio.values)
    blocks = folds.plan.blocks(rows.time, rows.group)
    centred = source.predictions - summary.centres
    column, noise = gamma.correction_column(centred, residual, ratio.values, blocks, settings.min_leaf_rows)
    overlap = judge_source(folds.design, summary.outside[own], moments, ratio)
    return Correction(site, summary.fingerprint, tuple(summary.models), column, noise, overlap)


def combine(
    models: Sequence[SourceModel],
    summary: TargetSummary,
    corrections: Sequence[Correction],
    schema: Schema,
    settings: Settings,
    *,
    ranges: bool = True,
) -> RobustModel:
    """Solve for the weights. A source without a correction keeps its plug-in column, and a note says so.

    The stability `ranges` take forty more solves, so callers that will not read them can leave them out.
    """
    models = in_order(models)
    if _fingerprints(models) != summary.models:
        raise _other_models(summary)
    for correction in corrections:
        if correction.summary != summary.fingerprint:
            raise RecordError(f"The correction from {correction.source!r} answers another summary of {summary.site!r}.")
    given = {correction.source: correction for correction in corrections}
    columns = [given.get(model.site) or _no_correction(model, summary) for model in models]
    residual_variance = np.array([model.residual_variance for model in models])
    problem = Problem(
        plugin=summary.plugin,
        correction=np.column_stack([column.column for column in columns]),
        noise=np.stack([column.noise for column in columns], axis=2),
        residual_variance=residual_variance,
        rule=settings.correction,
        loss=settings.loss,
    )
    region = _prior_region(problem, summary, settings)
    weights = problem.solve(region)
    rewards = problem.rewards(weights)
    worst_case = region.lowest(rewards)
    detail = summary.labels.detail(weights) if summary.labels and settings.fits_labels else 0.0
    intercept = _intercept(summary, weights, detail, settings)
    overlaps = tuple(column.overlap for column in columns)

    variance = np.array([model.outcome_variance or np.nan for model in models])
    by_source = {
        "reward_if_like": rewards,
        "rows": np.array([model.rows for model in models]),
        "held_out_r2": 1 - residual_variance / variance,
        "held_out_rmse": np.sqrt(residual_variance),
        "level": summary.means,
    }
    if ranges:
        low, high = problem.stability_range(region, weights, settings.random_state)
        by_source = {"weight_low": low, "weight_high": high, **by_source}
    notes = [*notes_on(models, summary, overlaps, worst_case)]
    notes += [
        Note("no_correction", f"{site} sent no correction, so its column is the plug-in's.", site)
        for site in summary.models
        if site not in given
    ]
    if settings.fits_labels and summary.labels is None:
        text = "The prior is centred on labels but this target has none, so the whole simplex was used."
        notes.append(Note("labels", text, summary.site))
    mixture = Mixture(
        target=summary.site,
        fingerprint=fingerprint(METHOD_VERSION, summary.fingerprint, summary.models, sorted(given), schema, settings),
        schema=schema,
        models=summary.models,
        weights=weights,
        intercept=intercept,
        detail=detail,
        level=intercept + float(weights @ summary.means),
        centred=summary.centred,
        anchor=0.0 if summary.centred else float(summary.centres[0]),
        is_probability=all(model.folds.is_probability for model in models),
        gamma=problem.gamma,
        gamma_plugin=summary.plugin,
        prior_center=region.center,
        radius=region.radius,
        worst_case_reward=worst_case,
        equal_weights_worst_case=region.lowest(problem.rewards(Region.uniform(len(models)).center)),
        by_source=by_source,
        overlaps=overlaps,
        verdict=judge_target(overlaps, weights),
        notes=tuple(notes),
        rows=summary.rows,
        labels_used=summary.labels.rows if summary.labels else 0,
    )
    return RobustModel(mixture, tuple(model for model, weight in zip(models, weights, strict=True) if weight))


def narrow(
    summary: TargetSummary, corrections: Sequence[Correction], models: Sequence[SourceModel], settings: Settings
) -> tuple[TargetSummary, list[Correction]]:
    """The same records after some sources have left. Their rows and columns drop out, and nothing is recomputed."""
    models = in_order(models)
    wanted = _fingerprints(models)
    same_anchor = _fixed_anchor(models, settings) in (None, summary.centres[0])
    if not (wanted.items() <= summary.models.items() and same_anchor):
        raise _other_models(summary)
    kept = [list(summary.models).index(site) for site in wanted]
    summary = replace(
        summary,
        models=wanted,
        means=summary.means[kept],
        centres=summary.centres[kept],
        plugin=summary.plugin[kept][:, kept],
        moments=tuple(summary.moments[position] for position in kept),
        outside=summary.outside[kept],
        labels=summary.labels and summary.labels.only(kept),
    )
    narrowed = []
    for correction in corrections:
        kept = [correction.models.index(site) for site in wanted]
        narrowed.append(
            replace(correction, models=tuple(wanted), column=correction.column[kept], noise=correction.noise[:, kept])
        )
    return summary, narrowed


def in_order(models: Sequence[SourceModel]) -> list[SourceModel]:
    """Sources by name, so that the order in which they were given cannot matter."""
    return sorted(models, key=lambda model: key(model.site))


def source_sample(rows: Table) -> Table:
    return rows.sample(limits.SOURCE_SAMPLE_ROWS)


def target_sample(rows: Table) -> Table:
    return rows.sample(limits.TARGET_SAMPLE_ROWS)


def split_target(rows: Table, fit_labels: int) -> tuple[Table, Table, Table]:
    """A target's covariates, at most `fit_labels` labelled rows to fit with, and other labelled rows to score on."""
    rows = rows.canonical()
    labelled = rows.labelled()
    to_fit = labelled.sample(fit_labels)
    to_score = labelled.without(to_fit) if fit_labels else labelled
    return target_sample(rows).unlabelled(), to_fit, to_score.sample(limits.TARGET_SAMPLE_ROWS)


def predict_target(model: SourceModel, sample: Table) -> Array:
    """f_l for M. A large source's fold models nearly agree, so one of them per row does for their mean."""
    large = model.rows > limits.SOURCE_SAMPLE_ROWS
    return model.folds.predict_held_out(sample) if large else model.folds.predict(sample)


def predict_all(models: Sequence[SourceModel], rows: Table) -> Array:
    return np.column_stack([model.folds.predict(rows) for model in models])


def _fixed_anchor(models: Sequence[SourceModel], settings: Settings) -> float | None:
    """The number subtracted from every model, or None when each is centred on its own target mean."""
    if settings.anchor != "mean":
        return float(settings.anchor) if isinstance(settings.anchor, Real) else 0.0
    if all(model.two_valued for model in models):  # the prevalence keeps predictions probabilities
        return float(np.average([model.outcome_mean for model in models], weights=[model.rows for model in models]))
    return None


def _intercept(summary: TargetSummary, weights: Array, detail: float, settings: Settings) -> float:
    if summary.labels and settings.anchor == "mean":
        return summary.labels.intercept(weights, detail)
    return float(summary.means.mean() - weights @ summary.means) if summary.centred else 0.0


def _prior_region(problem: Problem, summary: TargetSummary, settings: Settings) -> Region:
    simplex, prior = Region.uniform(len(summary.models)), settings.prior
    if prior is None:
        return simplex
    center = simplex.center
    if settings.fits_labels:
        if summary.labels is None:
            return simplex
        center = summary.labels.best_mixture(free_level=settings.anchor == "mean")
    elif isinstance(prior.center, Mapping):
        # A named source may be absent from one period; the others then share its weight.
        named = {key(site): weight for site, weight in prior.center.items()}
        present = np.array([named.get(key(site), 0.0) for site in summary.models])
        if not present.any():
            raise DataError(
                "No source that the prior's center gives weight has a model. Add its rows or change the prior."
            )
        center = present / present.sum()
    radius = problem.choose_radius(center) if prior.radius == "auto" else min(float(prior.radius), WHOLE_SIMPLEX)
    return Region(center, radius)


def _no_correction(model: SourceModel, summary: TargetSummary) -> Correction:
    own, size = list(summary.models).index(model.site), len(summary.models)
    overlap = judge_source(model.folds.design, summary.outside[own], summary.moments[own])
    return Correction(
        model.site,
        summary.fingerprint,
        tuple(summary.models),
        np.zeros(size),
        np.zeros((gamma.NOISE_BATCHES, size)),
        overlap,
    )


def _fingerprints(models: Sequence[SourceModel]) -> dict[str, str]:
    return {model.site: model.fingerprint for model in models}


def _other_models(summary: TargetSummary) -> RecordError:
    return RecordError(f"The summary of {summary.site!r} was made from other source models. Make it again.")
