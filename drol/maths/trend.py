"""A ridge trend, flat, linear or quadratic, that the trees then correct.

Trees alone need many rows to draw a slope and cannot extend it to a shifted target.
"""

from dataclasses import dataclass

import numpy as np

from drol.maths import Array
from drol.maths.folds import Splits, within_sites

_PENALTIES = (0.003, 0.03, 0.3)
_ROWS_PER_TERM = 5
_MAX_CURVED_FEATURES = 30
# A richer trend extrapolates further, so it must cut the held-out error to this share of the simpler one's.
_LINEAR_MUST_REACH = 0.98
_QUADRATIC_MUST_REACH = 0.75


@dataclass(frozen=True)
class Trend:
    """intercept + zᵀslope + zᵀ·curve·z for each of K folds; the curve covers the leading columns of z."""

    intercept: Array  # (K,)
    slope: Array  # (K, d)
    curve: Array  # (K, c, c); c may be 0

    def predict(self, rows: Array, folds: slice) -> Array:
        """The mean over `folds` of their trends at (n, d) standardised rows."""
        values = self.intercept[folds].mean() + rows @ self.slope[folds].mean(axis=0)
        if self.curve.size:
            curved = rows[:, : self.curve.shape[1]]
            values += np.einsum("ij,ij->i", curved @ self.curve[folds].mean(axis=0), curved)
        return values


def fit_trend(rows: Array, numeric: int, outcome: Array, weight: Array, splits: Splits) -> Trend:
    """Fit one trend per split, with the degree and penalty that the checking rows favour."""
    count, linear = len(splits.training), 1 + rows.shape[1]
    fits_curve = numeric <= _MAX_CURVED_FEATURES and len(rows) >= _ROWS_PER_TERM * (linear + numeric**2 / 2)
    curved = numeric if fits_curve else 0
    left, right = np.triu_indices(curved)
    basis = np.column_stack([np.ones(len(rows)), rows, rows[:, left] * rows[:, right], outcome])
    if splits.site is not None:
        basis = within_sites(basis, splits.site) + basis.mean(axis=0)
    basis *= np.sqrt(weight)[:, None]
    training, held_out = (
        np.array([(part := basis[mask]).T @ part for mask in masks]) for masks in (splits.training, splits.checking)
    )
    size = np.maximum(np.einsum("kii->ki", training), training[:, :1, 0])[:, :-1]

    def attempt(penalty: Array) -> tuple[float, Array]:
        terms = len(penalty)
        system = training[:, :terms, :terms] + np.eye(terms) * (penalty * size[:, :terms])[:, None, :]
        coefficients = np.zeros((count, basis.shape[1]))
        coefficients[:, :terms] = np.linalg.solve(system, training[:, :terms, -1:])[..., 0]
        coefficients[:, -1] = -1
        return float(np.einsum("ki,kij,kj->", coefficients, held_out, coefficients)), coefficients

    def best(penalties: list[Array]) -> tuple[float, Array]:
        return min(map(attempt, penalties), key=lambda fit: fit[0])

    chosen = attempt(np.zeros(1))
    straight = best([np.repeat([0, penalty], [1, linear - 1]) for penalty in _PENALTIES])
    if straight[0] < _LINEAR_MUST_REACH * chosen[0]:
        chosen = straight
    curve = np.zeros((count, 0, 0))
    if curved:
        bent = best([np.repeat([0, _PENALTIES[0], penalty], [1, linear - 1, len(left)]) for penalty in _PENALTIES])
        if bent[0] < _QUADRATIC_MUST_REACH * chosen[0]:
            chosen, curve = bent, np.zeros((count, curved, curved))
            curve[:, left, right] = chosen[1][:, linear:-1]
    return Trend(chosen[1][:, 0].copy(), chosen[1][:, 1:linear].copy(), curve)
