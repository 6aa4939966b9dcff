"""The set H of mixtures that the target may be: a ball within the simplex."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from drol.maths import Array

WHOLE_SIMPLEX = float(np.sqrt(2))  # no two mixtures lie farther apart


@dataclass(frozen=True)
class Region:
    center: Array
    radius: float = WHOLE_SIMPLEX

    @classmethod
    def uniform(cls, size: int, radius: float = WHOLE_SIMPLEX) -> "Region":
        return cls(np.full(size, 1 / size), radius)

    @property
    def is_simplex(self) -> bool:
        farthest_corner = 1 - 2 * self.center.min() + self.center @ self.center
        return bool(self.radius**2 >= farthest_corner - 1e-12)

    def pull_inside(self, point: Array) -> Array:
        """A point of H near `point`; it removes an optimiser's rounding."""
        point = project_to_simplex(point)
        distance = np.linalg.norm(point - self.center)
        return point if distance <= self.radius else self.center + (point - self.center) * self.radius / distance

    def lowest(self, cost: Array) -> float:
        """min over p in H of costᵀp."""
        spread = np.ptp(cost)
        if self.is_simplex or spread == 0:
            return float(cost.min())
        direction = (cost - cost.min()) / spread

        def point(log_step: float) -> Array:
            return project_to_simplex(self.center - np.exp(log_step) * direction)

        def excess(log_step: float) -> float:
            return float(np.linalg.norm(point(log_step) - self.center)) - self.radius

        near, far = -30.0, 30.0
        if excess(near) >= 0:
            return float(cost @ self.center)
        return float(cost @ point(far if excess(far) <= 0 else brentq(excess, near, far)))


def project_to_simplex(point: Array) -> Array:
    """The nearest point with non-negative entries that sum to 1."""
    descending = np.sort(point)[::-1]
    thresholds = (np.cumsum(descending) - 1) / np.arange(1, len(point) + 1)
    return np.maximum(point - thresholds.max(), 0)
