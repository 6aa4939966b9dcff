"""Scores against labels, and says what the scores favour."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from drol.checks.baselines import Baselines
from drol.maths import Array
from drol.maths.priors import WHOLE_SIMPLEX
from drol.maths.problem import RADII
from drol.maths.reward import reward_terms
from drol.method import stages
from drol.method.records import Mixture, RobustModel, SourceModel
from drol.method.settings import Ball, Settings
from drol.method.weighing import gather_evidence, hold_out_all
from drol.rows.schema import Schema
from drol.rows.table import Table

_WORDS = {
    "drol": "DRoL",
    "pooled": "one pooled model",
    "equal_weights": "equal weights",
    "importance_weighted": "importance weighting",
    "group_dro": "Group DRO",
}
_SIMPLEX = "simplex"


@dataclass(frozen=True)
class Score:
    reward: float  # on the model's scale
    rmse: float  # in the outcome's own units
    rows: int


@dataclass(frozen=True)
class Evaluation:
    period: str
    mixtures: tuple[str, ...]  # what was scored, so that a later fit is not credited with it
    left_out_sources: bool  # whether sources stood in for targets, for want of target labels
    scores: dict[str, dict[str, Score]]  # by target, then method
    by_radius: dict[str, dict[str, float]]  # reward by target, then radius round equal weights


def row_rewards(mixture: Mixture, labels: Table, prediction: Array, weight: Array | None = None) -> Array:
    """Each row's reward, measured from the mixture's anchor."""
    base = labels.offset + mixture.anchor
    return reward_terms(labels.outcome - base, prediction - base, centred=mixture.centred, weight=weight)


def score(mixture: Mixture, labels: Table, prediction: Array) -> Score:
    errors = mixture.schema.to_own_units(prediction) - mixture.schema.to_own_units(labels.outcome)
    return Score(
        float(row_rewards(mixture, labels, prediction).mean()), float(np.sqrt(np.mean(errors**2))), len(labels)
    )


class Comparison:
    """DRoL at every radius, and the baselines, from one set of sources."""

    def __init__(
        self, sources: Sequence[Table], models: Sequence[SourceModel], schema: Schema, settings: Settings
    ) -> None:
        self._models, self._schema, self._settings = models, schema, settings
        self._baselines = Baselines(sources, models, schema, settings)
        self._held_out = hold_out_all(models, sources)

    def run(
        self, covariates: Table, labels: Table, model: RobustModel | None
    ) -> tuple[dict[str, Score], dict[str, float]]:
        """Scores by method, and rewards by radius. DRoL is `model`, or is fitted here without any label."""
        models, settings = self._models, self._settings
        evidence = gather_evidence(self._held_out, covariates, settings)
        model = model or evidence.combine(self._schema, settings)
        own = model.mixture.schema.adopt(labels, self._schema)  # an earlier fit may use fewer features
        scores = {"drol": score(model.mixture, own, model.predict_table(own))}
        for method, predict in self._baselines.for_target(covariates).items():
            scores[method] = score(model.mixture, labels, predict(labels))
        columns, by_radius = stages.predict_all(stages.in_order(models), labels), {}
        for radius in RADII:
            within_radius = replace(settings, loss="reward", prior=Ball("uniform", radius))
            mixture = evidence.combine(self._schema, within_radius).mixture
            prediction = labels.offset + mixture.intercept + columns @ mixture.weights
            by_radius[_SIMPLEX if radius == WHOLE_SIMPLEX else f"{radius:g}"] = score(
                mixture, labels, prediction
            ).reward
        return scores, by_radius


def score_rows(evaluations: Sequence[Evaluation]) -> Iterator[dict[str, object]]:
    for evaluation in evaluations:
        for target, scores in evaluation.scores.items():
            for method, result in scores.items():
                yield {"period": evaluation.period, "target": target, "method": method, **vars(result)}


def summary_table(evaluations: Sequence[Evaluation]) -> pd.DataFrame:
    """By method: the worst and the mean site's reward and the mean RMSE, each averaged over periods."""
    by_period = pd.DataFrame(score_rows(comparable(evaluations))).groupby(["method", "period"], sort=False)
    table = by_period.agg(worst_site=("reward", "min"), mean_site=("reward", "mean"), rmse=("rmse", "mean"))
    return table.groupby("method", sort=False).mean()


def comparable(evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    """Real target labels outrank left-out sources, and the two are never averaged together."""
    return [evaluation for evaluation in evaluations if not evaluation.left_out_sources] or list(evaluations)


def verdict(evaluations: Sequence[Evaluation]) -> str:
    """One sentence on the method and radius with the best worst-site reward."""
    evaluations = comparable(evaluations)
    worst = pd.DataFrame(score_rows(evaluations)).pivot_table("reward", "period", "method", "min")
    best_baseline = worst.drop(columns="drol").mean().idxmax()
    first, second = worst[["drol", best_baseline]].mean().sort_values(ascending=False, kind="stable").index
    lead = worst[first] - worst[second]
    if len(lead) < 3:
        strength = "on too few periods to judge the noise"
    else:
        strength = "a clear lead" if lead.mean() > 2 * lead.sem() else "within noise"
    radius = (
        pd.DataFrame([pd.DataFrame(evaluation.by_radius).min(axis=1) for evaluation in evaluations]).mean().idxmax()
    )
    prior = {_SIMPLEX: "the whole simplex (no prior)", "0": "radius 0 (equal weights)"}.get(radius, f"radius {radius}")
    basis = "Leaving out one source at a time" if evaluations[0].left_out_sources else "On the targets' labels"
    return (
        f"{basis}, the evidence favours {_WORDS[first]}: its worst-site reward is {worst[first].mean():.3g} against "
        f"{worst[second].mean():.3g} for {_WORDS[second]}, {strength}; among DRoL's priors it favours {prior}."
    )
