"""From M, D and its noise to weights: the correction rules, the losses, the radius and the weights' ranges."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from drol.maths import Array, gamma
from drol.maths.priors import WHOLE_SIMPLEX, Region
from drol.maths.reward import reward_by_source
from drol.maths.weights import least_on_simplex, maximise_worst_case, minimise_quadratic

RADII = (0.0, 0.1, 0.2, 0.4, WHOLE_SIMPLEX)
_MOST_LEFT_OUT = 12
_TIE = 0.005  # of a source's explained variance; ties go to the wider, safer radius
_DRAWS, _QUICK_DRAWS, _MANY_SOURCES = 40, 100, 20
_RANGE_QUANTILES = (0.025, 0.975)


@dataclass(frozen=True)
class Problem:
    plugin: Array  # M, (L, L)
    correction: Array  # D, (L, L)
    noise: Array  # (batches, L, L)
    residual_variance: Array  # σ², (L,)
    rule: str  # "auto", "full" or "none"
    loss: str  # "reward", "squared_error" or "regret"

    @cached_property
    def _applied(self) -> tuple[Array, float]:
        if self.rule == "auto":
            return gamma.shrink(self.plugin, self.correction, self.noise)
        return (self.correction if self.rule == "full" else np.zeros_like(self.plugin)), 0.0

    @property
    def gamma(self) -> Array:
        return gamma.corrected(self.plugin, self._applied[0])

    @property
    def cross(self) -> Array:
        """C[k,l]: the target mean of fitted model k times source l's true regression."""
        return self.plugin - self._applied[0]

    def rewards(self, weights: Array) -> Array:
        return reward_by_source(weights, self.plugin, self.cross)

    def solve(self, region: Region) -> Array:
        if self.loss == "regret":
            return minimise_quadratic(self.gamma, region, np.diag(self.gamma))
        if self.loss == "squared_error":
            return minimise_quadratic(self.gamma, region, np.diag(self.gamma) + self.residual_variance)
        if self.rule == "auto":
            return maximise_worst_case(self.plugin, self.cross, region, pull=self._applied[1])
        return minimise_quadratic(self.gamma, region)

    def choose_radius(self, center: Array) -> float:
        """The radius whose weights do best, at worst, on a source that they were not allowed to use."""
        size = len(center)
        if size < 3:
            return WHOLE_SIMPLEX
        hardest = np.argsort(self.rewards(center), kind="stable")[:_MOST_LEFT_OUT]
        worst = np.full(len(RADII), np.inf)
        for left_out in hardest:
            kept = np.arange(size) != left_out
            rest, mass = self._only(kept), center[kept].sum()
            rest_center = center[kept] / mass if mass > 1e-9 else Region.uniform(size - 1).center
            for position, radius in enumerate(RADII):
                weights = np.zeros(size)
                weights[kept] = rest.solve(Region(rest_center, radius))
                worst[position] = min(worst[position], self.rewards(weights)[left_out])
        tied = worst >= worst.max() - _TIE * np.trace(self.plugin) / size
        return RADII[np.flatnonzero(tied)[-1]]

    def weight_range(self, region: Region, weights: Array, rows: int, seed: int) -> Array:
        """(2, L): where the weights of the true Γ may lie, over redraws of all three errors in M − D − Dᵀ.

        D has its block noise, and M that of the target's `rows`. What D cannot see is each model's own squared
        error, which is missing from the diagonal, and is of the size of that model's correction.
        """
        size, rng = len(weights), np.random.default_rng(seed)
        is_plain = region.is_simplex and self.loss == "reward"
        count = _QUICK_DRAWS if is_plain and size <= _MANY_SOURCES else _DRAWS
        root = np.linalg.cholesky(gamma.repair(self.plugin))
        own_error = np.abs(np.diag(self.correction)) + np.sqrt(np.sum(np.diagonal(self.noise, 0, 1, 2) ** 2, axis=0))
        of_blocks, of_rows, of_models = np.split(
            rng.standard_normal((count, len(self.noise) + size**2 + size)), [len(self.noise), -size], axis=1
        )
        shake = np.tensordot(of_blocks, self.noise, axes=1)
        shake += root @ of_rows.reshape(count, size, size) @ root.T / np.sqrt(2 * rows)
        corrections = self.correction + shake - np.eye(size) * own_error * np.abs(of_models)[:, None] / 2
        if is_plain:
            draws = least_on_simplex(gamma.corrected(self.plugin, corrections))
        else:
            draws = np.array([replace(self, correction=each, rule="full").solve(region) for each in corrections])
        low, high = np.quantile(draws, _RANGE_QUANTILES, axis=0, method="weibull")
        return np.array([np.minimum(low, weights), np.maximum(high, weights)])

    def _only(self, kept: Array) -> "Problem":
        return replace(
            self,
            plugin=self.plugin[kept][:, kept],
            correction=self.correction[kept][:, kept],
            noise=self.noise[:, kept][:, :, kept],
            residual_variance=self.residual_variance[kept],
        )
