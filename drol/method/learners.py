"""Cross-fitting, with the default learner or any scikit-learn regressor."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyRegressor
from sklearn.pipeline import Pipeline

from drol import limits
from drol.maths import Array
from drol.maths.folds import WEEK, FoldPlan, Splits, plan_folds, within_sites
from drol.method.boosting import Boosted, fit_boosted, fit_detail, tree_parameters
from drol.method.calendar import SEASON, learnable_parts, usual_hours, with_calendar
from drol.method.design import Design
from drol.method.settings import Settings
from drol.method.strays import tame
from drol.rows.schema import Schema, Spellings, as_spelled
from drol.rows.table import Table, sample_positions

_CALENDAR_MUST_REACH = 0.99  # of the held-out error without it
_MOST_REMEMBERED = 30_000  # rows, by one source's detail trees


@dataclass(frozen=True, eq=False)
class Estimators:
    """K fitted copies of the user's learner."""

    fitted: tuple[Any, ...]
    columns: tuple[str, ...]
    spellings: Spellings = field(default_factory=dict)

    def tame(self, outcome: Array) -> Array:
        return outcome

    def predict(self, design: Design, rows: Table, folds: slice, threads: int) -> Array:
        inputs = self.inputs(design, rows)
        predictions = [
            model.predict_proba(inputs) @ model.classes_ if is_classifier(model) else np.ravel(model.predict(inputs))
            for model in self.fitted[folds]
        ]
        return np.mean(predictions, axis=0, dtype=float)

    def inputs(self, design: Design, rows: Table) -> Any:
        """A Pipeline prepares its own features. A bare learner gets filled numbers and category indicators."""
        if any(isinstance(model, Pipeline) for model in self.fitted):
            return as_spelled(rows.frame()[list(self.columns)], self.spellings)
        numbers = [position for position, name in enumerate(design.features) if name not in design.levels]
        filled = np.where(np.isnan(rows.values) | np.isnan(design.low), design.mean, rows.values)[:, numbers]
        flags = [rows.codes(name, levels)[:, None] == np.arange(len(levels)) for name, levels in design.levels.items()]
        return with_calendar(np.hstack([filled, *flags]), rows.time, design.calendar)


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

    def predict_fold(self, rows: Table, fold: int, threads: int = 1) -> Array:
        return self._predict(rows, slice(fold, fold + 1), threads)

    def predict_held_out(self, rows: Table, threads: int = 1) -> Array:
        """Each row from the one model that never saw its time block or group, at this site or any other."""
        folds = self.plan.folds(rows.time, rows.group)
        predictions = np.empty(len(rows))
        for fold in range(self.plan.count):
            predictions[folds == fold] = self.predict_fold(rows.take(folds == fold), fold, threads)
        return predictions

    def predict_detail(self, rows: Table, threads: int = 1) -> Array:
        """What `boosting.fit_detail` adds; zeros for a model that has none."""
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
    """One model per fold of time blocks or groups."""
    design = Design.fit(rows, settings.min_leaf_rows)
    return Training(rows, schema, settings, threads, weight).fit(design, fold_plan(rows, settings))


def fold_plan(rows: Table, settings: Settings) -> FoldPlan:
    return plan_folds(settings.n_folds, rows.time, rows.group, grouped=rows.grouped, hours=settings.block_hours)


def with_detail(models: FoldModels, rows: Table, settings: Settings, threads: int) -> FoldModels:
    """Add trees that remember a source's own rows. Only a target's labels can say how much of them to use."""
    if not isinstance(models.learner, Boosted) or len(rows) > _MOST_REMEMBERED:
        return models
    residual = models.response(rows) - models.predict(rows, threads)
    with tree_parameters(len(rows), settings.min_leaf_rows, settings.random_state, threads) as parameters:
        detail = fit_detail(models.learner, models.design, rows, residual, parameters)
    return replace(models, learner=replace(models.learner, detail=detail))


@dataclass(frozen=True, eq=False)
class Training:
    rows: Table
    schema: Schema
    settings: Settings
    threads: int
    weight: Array | None = None
    site: Array | None = None  # (n,) codes. With them, the folds leave out whole sites
    restraint: int = 0  # a position in `boosting.RESTRAINTS`

    @property
    def _weight(self) -> Array | None:
        return self.rows.weight if self.weight is None else self.weight * self.rows.weights

    def fit(self, design: Design, plan: FoldPlan) -> FoldModels:
        """With the calendar, if the settings offer it and held-out rows gain by it."""
        time = self.rows.time
        parts = learnable_parts(time) if self.settings.calendar else ()
        if time is not None and parts and not isinstance(self.settings.learner, Pipeline):
            trial = self._longer_blocks(plan) if SEASON in parts else plan
            plain = self._fit(design, trial)
            dated = self._fit(replace(design, calendar=parts, hours=usual_hours(time)), trial)
            if self._error(dated) < _CALENDAR_MUST_REACH * self._error(plain):
                return dated
            if trial == plan:
                return plain
        return self._fit(design, plan)

    def _longer_blocks(self, plan: FoldPlan) -> FoldPlan:
        """The time of year nearly names the day, so the days next to a held-out one would give it away."""
        if not plan.block_seconds or self.settings.block_hours:
            return plan
        longer = replace(plan, block_seconds=max(plan.block_seconds, WEEK))
        return longer if longer.fills_evenly(self.rows.time, self.rows.group) else plan

    def _splits(self, plan: FoldPlan, spread: Array | None = None) -> Splits:
        """The rows at `spread` go to the folds one by one: a rare event may lie within a single block."""
        blocks = plan.blocks(self.rows.time, self.rows.group)
        if spread is not None:
            blocks[spread] = np.arange(len(spread))
        if self.site is None:
            return Splits.of(blocks % plan.count, plan.count)
        return Splits.across(self.site, plan.count, blocks if plan.block_seconds else None)

    def _fit(self, design: Design, plan: FoldPlan) -> FoldModels:
        rows, settings = self.rows, self.settings
        learner: Boosted | Estimators
        if settings.learner is None:
            labels = tame(design, rows, settings.min_leaf_rows)
            splits, k, seed = self._splits(plan, labels.explained), settings.min_leaf_rows, settings.random_state
            with tree_parameters(len(rows), k, seed, self.threads, self.restraint) as parameters:
                learner = fit_boosted(design, rows, labels, self._weight, splits, parameters)
        else:
            learner = self._fit_estimators(design, self._splits(plan))
        return FoldModels(design, plan, learner, bool(np.isin(rows.outcome, (0, 1)).all()))

    def _fit_estimators(self, design: Design, splits: Splits) -> Estimators:
        settings, response, fitted = self.settings, self.rows.outcome - self.rows.offset, []
        unfitted = Estimators((settings.learner,), self.schema.features, self.schema.spellings)
        if self.site is not None and not is_classifier(settings.learner):
            response = within_sites(response, self.site) + response.mean()
        inputs, weight = unfitted.inputs(design, self.rows), self._weight
        for training in map(np.flatnonzero, splits.training):
            if weight is not None:  # resampling weights any learner, whether or not it takes sample weights
                chances = weight[training] / weight[training].sum()
                training = np.random.default_rng(settings.random_state).choice(training, len(training), p=chances)
            varies = np.ptp(response[training]) > 0  # a classifier refuses a single class
            model = seeded_clone(settings.learner, settings.random_state) if varies else DummyRegressor()
            fitted.append(model.fit(inputs.take(training, axis=0), response[training]))
        return replace(unfitted, fitted=tuple(fitted))

    def _error(self, models: FoldModels) -> float:
        sample = sample_positions(len(self.rows), limits.SOURCE_SAMPLE_ROWS)
        errors = []
        for fold, checking in enumerate(self._splits(models.plan).take(sample).checking):
            rows, site = self.rows.take(sample[checking]), None if self.site is None else self.site[sample[checking]]
            errors.append(within_sites(models.response(rows) - models.predict_fold(rows, fold, self.threads), site))
        return float(np.mean(np.concatenate(errors) ** 2))


def seeded_clone(estimator: Any, seed: int) -> Any:
    """An unfitted copy in which every `random_state` left open is set, so that fits repeat."""
    copy = clone(estimator)
    unset = [name for name, value in copy.get_params().items() if name.endswith("random_state") and value is None]
    return copy.set_params(**dict.fromkeys(unset, seed))
