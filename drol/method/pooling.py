"""Fits the shared model, and lets the sources that it leaves out decide how far it is trusted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from drol.fingerprint import METHOD_VERSION, fingerprint
from drol.maths import Array
from drol.maths.folds import DAY, WEEK, FoldPlan, within_sites
from drol.method.boosting import Boosted, fit_detail, tree_parameters
from drol.method.design import Design
from drol.method.learners import FoldModels, Training
from drol.method.records import SourceModel
from drol.method.screening import broken_sources
from drol.method.settings import Settings
from drol.method.shared import Relative, SharedModel
from drol.parallel import thread_pool
from drol.rows.schema import Schema
from drol.rows.table import Table, stack

_FOLDS = 3
_MOST_ROWS = 250_000
_FULL_SHARE = 0.85
_RAMP = (0.1, 0.3)  # the share rises as R² at left-out sources goes through these parts of the sources' own R²
_LEAST_R2 = 0.02
_LEAST_SCALE = 0.6
_CAUTION = 1.0  # standard errors taken off the left-out sources' mean slope
_SITES_DIFFER = 0.15  # standard deviations of a feature
_OFFSET_REACH = 2.0  # times the largest offset of a source
_MOST_REMEMBERED = 60_000
_TRIAL_ROUNDS = 6
_DETAIL_HOLDS = 0.4  # the slope on the detail trees that left-out sources must show
# Half of them gives most of their gain on the sources' days, at a quarter of their noise on others.
_DETAIL_USED = 0.5


def shared_fingerprint(models: Sequence[SourceModel]) -> str:
    """The source models' fingerprints cover all the rows and settings that it depends on."""
    return fingerprint("shared", METHOD_VERSION, sorted(model.fingerprint for model in models))


def poolable(models: Sequence[SourceModel], settings: Settings) -> list[SourceModel]:
    """The sources that a shared model would learn from: none, or at least two."""
    broken = broken_sources(models)
    sound = [model for model in models if model.site not in broken and model.outcome_variance]
    return sound if len(sound) > 1 and settings.pooling == "auto" else []


def fit_shared(
    models: Sequence[SourceModel],
    samples: Mapping[str, Table],
    schema: Schema,
    settings: Settings,
    threads: int = 1,
    *,
    spare_core: bool = False,
) -> SharedModel | None:
    """None where there is nothing to pool. `samples` holds each source's rows. `threads` are LightGBM's."""
    # In order of level, so that names cannot matter and each fold gets low and high sites.
    sound = sorted(poolable(models, settings), key=lambda model: model.outcome_mean)
    if not sound:
        return None
    tables = [samples[model.site].sample(_MOST_ROWS // len(sound)) for model in sound]
    tables = [replace(t, outcome=t.offset + m.folds.response(t)) for m, t in zip(sound, tables, strict=True)]
    rows, site = stack(tables), np.repeat(np.arange(len(tables)), list(map(len, tables)))
    relative, offsets = _find_relative(rows, site, settings)
    wide = relative.widen(rows, offsets[site])
    design = Design.fit(wide, settings.min_leaf_rows)
    # Within a site a relative feature only repeats its original, so it is for the trees alone.
    design = replace(design, scale=design.scale * (np.arange(len(design.scale)) < len(rows.features)), thin=np.empty(0))
    plan = FoldPlan(min(_FOLDS, len(sound)), max(model.folds.plan.block_seconds for model in sound))
    folds = Training(wide, schema, settings, threads, site=site).fit(design, plan)

    predicted = np.empty(len(wide))
    for fold in range(plan.count):
        predicted[site % plan.count == fold] = folds.predict_fold(wide.take(site % plan.count == fold), fold, threads)
    predicted, outcome = (within_sites(each, site, rows.weight) for each in (predicted, folds.response(wide)))

    def site_means(values: Array) -> Array:
        return np.bincount(site, values * rows.weights) / np.bincount(site, rows.weights)

    left_out_r2 = 1 - site_means((outcome - predicted) ** 2).sum() / site_means(outcome**2).sum()
    own_r2 = 1 - sum(model.residual_variance for model in sound) / sum(model.outcome_variance for model in sound)
    share = float(np.interp(left_out_r2 / max(own_r2, _LEAST_R2), _RAMP, (0, _FULL_SHARE)))
    slopes = site_means(outcome * predicted) / np.maximum(site_means(predicted**2), np.finfo(float).tiny)
    scale = np.clip(slopes.mean() - _CAUTION * slopes.std(ddof=1) / np.sqrt(len(slopes)), _LEAST_SCALE, 1)
    detail, days = 0.0, np.empty(0, np.int64)
    if share and settings.same_days and plan.block_seconds and rows.time is not None and len(rows) <= _MOST_REMEMBERED:
        folds, detail = _with_detail(folds, wide, outcome - predicted, site, settings, spare_core or threads > 1)
        days = np.unique(rows.time // DAY) if detail else days
    name, sites = shared_fingerprint(models), tuple(model.site for model in sound)
    positions = pd.DataFrame(design.standardised(wide)).groupby(site).mean().to_numpy(float)
    return SharedModel(name, folds, relative, sites, float(left_out_r2), share, float(scale), detail, days, positions)


def _find_relative(rows: Table, site: Array, settings: Settings) -> tuple[Relative, Array]:
    """The features to take relative to their site, and the sources' (L, r) offsets. A user's learner gets none."""
    values = pd.DataFrame(rows.values)
    offsets = (values.groupby(site).mean() - values.mean()).fillna(0).to_numpy()
    spread = (values - offsets[site]).std().to_numpy()
    differs = (offsets.std(axis=0) > _SITES_DIFFER * spread) & (spread > 1e-9 * np.abs(offsets).max(axis=0))
    positions = np.flatnonzero(differs & ~np.isin(rows.features, list(rows.levels)) & (settings.learner is None))
    offsets = offsets[:, positions]
    weekly = (values[positions] - offsets[site]).groupby(0 * site if rows.time is None else rows.time // WEEK)
    counts = weekly.count()
    enough = counts.to_numpy() >= settings.min_leaf_rows
    sums, reach = weekly.sum().to_numpy(float) * enough, _OFFSET_REACH * np.abs(offsets).max(axis=0)
    return Relative(positions, reach, counts.index.to_numpy(np.int64), sums, counts.to_numpy(float) * enough), offsets


def _with_detail(
    folds: FoldModels, rows: Table, residual: Array, site: Array, settings: Settings, spare_core: bool
) -> tuple[FoldModels, float]:
    """Sites that share their weather share their surprises. A short trial at left-out sources shows if these do."""
    learner = folds.learner
    if not isinstance(learner, Boosted):
        return folds, 0.0

    def fitted(chosen: Array | slice, **options: int) -> FoldModels:
        with tree_parameters(len(rows), settings.min_leaf_rows, settings.random_state, 1) as parameters:
            parameters |= {"min_data_in_leaf": settings.min_leaf_rows, "feature_fraction_bynode": 0.3}
            trees = fit_detail(learner, folds.design, rows.take(chosen), residual[chosen], parameters, **options)
        return replace(folds, learner=replace(learner, detail=trees))

    def holds() -> bool:
        trial = np.empty(len(rows))
        for fold in range(folds.plan.count):
            left_out = site % folds.plan.count == fold
            trial[left_out] = fitted(~left_out, rounds=_TRIAL_ROUNDS).predict_detail(rows.take(left_out))
        trial = within_sites(trial, site)
        return bool(trial @ residual / (trial @ trial or 1) >= _DETAIL_HOLDS)

    with thread_pool(1) as pool:  # a spare core grows the trees during their trial, which takes about as long
        whole = pool.submit(fitted, slice(None)).result if spare_core else partial(fitted, slice(None))
        return (whole(), _DETAIL_USED / _FULL_SHARE) if holds() else (folds, 0.0)
