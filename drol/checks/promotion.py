"""Whether a candidate may replace the champion."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from drol.checks.evaluation import row_rewards
from drol.maths import Array
from drol.maths.priors import Region
from drol.maths.reward import block_standard_error
from drol.method.ratios import estimate_ratio
from drol.method.records import RobustModel, SourceModel
from drol.method.settings import Settings
from drol.rows.table import Table

_CLEARLY = 2.0  # standard errors
_MATERIAL = 0.1  # of the incumbent's reward


@dataclass(frozen=True)
class Contest:
    candidate: float  # estimated worst-case rewards
    incumbent: float
    standard_error: float  # of their difference

    @property
    def candidate_is_clearly_worse(self) -> bool:
        return self.incumbent - self.candidate > max(_CLEARLY * self.standard_error, _MATERIAL * abs(self.incumbent))

    def __str__(self) -> str:
        rewards = f"{self.candidate:.3g} against the incumbent's {self.incumbent:.3g}"
        return f"estimated worst-case reward {rewards} (± {self.standard_error:.2g})"


def contest(
    candidate: RobustModel,
    incumbent: RobustModel,
    sources: Sequence[tuple[SourceModel, Table]],
    target: Table,
    settings: Settings,
) -> Contest:
    """Score both models on the same source rows, reweighted to the target.

    Each row is predicted by fold models that held out its time block, so having trained on it helps neither side.
    """
    mixture = candidate.mixture
    by_site = {model.site: (model.folds, rows) for model, rows in sources}
    rewards: list[Array] = []
    errors = []
    for folds, rows in (by_site[site] for site in mixture.models):
        moments = folds.design.standardised(target).mean(axis=0)
        ratio = estimate_ratio(folds, rows, folds.design.standardised(rows), target, moments, settings)
        weight = np.ones(len(rows)) if ratio is None else ratio.values
        new, old = (
            weight * row_rewards(mixture, rows, model.predict_table(rows, held_out=True), weight)
            for model in (candidate, incumbent)
        )
        rewards.append(np.array([new.mean(), old.mean()]))
        errors.append(block_standard_error(new - old, folds.plan.blocks(rows.time, rows.group)))
    region, (new, old) = Region(mixture.prior_center, mixture.radius), np.transpose(rewards)
    return Contest(region.lowest(new), region.lowest(old), errors[int(new.argmin())])
