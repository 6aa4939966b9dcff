"""The default learner: a ridge trend plus LightGBM, sized by its own held-out error."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import lightgbm as lgb
import numpy as np

from drol.maths import Array
from drol.maths.folds import Splits, within_sites
from drol.maths.trend import Trend, fit_trend
from drol.method.design import Design, robust_range, widen
from drol.method.strays import Tamed
from drol.parallel import lightgbm_threads
from drol.rows.table import Table, sample_positions

_TREE, _END = "\nTree=", "end of trees\n"
_TUNING_ROWS = 30_000  # choose the trend and the number of trees on at most this many
_CHUNK_ROWS = 16_384
_USUAL_ROUNDS = 40
_MAX_ROUNDS = 400
_ROUNDS_PER_CHECK = 5
_WORTH_GOING_ON = 0.004  # fall in held-out error, per check, that buys rounds beyond the usual
_DETAIL = {"num_leaves": 63, "learning_rate": 0.3, "max_bin": 255}
_DETAIL_ROUNDS = 60
_PREDICTION_MARGIN = 0.5
RESTRAINTS = (
    (63, 0.0),
    (12, 0.01),
    (6, 0.03),
    (4, 0.08),
    (2, 0.15),
    (2, 1.0),
)  # most leaves; least share of rows in one


@dataclass(frozen=True, eq=False)
class Boosted:
    """K fold models in plain numbers and LightGBM's text format."""

    trend: Trend
    trees: tuple[str, ...]
    outcome_mean: float
    outcome_scale: float
    outcome_range: tuple[float, float]
    detail: str | None = None  # see `fit_detail`
    fences: tuple[float, float] = (-np.inf, np.inf)  # labels beyond them were pulled in

    @cached_property
    def rounds(self) -> list[int]:
        """The number of trees in each fold model."""
        return [text.count(_TREE) for text in self.trees]

    @cached_property
    def _boosters(self) -> dict[range, lgb.Booster]:
        return {}

    def _booster(self, folds: range) -> lgb.Booster:
        """Those folds' trees in a row, for LightGBM spends more on reading a row than on a few trees.

        Threads cannot share one booster of all folds: it keeps the range of trees to predict with in itself.
        """
        if folds not in self._boosters:
            header = re.sub(r"\ntree_sizes=.*", "", self.trees[0].partition(_TREE)[0])
            trees = (text[text.index(_TREE) : text.index(_END)] for text in map(self.trees.__getitem__, folds))
            self._boosters[folds] = lgb.Booster(model_str="".join([header, *trees, _END]))
        return self._boosters[folds]

    @cached_property
    def _detail_booster(self) -> lgb.Booster:
        return lgb.Booster(model_str=self.detail)

    def predict_detail(self, design: Design, rows: Table, threads: int) -> Array:
        with lightgbm_threads(threads) as threads:
            values = self._detail_booster.predict(design.for_trees(rows), num_threads=threads)
        return self.outcome_scale * np.asarray(values)

    def tame(self, outcome: Array) -> Array:
        return np.clip(outcome, *self.fences)

    def predict(self, design: Design, rows: Table, folds: slice, threads: int) -> Array:
        """The mean prediction of the fold models in `folds`."""
        (values,), chosen = _trends_at(self.trend, design, rows, [folds]), range(len(self.trees))[folds]
        with lightgbm_threads(threads) as threads:
            values += np.asarray(self._booster(chosen).predict(design.for_trees(rows), num_threads=threads)) / len(
                chosen
            )
        values, (low, high) = self.outcome_mean + self.outcome_scale * values, self.outcome_range
        # A very rare event has an empty range, and must not be clipped away.
        return np.clip(values, *widen(low, high, _PREDICTION_MARGIN)) if high > low else values


def fit_boosted(
    design: Design, rows: Table, labels: Tamed, weight: Array | None, splits: Splits, parameters: dict[str, Any]
) -> Boosted:
    """Fit one model per split."""
    mean, scale = float(labels.values.mean()), float(within_sites(labels.values, splits.site).std()) or 1.0
    outcome = _rounded((labels.values - mean) / scale)

    tuning = sample_positions(len(rows), _TUNING_ROWS)
    tuning_weight = np.ones(len(tuning)) if weight is None else weight[tuning]
    columns, numeric = design.for_trend(rows.take(tuning)), len(design.varying_numbers)
    trend = fit_trend(columns, numeric, outcome[tuning], tuning_weight, splits.take(tuning))

    inputs, growers = design.for_trees(rows), []
    parameters = parameters if splits.site is None else {**parameters, "objective": "none"}
    binned = _binned(design, inputs, outcome, weight, parameters).construct()
    residuals = outcome - _trends_at(trend, design, rows, [slice(k, k + 1) for k in range(len(splits.training))])
    for residual, training, checking in zip(residuals, splits.training, splits.checking, strict=True):
        subset = binned.subset(np.flatnonzero(training)).construct()  # type: ignore[arg-type]
        subset.set_label(residual[training])
        checked = tuning[checking[tuning]]
        sites = (None, None) if splits.site is None else (splits.site[training], splits.site[checked])
        booster = lgb.Booster(parameters, subset)
        weights = tuning_weight[checking[tuning]], None if weight is None else weight[training]
        growers.append(_Grower(booster, inputs[checked], residual[checked], *weights, *sites))
    rounds = _grow(growers, parameters["num_threads"])
    trees = tuple(_as_text(grower.booster, rounds) for grower in growers)
    bounds = robust_range(labels.values, parameters["min_data_in_bin"], tail=0)
    return Boosted(trend, trees, mean, scale, bounds, fences=labels.fences)


class Reweighing:
    """Fits the rows of `like` again under other weights, with as many trees and on the same bins."""

    def __init__(
        self, like: Boosted, design: Design, rows: Table, splits: Splits, min_leaf_rows: int, seed: int
    ) -> None:
        self._like, self._splits, self._numeric = like, splits, len(design.varying_numbers)
        self._outcome = (like.tame(rows.outcome - rows.offset) - like.outcome_mean) / like.outcome_scale
        self._columns, self._parameters = (
            design.for_trend(rows),
            partial(tree_parameters, len(rows), min_leaf_rows, seed, 1),
        )
        with self._parameters() as parameters:
            self._binned = _binned(design, design.for_trees(rows), self._outcome, None, parameters).construct()

    def fit(self, weight: Array, folds: slice) -> Boosted:
        """The fold models in `folds`."""
        tuning, rounds = sample_positions(len(weight), _TUNING_ROWS), max(self._like.rounds)
        trend = fit_trend(
            self._columns[tuning], self._numeric, self._outcome[tuning], weight[tuning], self._splits.take(tuning)
        )
        trend, trees = Trend(trend.intercept[folds], trend.slope[folds], trend.curve[folds]), []
        for fold, training in enumerate(self._splits.training[folds]):
            subset = self._binned.subset(np.flatnonzero(training)).construct()  # type: ignore[arg-type]
            subset.set_label((self._outcome - trend.predict(self._columns, slice(fold, fold + 1)))[training])
            subset.set_weight(weight[training])
            with self._parameters() as parameters:
                trees.append(_as_text(lgb.train(parameters, subset, rounds, keep_training_booster=True), rounds))
        return replace(self._like, trend=trend, trees=tuple(trees))


def fit_detail(
    model: Boosted,
    design: Design,
    rows: Table,
    residual: Array,
    parameters: dict[str, Any],
    rounds: int = _DETAIL_ROUNDS,
) -> str:
    """Deep trees for what `model` leaves unexplained.

    On new days they are noise. At a site that shares these rows' conditions, hour for hour, they are not.
    """
    parameters = {**_DETAIL, **{name: value for name, value in parameters.items() if name not in _DETAIL}}
    binned = _binned(design, design.for_trees(rows), _rounded(residual / model.outcome_scale), rows.weight, parameters)
    return _as_text(lgb.train(parameters, binned, rounds, keep_training_booster=True), rounds)


def _binned(
    design: Design, inputs: Array, outcome: Array, weight: Array | None, parameters: dict[str, Any]
) -> lgb.Dataset:
    categorical = [design.features.index(name) for name in design.levels]
    return lgb.Dataset(inputs, outcome, weight=weight, params=parameters, categorical_feature=categorical)


def _rounded(outcome: Array) -> Array:
    """Hides the last bits, which differ between units of y and could otherwise flip a split."""
    return np.round(outcome * 2**16) / 2**16


@contextmanager
def tree_parameters(
    rows: int, min_leaf_rows: int, seed: int, threads: int, restraint: int = 0
) -> Iterator[dict[str, Any]]:
    """They hold a thread count, so they are good only inside the block."""
    large, (most_leaves, least_share) = rows > 20_000, RESTRAINTS[restraint]
    leaf_rows = max(min_leaf_rows, min(rows // 400, 100), int(least_share * rows))
    with lightgbm_threads(threads) as threads:
        yield {
            "objective": "l2",
            "metric": "none",
            "learning_rate": 0.18,
            "num_leaves": min(most_leaves, 63 if large else 31),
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
    training_weight: Array | None
    training_site: Array | None  # with these, only differences within a site are learned and checked
    site: Array | None

    def advance(self, threads: int) -> None:
        start = self.booster.current_iteration()
        for _ in range(_ROUNDS_PER_CHECK):
            self.booster.update(fobj=None if self.site is None else self._gradients)
        if self.booster.current_iteration() > start and len(self.inputs):
            self.residual -= self.booster.predict(self.inputs, start, _ROUNDS_PER_CHECK, num_threads=threads)

    @property
    def error(self) -> float:
        return float(self.weight @ within_sites(self.residual, self.site, self.weight) ** 2)

    def _gradients(self, prediction: Array, rows: lgb.Dataset) -> tuple[Array, Array]:
        weight = np.ones(len(prediction)) if self.training_weight is None else self.training_weight
        return weight * within_sites(prediction - rows.get_label(), self.training_site, self.training_weight), weight


def _grow(growers: list[_Grower], threads: int) -> int:
    """Grow all folds in step and return the number of rounds to keep."""
    total = sum(grower.weight.sum() for grower in growers)
    errors, keep = [sum(grower.error for grower in growers) / total], 1
    for rounds in range(_ROUNDS_PER_CHECK, _MAX_ROUNDS + 1, _ROUNDS_PER_CHECK):
        for grower in growers:
            grower.advance(threads)
        errors.append(sum(grower.error for grower in growers) / total)
        if errors[-1] <= min(errors):
            keep = rounds
        stalled = errors[-1] > (1 - _WORTH_GOING_ON) * errors[-2] or errors[-1] < 1e-4
        if rounds - keep >= 2 * _ROUNDS_PER_CHECK or (rounds >= _USUAL_ROUNDS and stalled):
            break
    return keep


def _trends_at(trend: Trend, design: Design, rows: Table, folds: list[slice]) -> Array:
    """(len(folds), n), worked out in pieces so that large tables are never copied whole."""
    chunks = (design.for_trend(rows.take(slice(at, at + _CHUNK_ROWS))) for at in range(0, len(rows), _CHUNK_ROWS))
    return np.hstack([[trend.predict(chunk, chosen) for chosen in folds] for chunk in chunks])


def _as_text(booster: lgb.Booster, rounds: int) -> str:
    """What prediction needs, and each leaf's count. The header's feature ranges would show single rows."""
    text = booster.model_to_string(num_iteration=rounds).partition(_END)[0]
    text = re.sub(r"\n(tree_sizes|split_gain|leaf_weight|internal_\w+)=.*", "", text)
    text = re.sub(r"\nleaf_value=(.*)", _with_short_leaves, text)
    blank = " ".join(["none"] * booster.num_feature())
    return re.sub(r"\nfeature_infos=.*", f"\nfeature_infos={blank}", text, count=1) + _END


def _with_short_leaves(line: re.Match[str]) -> str:
    """They are in standard deviations of the outcome."""
    return "\nleaf_value=" + " ".join([f"{float(value):.5f}" for value in line[1].split()])
