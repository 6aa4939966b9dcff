"""The default learner: a ridge trend plus LightGBM, sized by its own held-out error."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import lightgbm as lgb
import numpy as np

from drol.maths import Array
from drol.maths.dependence import persistence
from drol.maths.trend import Trend, fit_trend
from drol.method.design import Design, robust_range, widen
from drol.rows.table import Table, sample_positions

_TUNING_ROWS = 30_000  # choose the trend and the number of trees on at most this many
_CHUNK_ROWS = 16_384
_USUAL_ROUNDS = 40
_MAX_ROUNDS = 400
_ROUNDS_PER_CHECK = 5
_WORTH_GOING_ON = 0.004  # fall in held-out error, per check, that buys rounds beyond the usual
# Held-out blocks are other days. When a target shares its days with the sources, finer detail pays than
# they can show, so further trees may cost this share of the variance explained before they are cut.
_SHARED_TIME_ALLOWANCE = 0.2
# That needs features that follow the time, as weather does. One patient says nothing of another on the same day.
_PERSISTENT = 0.25
_DETAIL = {"num_leaves": 63, "learning_rate": 0.3, "max_bin": 255}
_DETAIL_ROUNDS = 60
_LABEL_MARGIN = 3.0  # labels farther than this many ranges beyond the rest are pulled in
_PREDICTION_MARGIN = 0.5


@dataclass(frozen=True, eq=False)
class Boosted:
    """K fold models in plain numbers and LightGBM's text format."""

    trend: Trend
    trees: tuple[str, ...]
    outcome_mean: float
    outcome_scale: float
    outcome_range: tuple[float, float]
    detail: str | None = None  # see `with_detail`

    @cached_property
    def boosters(self) -> list[lgb.Booster]:
        return [lgb.Booster(model_str=text) for text in self.trees]

    @cached_property
    def _detail_booster(self) -> lgb.Booster:
        return lgb.Booster(model_str=self.detail)

    def predict_detail(self, design: Design, rows: Table, threads: int) -> Array:
        return self.outcome_scale * np.asarray(
            self._detail_booster.predict(design.for_trees(rows), num_threads=threads)
        )

    def tame(self, outcome: Array) -> Array:
        return _clip(outcome, self.outcome_range, _LABEL_MARGIN)

    def predict(self, design: Design, rows: Table, folds: slice, threads: int) -> Array:
        """The mean prediction of the fold models in `folds`."""
        inputs, boosters = design.for_trees(rows), self.boosters[folds]
        (values,) = _trends_at(self.trend, design, rows, [folds])
        for booster in boosters:
            values += np.asarray(booster.predict(inputs, num_threads=threads)) / len(boosters)
        return _clip(self.outcome_mean + self.outcome_scale * values, self.outcome_range, _PREDICTION_MARGIN)


def fit_boosted(
    design: Design,
    rows: Table,
    outcome: Array,
    weight: Array | None,
    folds: Array,
    *,
    shares_time: bool,
    min_leaf_rows: int,
    seed: int,
    threads: int,
) -> Boosted:
    """Fit one model per fold, each to the rows of the other folds."""
    count = int(folds.max()) + 1
    outcome_range = robust_range(outcome, min_leaf_rows)
    outcome = _clip(outcome, outcome_range, _LABEL_MARGIN)
    mean, scale = float(outcome.mean()), float(outcome.std()) or 1.0
    outcome = _rounded((outcome - mean) / scale)

    tuning = sample_positions(len(rows), _TUNING_ROWS)
    tuning_weight = np.ones(len(tuning)) if weight is None else weight[tuning]
    standardised = design.standardised(rows.take(tuning))
    trend = fit_trend(standardised, len(design.varying_numbers), outcome[tuning], tuning_weight, folds[tuning], count)

    inputs = design.for_trees(rows)
    parameters = tree_parameters(len(rows), min_leaf_rows, seed, threads)
    binned = _binned(design, inputs, outcome, weight, parameters).construct()
    growers = []
    residuals = outcome - _trends_at(trend, design, rows, [slice(fold, fold + 1) for fold in range(count)])
    for fold, residual in enumerate(residuals):
        training, held_out = np.flatnonzero(folds != fold), folds[tuning] == fold
        subset = binned.subset(training).construct()  # type: ignore[arg-type]
        subset.set_label(residual[training])
        checked = tuning[held_out]
        growers.append(
            _Grower(lgb.Booster(parameters, subset), inputs[checked], residual[checked], tuning_weight[held_out])
        )

    numbers = design.standardised(rows.take(slice(_CHUNK_ROWS)))[:, : len(design.varying_numbers)]
    shares_conditions = shares_time and persistence(numbers) > _PERSISTENT
    rounds = _grow(growers, _SHARED_TIME_ALLOWANCE if shares_conditions else 0.0, threads)
    return Boosted(trend, tuple(_as_text(grower.booster, rounds) for grower in growers), mean, scale, outcome_range)


def with_detail(model: Boosted, design: Design, rows: Table, min_leaf_rows: int, seed: int, threads: int) -> Boosted:
    """Add deep trees fitted to all that the fold models leave unexplained in their own rows.

    On new days these trees are noise. At a target that shares this source's conditions, hour for hour, they
    are not, so only the target's own labels can say how much of them to use.
    """
    if len(rows) > _TUNING_ROWS:  # too many to remember
        return model
    residual = model.tame(rows.outcome - rows.offset) - model.predict(design, rows, slice(None), threads)
    parameters = {**tree_parameters(len(rows), min_leaf_rows, seed, threads), **_DETAIL}
    booster = lgb.train(
        parameters,
        _binned(design, design.for_trees(rows), _rounded(residual / model.outcome_scale), None, parameters),
        _DETAIL_ROUNDS,
    )
    return replace(model, detail=_as_text(booster, _DETAIL_ROUNDS))


def _binned(
    design: Design, inputs: Array, outcome: Array, weight: Array | None, parameters: dict[str, Any]
) -> lgb.Dataset:
    categorical = [design.features.index(name) for name in design.levels]
    return lgb.Dataset(inputs, outcome, weight=weight, params=parameters, categorical_feature=categorical)


def _rounded(outcome: Array) -> Array:
    """Hides the last bits, which differ between units of y and could otherwise flip a split."""
    return np.round(outcome * 2**16) / 2**16


def tree_parameters(rows: int, min_leaf_rows: int, seed: int, threads: int) -> dict[str, Any]:
    large = rows > 20_000
    leaf_rows = max(min_leaf_rows, min(rows // 400, 100))
    return {
        "objective": "l2",
        "metric": "none",
        "learning_rate": 0.18,
        "num_leaves": 63 if large else 31,
        "max_bin": 255 if large else 63,
        "min_data_in_leaf": leaf_rows,
        "bin_construct_sample_cnt": 50_000,
        "min_data_in_bin": min_leaf_rows,
        "min_data_per_group": 2 * leaf_rows,
        "cat_l2": 1,
        "cat_smooth": 3,
        "feature_fraction_bynode": 0.6,
        "bagging_fraction": 0.8,
        "bagging_freq": 1,
        "boost_from_average": False,
        "feature_pre_filter": False,
        "force_col_wise": True,
        "deterministic": True,
        "seed": seed,
        "num_threads": threads,
        "verbose": -1,
    }


@dataclass
class _Grower:
    """One fold's booster, and what it still gets wrong on its held-out rows."""

    booster: lgb.Booster
    inputs: Array
    residual: Array
    weight: Array

    def advance(self, threads: int) -> float:
        """Add a few trees and return the held-out sum of squares."""
        start = self.booster.current_iteration()
        for _ in range(_ROUNDS_PER_CHECK):
            self.booster.update()
        if self.booster.current_iteration() > start and len(self.inputs):
            self.residual -= self.booster.predict(self.inputs, start, _ROUNDS_PER_CHECK, num_threads=threads)
        return float(self.weight @ self.residual**2)


def _grow(growers: list[_Grower], allowance: float, threads: int) -> int:
    """Grow all folds in step and return the number of rounds to keep."""
    total = sum(grower.weight.sum() for grower in growers)
    errors = [sum(float(grower.weight @ grower.residual**2) for grower in growers) / total]
    keep = 1
    for rounds in range(_ROUNDS_PER_CHECK, _MAX_ROUNDS + 1, _ROUNDS_PER_CHECK):
        errors.append(sum(grower.advance(threads) for grower in growers) / total)
        if errors[-1] <= min(errors) + allowance * max(0.0, 1 - min(errors)):
            keep = rounds
        stalled = errors[-1] > (1 - _WORTH_GOING_ON) * errors[-2] or errors[-1] < 1e-4
        if rounds - keep >= 2 * _ROUNDS_PER_CHECK or (rounds >= _USUAL_ROUNDS and stalled):
            break
    return keep


def _trends_at(trend: Trend, design: Design, rows: Table, folds: list[slice]) -> Array:
    """(len(folds), n), worked out in pieces so that large tables are never copied whole."""
    chunks = (design.standardised(rows.take(slice(at, at + _CHUNK_ROWS))) for at in range(0, len(rows), _CHUNK_ROWS))
    return np.hstack([[trend.predict(chunk, chosen) for chosen in folds] for chunk in chunks])


def _clip(values: Array, bounds: tuple[float, float], margin: float) -> Array:
    # A rare event has an empty range, and must not be clipped away.
    return np.clip(values, *widen(*bounds, margin)) if bounds[1] > bounds[0] else values


def _as_text(booster: lgb.Booster, rounds: int) -> str:
    """The trees alone. LightGBM's header gives each feature's extremes, which are single rows' values."""
    text = booster.model_to_string(num_iteration=rounds).partition("end of trees")[0]
    blank = " ".join(["none"] * booster.num_feature())
    return re.sub(r"(?m)^feature_infos=.*$", f"feature_infos={blank}", text, count=1) + "end of trees\n"
