"""The paper's simulation, where the true source regressions are known."""

from dataclasses import dataclass

import numpy as np

from drol.maths import Array
from drol.maths.gamma import second_moments
from drol.maths.priors import Region
from drol.maths.weights import minimise_quadratic

TARGET_MEAN = np.array([1.0, -1.0, 0.5, 0.0, 0.0])


@dataclass(frozen=True)
class Draw:
    X: Array
    y: Array
    site: Array
    X_target: Array
    truth: Array  # (N, L) each source's true regression at the target's rows

    @property
    def gamma(self) -> Array:
        return second_moments(self.truth)

    @property
    def best_weights(self) -> Array:
        return minimise_quadratic(self.gamma, Region.uniform(len(self.gamma)))

    def worst_case_reward(self, prediction: Array) -> float:
        return float((2 * prediction @ self.truth - prediction @ prediction).min() / len(prediction))

    def shortfall(self, prediction: Array) -> float:
        """The best attainable worst-case reward, minus that of `prediction`."""
        return self.worst_case_reward(self.truth @ self.best_weights) - self.worst_case_reward(prediction)


def simulate(seed: int, sources: int = 3, rows: int = 2_000, target_rows: int = 20_000) -> Draw:
    """Sources N(0, I), a shifted target, f_l(x) = sin(βᵀx) + xᵀAx centred under the target, and unit noise."""
    rng = np.random.default_rng(seed)
    size = len(TARGET_MEAN)
    slopes = rng.uniform(-1, 1, (size, sources))
    curves = rng.uniform(-0.5, 0.5, (sources, size, size))

    def regressions(X: Array) -> Array:
        return np.sin(X @ slopes) + np.einsum("ni,lij,nj->nl", X, curves, X, optimize=True)

    X_target = rng.normal(TARGET_MEAN, size=(target_rows, size))
    truth = regressions(X_target)
    X, site = rng.normal(size=(sources * rows, size)), np.repeat(np.arange(sources), rows)
    y = (regressions(X) - truth.mean(axis=0))[np.arange(len(X)), site] + rng.normal(size=len(X))
    return Draw(X, y, site, X_target, truth - truth.mean(axis=0))
