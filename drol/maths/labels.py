"""What a few target labels can say: the mixture, its size, how much detail to use, and the level."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from drol.maths import Array
from drol.maths.gamma import second_moments
from drol.maths.priors import Region
from drol.maths.weights import minimise_quadratic

_MOST_DETAIL = 1.5
_PRIOR_SD = 0.2  # of each part's multiplier
_FEWEST = 5  # labels that can say more than the level


@dataclass(frozen=True, eq=False)
class LabelSummary:
    """Moments over the labelled rows of the L predictions f, the L details e, and the outcome y, in that order.

    A shared model counts as the last of the L.
    """

    rows: int
    means: Array  # (2L + 1,)
    covariance: Array  # (2L + 1, 2L + 1)

    @classmethod
    def of(cls, predictions: Array, details: Array, outcome: Array) -> "LabelSummary":
        joint = np.column_stack([predictions, details, outcome])
        return cls(len(joint), joint.mean(axis=0), second_moments(joint - joint.mean(axis=0)))

    @property
    def _size(self) -> int:
        return len(self.means) // 2

    def only(self, sources: list[int]) -> "LabelSummary":
        kept = [*sources, *(source + self._size for source in sources), -1]
        return LabelSummary(self.rows, self.means[kept], self.covariance[kept][:, kept])

    def best_mixture(self, *, free_level: bool) -> Array:
        """Least squares of y on f, over the simplex."""
        moments = self.covariance if free_level else self.covariance + np.outer(self.means, self.means)
        models = slice(self._size)
        return minimise_quadratic(moments[models, models], Region.uniform(self._size), 2 * moments[models, -1])

    def multipliers(self, parts: Array, prior: Array) -> Array:
        """How much of each of the (P, L) mixtures `parts` the labels call for, starting from `prior`."""
        models, residual = slice(self._size), self._residual(prior @ parts)
        spread, shared = parts @ self.covariance[models, models] @ parts.T, parts @ self.covariance[models] @ residual
        left = residual @ self.covariance @ residual - shared @ np.linalg.pinv(spread) @ shared
        if self.rows < _FEWEST or not np.trace(spread):
            return prior
        noise = max(left, 1e-6 * np.trace(spread)) / (self.rows - len(parts) - 1)
        root = np.linalg.cholesky(spread + np.eye(len(parts)) * noise / _PRIOR_SD**2)
        return nnls(root.T, root.T @ prior + np.linalg.solve(root, shared))[0]

    def detail(self, parts: Array, weights: Array) -> float:
        """The slope of y − partsᵀf on weightsᵀe, shrunk to 0 unless it stands out from its noise."""
        residual, detail = self._residual(parts), np.concatenate([0 * weights, weights, [0]])
        shared, spread = residual @ self.covariance @ detail, detail @ self.covariance @ detail
        if shared <= 0 or spread <= 0:
            return 0.0
        slope, variance = shared / spread, residual @ self.covariance @ residual / (spread * self.rows)
        return float(np.clip(slope - 2 * variance / slope, 0, _MOST_DETAIL))

    def unexplained(self, parts: Array) -> float:
        """The variance of y − partsᵀf, allowing for what was fitted to these labels."""
        residual = self._residual(parts)
        return float(max(0, residual @ self.covariance @ residual) * self.rows / max(1, self.rows - 3))

    def intercept(self, parts: Array, details: Array) -> float:
        return float(self._residual(parts) @ self.means - details @ self.means[self._size : -1])

    def _residual(self, parts: Array) -> Array:
        return np.concatenate([-parts, 0 * parts, [1]])
