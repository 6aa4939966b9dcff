"""Scores against labels, and their tables."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from drol.maths import Array
from drol.maths.reward import reward_terms
from drol.method.records import COVERAGE, Mixture
from drol.method.robust import RobustModel
from drol.rows.table import Table

METHODS = {
    "drol": "DRoL",
    "pooled": "Pooled",
    "constant": "Constant",
    "equal_weights": "Equal weights",
    "importance_weighted": "Importance weighted",
    "group_dro": "Group DRO",
    "served": "Served",
    "pooled_before": "Pooled, on earlier periods",
    "drol_readings": "DRoL, with readings",
    "served_readings": "Served, with readings",
    "same_time_mean": "Mean of the readings",
}
_WHERE_KNOWN = ("coverage", "width", "auc", "brier", "calibration")


@dataclass(frozen=True)
class Score:
    reward: float  # on the model's scale
    rmse: float  # in the outcome's own units, like the last two
    rows: int
    mae: float | None = None
    bias: float | None = None  # the mean prediction less the mean outcome
    coverage: float | None = None  # the share of labels within the usual intervals, for drol's own models
    width: float | None = None  # their mean
    auc: float | None = None  # these three are for an outcome of zeros and ones
    brier: float | None = None
    calibration: float | None = None  # the mean gap between risk and rate, in tenths of the rows by risk


@dataclass(frozen=True)
class Evaluation:
    period: str
    mixtures: tuple[str, ...]  # what was scored, so that a later fit is not credited with it
    left_out_sources: bool  # whether sources stood in for targets, for want of target labels
    scores: dict[str, dict[str, Score]]  # by target, then method
    by_radius: dict[str, dict[str, float]]  # reward by target, then radius round equal weights
    rmse_by_radius: dict[str, dict[str, float]] = field(default_factory=dict)
    uses_labels: bool = False  # whether every method was given some of each site's labels
    inputs: str = ""  # a fingerprint of the models and rows behind it


def row_rewards(mixture: Mixture, labels: Table, prediction: Array, weight: Array | None = None) -> Array:
    """Each row's reward, measured from the mixture's anchor."""
    base = labels.offset + mixture.anchor
    return reward_terms(labels.outcome - base, prediction - base, centred=mixture.centred, weight=weight)


def score(mixture: Mixture, labels: Table, prediction: Array, in_own_units: Array | None = None) -> Score:
    """`prediction` is on the model's scale."""
    in_own_units = mixture.to_own_units(prediction) if in_own_units is None else in_own_units
    observed, reward = mixture.schema.to_own_units(labels.outcome), row_rewards(mixture, labels, prediction)
    errors = in_own_units - observed
    rmse, mae = float(np.sqrt(np.mean(errors**2))), float(np.abs(errors).mean())
    found = Score(float(reward.mean()), rmse, len(labels), mae, float(errors.mean()))
    if not (mixture.is_probability and np.isin(observed, (0, 1)).all()):
        return found
    auc = float(roc_auc_score(observed, in_own_units)) if np.ptp(observed) else None
    risks, rates, sizes = by_risk(in_own_units, observed)
    return replace(found, auc=auc, brier=rmse**2, calibration=float(np.average(np.abs(risks - rates), weights=sizes)))


def score_model(model: RobustModel, labels: Table) -> Score:
    """Of one of drol's own models, and its intervals."""
    mixture, predicted = model.mixture, model.predict_fully(labels, coverage=COVERAGE)
    found, observed = (
        score(mixture, labels, predicted.scaled, predicted.values),
        mixture.schema.to_own_units(labels.outcome),
    )
    if mixture.miss_quantiles is None or mixture.is_probability:
        return found
    low, high = predicted.bounds.T
    return replace(
        found, coverage=float(np.mean((low <= observed) & (observed <= high))), width=float(np.mean(high - low))
    )


def by_risk(risk: Array, observed: Array) -> Array:
    """(3, groups): the mean risk, the rate and the size of each tenth of the rows. Equal risks stay together."""
    tenth = np.searchsorted(np.quantile(risk, np.arange(1, 10) / 10), risk)
    groups = pd.DataFrame({"risk": risk, "rate": observed}).groupby(tenth)
    return groups.mean().assign(size=groups.size()).to_numpy().T


def score_rows(evaluations: Sequence[Evaluation]) -> Iterator[dict[str, object]]:
    for evaluation in evaluations:
        for target, scores in evaluation.scores.items():
            for method in (method for method in METHODS if method in scores):
                yield {"period": evaluation.period, "target": target, "method": method, **vars(scores[method])}


def score_frame(evaluations: Sequence[Evaluation]) -> pd.DataFrame:
    return pd.DataFrame(score_rows(comparable(evaluations))).astype(
        dict.fromkeys(("mae", "bias", *_WHERE_KNOWN), float)
    )


def summary_table(evaluations: Sequence[Evaluation]) -> pd.DataFrame:
    """By method, averaged over periods: errors at the mean and the worst site, then the rewards there."""
    by_period = score_frame(evaluations).groupby(["method", "period"], sort=False)
    table = by_period.agg(
        rmse=("rmse", "mean"),
        worst_rmse=("rmse", "max"),
        mae=("mae", "mean"),
        bias=("bias", "mean"),
        worst_site=("reward", "min"),
        mean_site=("reward", "mean"),
        **{name: (name, "mean") for name in _WHERE_KNOWN},
    ).groupby("method", sort=False)
    return table.mean().assign(periods=table.size())


def site_table(evaluations: Sequence[Evaluation]) -> pd.DataFrame:
    """By site, the RMSE of the methods that the verdict rests on, averaged over periods."""
    rows = score_frame(evaluations)
    table, periods = rows.pivot_table("rmse", "target", "method"), rows.groupby("method").period.nunique()
    table = table[[name for name in ("drol", "pooled", "constant", "served", "pooled_before") if name in table]]
    fewer = periods[periods < periods.max()]
    return table.rename(columns={name: f"{name} ({count} of {periods.max()})" for name, count in fewer.items()})


def comparable(evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    """Real target labels outrank left-out sources, and the two are never averaged together."""
    return [evaluation for evaluation in evaluations if not evaluation.left_out_sources] or list(evaluations)
