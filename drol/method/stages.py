"""The method, as four functions cut where data would cross a site boundary.

    fit_source        at a source   f_l, one model per fold
    summarise_target  at a target   M[k,l] = mean of f_k f_l
    correct_source    at a source   D[k,l] = mean of w_l f_k (f_l − y), held out
    combine           anywhere      q = argmin over H of qᵀ(M − D − Dᵀ)q, or its noise-aware form

The last is in `combining.py`. The estimator loops over them, the flows map them, and federated parties each run
their own. Where all sources' rows are in one place, a shared model g (`pooling.py`) goes through them as one more f.
Tables must be in canonical order (`Table.canonical`, `Table.labelled`).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from drol import limits
from drol.errors import DataError, RecordError
from drol.fingerprint import METHOD_VERSION, fingerprint
from drol.maths import Array, gamma, spread
from drol.maths.concealment import coarse_mean, conceal, share
from drol.maths.density_ratio import Ratio
from drol.maths.folds import WEEK
from drol.maths.labels import LabelSummary
from drol.maths.retransform import MeanCurve
from drol.method.design import Design
from drol.method.learners import cross_fit, with_detail
from drol.method.overlap import Overlap, judge_source, out_of_reach
from drol.method.ratios import estimate_ratio
from drol.method.records import Correction, SourceModel, TargetSummary
from drol.method.restraint import fit_restrained
from drol.method.screening import broken_sources
from drol.method.settings import Settings
from drol.method.shared import SharedModel
from drol.names import key
from drol.rows.schema import Schema
from drol.rows.table import Table


def source_fingerprint(site: str, rows_fingerprint: str, settings: Settings) -> str:
    own = (settings.wants_detail, settings.calendar, settings.as_federated)
    return fingerprint("source", METHOD_VERSION, site, rows_fingerprint, settings.of_sources, own)


def unfit_as_source(rows: Table, settings: Settings, fewest: int = limits.MIN_SOURCE_ROWS) -> str | None:
    """Why these labelled rows cannot give a source model, if they cannot."""
    needed = max(fewest, 2 * settings.min_leaf_rows, 2 * settings.n_folds)
    if len(rows) < needed:
        return f"it has {len(rows)} labelled rows and needs {needed}"
    return None


def fit_source(
    site: str, rows: Table, schema: Schema, settings: Settings, threads: int = 1, fewest: int = limits.MIN_SOURCE_ROWS
) -> SourceModel:
    """Cross-fit one source's regression on its labelled rows."""
    try:
        if reason := unfit_as_source(rows, settings, fewest):
            raise DataError(f"{reason}. Add rows or leave the site out.")
        folds = (fit_restrained if settings.as_federated else cross_fit)(rows, schema, settings, threads)
    except DataError as error:
        raise DataError(f"Source {site!r}: {error}") from None
    folds = with_detail(folds, rows, settings, threads) if settings.wants_detail else folds
    sample = rows.sample(limits.TARGET_SAMPLE_ROWS)
    held_out, labels = folds.predict_held_out(sample, threads), folds.response(sample)
    curve = MeanCurve.fit(sample.offset + held_out, sample.offset + labels) if schema.transform != "none" else None
    response, low, high = folds.response(rows), rows.outcome.min(), rows.outcome.max()
    return SourceModel(
        site=site,
        fingerprint=source_fingerprint(site, rows.fingerprint, settings),
        rows_fingerprint=rows.fingerprint,
        folds=folds,
        rows=len(rows),
        outcome_mean=float(mean := rows.average(response)),
        outcome_variance=float(rows.average((response - mean) ** 2)) if np.ptp(response) else 0.0,
        residual_variance=float(sample.average((held_out - labels) ** 2)),
        two_valued=bool(low < high and ((rows.outcome == low) | (rows.outcome == high)).all()),
        clipped_labels=int(np.sum(response != rows.outcome - rows.offset)),
        mean_curve=curve or MeanCurve(),
    )


def in_use(shared: SharedModel | None, settings: Settings) -> SharedModel | None:
    """A prior that names sources has said which of them matter, so it gets nothing from the others."""
    return shared if shared and shared.share and settings.pooling == "auto" and not settings.named_sources else None


def summarise_target(
    site: str,
    rows: Table,
    models: Sequence[SourceModel],
    settings: Settings,
    labels: Table | None = None,
    predictions: Array | None = None,
    shared: SharedModel | None = None,
) -> TargetSummary:
    """M and the feature moments of a target. Its labels count only if they are passed as `labels`.

    `predictions` spares the work when the caller already has each model's `predict_target` of the sample.
    """
    if len(rows) < limits.MIN_TARGET_ROWS:
        raise DataError(f"Target {site!r} has {len(rows)} rows and needs {limits.MIN_TARGET_ROWS}.")
    models, sample, placement = in_order(models), target_sample(rows), None
    if predictions is None:
        predictions = np.column_stack([predict_target(model, sample) for model in models])
    if shared:
        placement = shared.place(sample)
        predictions = np.column_stack([predictions, shared.predict(sample, placement)])
    k = settings.min_leaf_rows
    predictions = np.column_stack([conceal(column, k) for column in predictions.T])
    means, fixed = predictions.mean(axis=0), _fixed_anchor(models, settings)
    centres = means if fixed is None else np.concatenate([np.full(len(models), fixed), means[len(models) :]])

    def moments(model: SourceModel) -> Array:
        standardised = model.folds.design.standardised(sample)
        return np.where(share(standardised != 0, k) > 0, coarse_mean(standardised, k), 0)

    label_summary = None
    if labels is not None and len(labels):
        columns = [(model.folds.predict(labels), model.folds.predict_detail(labels)) for model in models]
        if shared and placement:
            columns.append((shared.predict(labels, placement, detail=True), np.zeros(len(labels))))
        fitted, details = np.transpose(columns, (1, 2, 0))
        label_summary = LabelSummary.of(fitted, details, labels.outcome - labels.offset)
    model_ids, known = fingerprints(models), labels.fingerprint if labels else 0
    return TargetSummary(
        site=site,
        fingerprint=fingerprint(site, model_ids, sample.covariate_fingerprint, fixed, known, bool(shared)),
        models=model_ids,
        rows=len(sample),
        means=means,
        centres=centres,
        centred=fixed is None,
        plugin=gamma.second_moments(predictions - centres),
        moments=tuple(map(moments, models)),
        outside=np.array([share(model.folds.design.outside(sample), k) for model in models]),
        missing=share(np.isnan(sample.values), k),
        labels=label_summary,
        unpaired=np.array([share(model.folds.design.unpaired(sample), k) for model in models]),
        weeks=None if sample.time is None else _weeks(sample.time, k),
        typical=Design.fit(sample, k).typical,
        placement=placement,
    )


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A source's rows with every model's held-out predictions. It serves all targets and never leaves the source."""

    model: SourceModel
    models: dict[str, str]
    rows: Table
    standardised: Array
    predictions: Array  # (n, L), and a last column for a shared model
    left_out_errors: Array  # (n,) squared and in own units, of the other sources' prediction at this source's level
    left_out_misses: Array  # (n,) the labels less that prediction, on the model's scale


def hold_out(
    site: str,
    rows: Table,
    models: Sequence[SourceModel],
    schema: Schema,
    predictions: Array | None = None,
    shared: SharedModel | None = None,
) -> HeldOut:
    models, sample = in_order(models), source_sample(rows)
    own, broken = next(model for model in models if model.site == site), broken_sources(models)
    if predictions is None:
        predictions = np.column_stack([model.folds.predict_held_out(sample) for model in models])
    others = [at for at, model in enumerate(models) if model is not own and model.site not in broken]
    guess = predictions[:, others or [models.index(own)]].mean(axis=1)
    if shared:
        predictions = np.column_stack([predictions, shared.predict_left_out(site, sample)])
        guess = (1 - shared.share) * guess + shared.share * predictions[:, -1]
    labels = sample.offset + own.folds.response(sample)
    guess = sample.offset + guess + sample.average(labels - sample.offset - guess)
    errors = (schema.to_own_units(own.mean_curve(guess)) - schema.to_own_units(labels)) ** 2
    return HeldOut(
        own, fingerprints(models), sample, own.folds.design.standardised(sample), predictions, errors, labels - guess
    )


def correct_source(source: HeldOut, summary: TargetSummary, target: Table | None, settings: Settings) -> Correction:
    """One column of D, its noise, and the overlap. The moment-matched ratio needs no `target` rows."""
    if source.models != summary.models:
        raise other_models(summary)
    site, folds, rows = source.model.site, source.model.folds, source.rows
    own, predictions = list(summary.models).index(site), source.predictions[:, : len(summary.means)]
    moments = summary.moments[own]
    then = _in_weeks(rows, summary, settings)
    known = replace(
        no_correction(source.model, summary),
        means=np.array([rows.average(predictions), np.average(predictions[then], 0, rows.weights[then])]),
        left_out_error=float(rows.average(source.left_out_errors)),
        miss_quantiles=spread.error_quantiles(source.left_out_misses, settings.min_leaf_rows),
    )
    ratio = estimate_ratio(folds, rows, source.standardised, target and target_sample(target), moments, settings)
    if ratio is None:
        return replace(known, overlap=out_of_reach(folds.design, moments))
    residual, counts = predictions[:, own] - folds.response(rows), ratio.values
    if rows.weight is not None:
        counts = counts * rows.weight / np.mean(counts * rows.weight)
    if summary.centred:  # Γ is then a covariance, which an error in the source's level does not touch
        residual = residual - np.average(residual, weights=counts)
    blocks, centred = folds.plan.blocks(rows.time, rows.group), predictions - summary.centres
    column, noise = gamma.correction_column(centred, residual, counts, blocks, settings.min_leaf_rows)
    error = np.average(source.left_out_errors, weights=np.sqrt(ratio.values) * rows.weights)
    overlap = _overlap(source.model, summary, ratio)
    return replace(known, column=column, noise=noise, overlap=overlap, left_out_error=float(error))


def no_correction(model: SourceModel, summary: TargetSummary) -> Correction:
    column, noise = np.zeros(len(summary.means)), np.zeros((gamma.NOISE_BATCHES, len(summary.means)))
    return Correction(model.site, summary.fingerprint, tuple(summary.models), column, noise, _overlap(model, summary))


def narrow(
    summary: TargetSummary, corrections: Sequence[Correction], models: Sequence[SourceModel], settings: Settings
) -> tuple[TargetSummary, list[Correction]]:
    """The same records after some sources have left. Their rows and columns drop out, and nothing is recomputed."""
    models = in_order(models)
    wanted = fingerprints(models)
    same_anchor = _fixed_anchor(models, settings) in (None, summary.centres[0])
    if not (wanted.items() <= summary.models.items() and same_anchor):
        raise other_models(summary)
    return only_sources(summary, corrections, list(wanted))


def only_sources(
    summary: TargetSummary, corrections: Sequence[Correction], sites: Sequence[str], *, keep_shared: bool = False
) -> tuple[TargetSummary, list[Correction]]:
    def positions(among: Sequence[str]) -> list[int]:
        return [*map(among.index, sites), *([len(among)] if keep_shared else [])]

    kept = positions(list(summary.models))
    sources = kept[: len(sites)]
    summary = replace(
        summary,
        models={site: summary.models[site] for site in sites},
        means=summary.means[kept],
        centres=summary.centres[kept],
        plugin=summary.plugin[kept][:, kept],
        moments=tuple(summary.moments[position] for position in sources),
        outside=summary.outside[sources],
        unpaired=None if summary.unpaired is None else summary.unpaired[sources],
        labels=summary.labels and summary.labels.only(kept),
    )
    narrowed = []
    for old in corrections:
        kept = positions(old.models)
        means = None if old.means is None else old.means[:, kept]
        narrowed.append(
            replace(old, models=tuple(sites), column=old.column[kept], noise=old.noise[:, kept], means=means)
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


def fingerprints(models: Sequence[SourceModel]) -> dict[str, str]:
    return {model.site: model.fingerprint for model in models}


def other_models(summary: TargetSummary) -> RecordError:
    return RecordError(f"The summary of {summary.site!r} was made from other source models. Make it again.")


def _fixed_anchor(models: Sequence[SourceModel], settings: Settings) -> float | None:
    """The number subtracted from every model, or None when each is centred on its own target mean."""
    if settings.anchor != "mean":
        return float(settings.anchor) if isinstance(settings.anchor, Real) else 0.0
    broken = broken_sources(models)
    sound = [model for model in models if model.site not in broken]
    if all(model.two_valued for model in sound):  # the prevalence keeps predictions probabilities
        return float(np.average([model.outcome_mean for model in sound], weights=[model.rows for model in sound]))
    return None


def _overlap(model: SourceModel, summary: TargetSummary, ratio: Ratio | None = None) -> Overlap:
    own = list(summary.models).index(model.site)
    unpaired = np.zeros(1) if summary.unpaired is None else summary.unpaired[own]
    return judge_source(model.folds.design, summary.outside[own], unpaired, summary.moments[own], ratio)


def _weeks(time: Array, min_rows: int) -> tuple[int, int]:
    """The first and the last week that `min_rows` rows reach."""
    weeks, skipped = np.sort(time) // WEEK, min(min_rows, len(time) // 2) - 1
    return int(weeks[skipped]), int(weeks[-1 - skipped])


def _in_weeks(rows: Table, summary: TargetSummary, settings: Settings) -> Array | slice:
    """The rows of the target's weeks; all of them if those, or the rest, are too few to describe."""
    if rows.time is None or summary.weeks is None:
        return slice(None)
    inside = (rows.time // WEEK >= summary.weeks[0]) & (rows.time // WEEK <= summary.weeks[1])
    return (
        inside
        if min(inside.sum(), (~inside).sum()) >= max(limits.MIN_TARGET_ROWS, settings.min_leaf_rows)
        else slice(None)
    )
