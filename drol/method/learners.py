"""Cross-fitting, with the default learner or any scikit-learn regressor."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from drol.maths import Array
from drol.maths.folds import FoldPlan, plan_folds
from drol.method.boosting import Boosted, fit_boosted, with_detail
from drol.method.design import Design
from drol.method.settings import Settings
from drol.rows.schema import Schema
from drol.rows.table import Table


@dataclass(frozen=True, eq=False)
class Estimators:
    """K fitted copies of the user's regressor."""

    fitted: tuple[Any, ...]
    columns: tuple[str, ...]

    def tame(self, outcome: Array) -> Array:
        return outcome

    def predict(self, design: Design, rows: Table, folds: slice, threads: int) -> Array:
        inputs = _inputs_for(self.fitted[0], design, rows, self.columns)
        return np.mean([np.ravel(model.predict(inputs)) for model in self.fitted[folds]], axis=0, dtype=float)


@dataclass(frozen=True, eq=False)
class FoldModels:
    """A regression of the outcome, less the anchor model's offset, fitted once per fold."""

    design: Design
    plan: FoldPlan
    learner: Boosted | Estimators
    is_probability: bool

    def predict(self, rows: Table, threads: int = 1) -> Array:
        """The mean of the fold models, which needs no further fit."""
        return self._predict(rows, slice(None), threads)

    def predict_held_out(self, rows: Table, threads: int = 1) -> Array:
        """Each row from the one model that never saw its time block or group, at this site or any other."""
        folds = self.plan.folds(rows.time, rows.group)
        predictions = np.empty(len(rows))
        for fold in range(self.plan.count):
            predictions[folds == fold] = self._predict(rows.take(folds == fold), slice(fold, fold + 1), threads)
        return predictions

    def predict_detail(self, rows: Table, threads: int = 1) -> Array:
        """What `boosting.with_detail` adds; zeros for a model that has none."""
        if isinstance(self.learner, Boosted) and self.learner.detail and len(rows):
            return self.learner.predict_detail(self.design, rows, threads)
        return np.zeros(len(rows))

    def response(self, rows: Table) -> Array:
        """What the models are meant to predict."""
        return self.learner.tame(rows.outcome - rows.offset)

    def _predict(self, rows: Table, folds: slice, threads: int) -> Array:
        if not len(rows):
            return np.empty(0)
        values = self.learner.predict(self.design, rows, folds, threads)
        return np.clip(values, -rows.offset, 1 - rows.offset) if self.is_probability else values


def cross_fit(
    rows: Table, schema: Schema, settings: Settings, threads: int = 1, weight: Array | None = None
) -> FoldModels:
    design = Design.fit(rows, settings.min_leaf_rows)
    plan = plan_folds(settings.n_folds, rows.time, rows.group, grouped=rows.grouped, hours=settings.block_hours)
    folds, response = plan.folds(rows.time, rows.group), rows.outcome - rows.offset
    learner: Boosted | Estimators
    if settings.learner is None:
        learner = fit_boosted(
            design,
            rows,
            response,
            weight,
            folds,
            shares_time=settings.same_days and plan.block_seconds > 0,
            min_leaf_rows=settings.min_leaf_rows,
            seed=settings.random_state,
            threads=threads,
        )
        if settings.fits_labels and settings.same_days:
            learner = with_detail(learner, design, rows, settings.min_leaf_rows, settings.random_state, threads)
    else:
        inputs = _inputs_for(settings.learner, design, rows, schema.features)
        fitted = []
        for fold in range(plan.count):
            training = np.flatnonzero(folds != fold)
            if weight is not None:  # resampling weights any regressor, whether or not it takes sample weights
                chances = weight[training] / weight[training].sum()
                training = np.random.default_rng(settings.random_state).choice(training, len(training), p=chances)
            model = seeded_clone(settings.learner, settings.random_state)
            fitted.append(model.fit(inputs.take(training, axis=0), response[training]))
        learner = Estimators(tuple(fitted), schema.features)
    return FoldModels(design, plan, learner, bool(np.isin(rows.outcome, (0, 1)).all()))


def seeded_clone(estimator: Any, seed: int) -> Any:
    """An unfitted copy in which every `random_state` left open is set, so that fits repeat."""
    copy = clone(estimator)
    unset = [name for name, value in copy.get_params().items() if name.endswith("random_state") and value is None]
    return copy.set_params(**dict.fromkeys(unset, seed))


def _inputs_for(learner: Any, design: Design, rows: Table, columns: tuple[str, ...]) -> Any:
    """A Pipeline prepares its own features. A bare regressor gets filled numbers and category indicators."""
    if isinstance(learner, Pipeline):
        return rows.frame()[list(columns)]
    numbers = [position for position, name in enumerate(design.features) if name not in design.levels]
    filled = np.where(np.isnan(rows.values) | np.isnan(design.low), design.mean, rows.values)[:, numbers]
    indicators = [rows.codes(name, levels)[:, None] == np.arange(len(levels)) for name, levels in design.levels.items()]
    return np.hstack([filled, *indicators])
