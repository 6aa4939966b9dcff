"""What a few target labels can say: the mixture, how much detail to use, and the level."""

from dataclasses import dataclass

import numpy as np

from drol.maths import Array
from drol.maths.gamma import second_moments
from drol.maths.priors import Region
from drol.maths.weights import minimise_quadratic

_MOST_DETAIL = 1.5


@dataclass(frozen=True, eq=False)
class LabelSummary:
    """Moments over the labelled rows of the L predictions f, the L details e, and the outcome y, in that order."""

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

    def detail(self, weights: Array) -> float:
        """The slope of y − qᵀf on qᵀe, shrunk to 0 unless it stands out from its noise."""
        residual, detail = self._residual(weights, 0), np.concatenate([0 * weights, weights, [0]])
        shared, spread = residual @ self.covariance @ detail, detail @ self.covariance @ detail
        if shared <= 0 or spread <= 0:
            return 0.0
        slope, variance = shared / spread, residual @ self.covariance @ residual / (spread * self.rows)
        return float(np.clip(slope - 2 * variance / slope, 0, _MOST_DETAIL))

    def intercept(self, weights: Array, detail: float) -> float:
        return float(self._residual(weights, detail) @ self.means)

    def _residual(self, weights: Array, detail: float) -> Array:
        return np.concatenate([-weights, -detail * weights, [1]])
