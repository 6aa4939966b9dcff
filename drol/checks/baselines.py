"""What DRoL is compared with. The paper's baselines get DRoL's own learner, and predict on the model's scale."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor

from drol import limits
from drol.maths import Array
from drol.maths.folds import Splits
from drol.maths.readings import nearest
from drol.method.boosting import Boosted, Reweighing
from drol.method.learners import FoldModels, cross_fit
from drol.method.ratios import estimate_ratio
from drol.method.records import SourceModel
from drol.method.settings import Settings
from drol.method.stages import target_sample
from drol.parallel import lightgbm_threads
from drol.rows.schema import Schema
from drol.rows.table import Table, stack

_GROUP_DRO_ROUNDS = 6
_GROUP_DRO_STEP = 2.0

Predictor = Callable[[Table], Array]


def constant(sources: Sequence[Table], schema: Schema) -> Predictor:
    """The mean of the sources' means, in the outcome's units."""
    mean = np.mean([schema.to_own_units(own.outcome).mean() for own in sources])
    return lambda at: np.full(len(at), mean)


def same_time_mean(sources: Sequence[Table], schema: Schema, step: int) -> Predictor:
    """The plain mean of the sources' labels at each row's time, in the outcome's units; `constant` if there is none."""
    by_time = [pd.Series(schema.to_own_units(own.outcome)).groupby(own.time).mean() for own in sources]
    otherwise = constant(sources, schema)

    def predict(at: Table) -> Array:
        found = [np.append(own, np.nan)[nearest(np.asarray(at.time), own.index.to_numpy(), step)] for own in by_time]
        return pd.DataFrame(np.transpose(found)).mean(axis=1).fillna(pd.Series(otherwise(at))).to_numpy()

    return predict


def default_lightgbm(sources: Sequence[Table], schema: Schema) -> Predictor:
    """What a user would write instead: LightGBM as it comes, on all the rows. It predicts in the outcome's units."""
    rows = stack(sources)
    categorical = [rows.features.index(name) for name in rows.levels]
    with lightgbm_threads(1) as threads:
        model = LGBMRegressor(n_jobs=threads, verbose=-1)
        model.fit(rows.values, schema.to_own_units(rows.outcome), categorical_feature=categorical)
    levels, bounds = rows.levels, (0, 1) if np.isin(rows.outcome, (0, 1)).all() else (-np.inf, np.inf)

    def predict(at: Table) -> Array:
        with lightgbm_threads(1) as threads:
            return np.clip(model.booster_.predict(at.with_levels(levels).values, num_threads=threads), *bounds)

    return predict


class Baselines:
    """Fits what all targets share once."""

    def __init__(
        self, sources: Sequence[Table], models: Sequence[SourceModel], schema: Schema, settings: Settings
    ) -> None:
        self._sources, self._models, self._schema = sources, models, schema
        self._settings = replace(settings, prior=None)
        self._rows = stack(sources)
        self._pooled = cross_fit(self._rows, schema, self._settings)
        self._standardised = self._pooled.design.standardised(self._rows)
        folds, self._reweighing = self._pooled.plan.folds(self._rows.time, self._rows.group), None
        if isinstance(learner := self._pooled.learner, Boosted):
            splits, design = Splits.of(folds, self._pooled.plan.count), self._pooled.design
            self._reweighing = Reweighing(
                learner, design, self._rows, splits, settings.min_leaf_rows, settings.random_state
            )
        self._group_dro = self._fit_group_dro()

    def for_target(self, target: Table) -> dict[str, Predictor]:
        weighted = self._fit_importance_weighted(target_sample(target))
        return {
            "pooled": _mean_of([self._pooled]),
            "equal_weights": _mean_of([model.folds for model in self._models]),
            "importance_weighted": _mean_of([weighted]),
            "group_dro": _mean_of(self._group_dro),
        }

    def _fit(self, weight: Array, folds: slice = slice(None)) -> FoldModels:
        weight = weight / weight.mean()
        if self._reweighing:
            return replace(self._pooled, learner=self._reweighing.fit(weight, folds))
        return cross_fit(self._rows, self._schema, self._settings, weight=weight)

    def _fit_importance_weighted(self, target: Table) -> FoldModels:
        """The pooled rows, weighted by target density over pooled density."""
        design, settings = self._pooled.design, self._settings
        if settings.density_ratio == "none":
            settings = replace(settings, density_ratio=Settings.density_ratio)
        moments = design.standardised(target).mean(axis=0)
        ratio = estimate_ratio(self._pooled, self._rows, self._standardised, target, moments, settings)
        return self._pooled if ratio is None else self._fit(ratio.values)

    def _fit_group_dro(self) -> list[FoldModels]:
        """Multiplicative weights on each source's held-out squared error. The later fits are averaged.

        The default learner fits one fold model a round, so that the later ones make one cross-fit together.
        """
        sizes, plan = np.array([len(source) for source in self._sources]), self._pooled.plan
        samples = [source.sample(limits.TARGET_SAMPLE_ROWS) for source in self._sources]
        shares, fits = np.ones(len(sizes)), list[FoldModels]()
        predict, checked = self._pooled.predict_held_out, samples
        for fold in islice(cycle(range(plan.count)), _GROUP_DRO_ROUNDS):
            losses = np.array([np.sum((predict(s) - self._pooled.response(s)) ** 2) / max(len(s), 1) for s in checked])
            shares *= np.exp(_GROUP_DRO_STEP * (losses / (losses.max() or 1) - 1))
            fits.append(self._fit(np.repeat(shares / sizes, sizes), slice(fold, fold + 1)))
            predict = fits[-1].predict if self._reweighing else fits[-1].predict_held_out
            checked = [s.take(plan.folds(s.time, s.group) == fold) for s in samples]
        return fits[-(_GROUP_DRO_ROUNDS // 2) :]


def _mean_of(fits: Sequence[FoldModels]) -> Predictor:
    return lambda rows: rows.offset + np.mean([fit.predict(rows) for fit in fits], axis=0)
