"""w(x) = target density / source density, at a source's rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from drol.maths import Array

_RIDGE = 10.0  # in rows, so its pull fades as data grow
_NEWTON_STEPS = 50
_REACH = 0.25  # standard deviations by which a tilted mean may miss the target's

_Objective = Callable[[Array], tuple[float, Array, Array]]


@dataclass(frozen=True)
class Ratio:
    values: Array  # (n,) capped, mean 1
    effective_share: float  # effective sample size over n, before the cap
    capped_share: float  # share of the weight that the cap removed


def normalise(log_ratio: Array) -> Ratio:
    """Scale to mean 1 and cap at √n, a cap that vanishes as data grow."""
    raw = np.exp(log_ratio - log_ratio.max())
    raw /= raw.mean()
    capped = np.minimum(raw, np.sqrt(len(raw)))
    return Ratio(capped / capped.mean(), float(1 / np.mean(raw**2)), float(1 - capped.mean()))


def logistic_slopes(source: Array, target: Array) -> Array:
    """θ with log w = θᵀx + constant, from a ridge logistic fit to (n, d) and (N, d) standardised rows."""
    rows = np.ones((len(source) + len(target), source.shape[1] + 1))
    rows[: len(source), 1:], rows[len(source) :, 1:] = source, target
    target_total = rows[len(source) :].sum(axis=0)
    base_odds = np.log(len(target) / len(source))

    def objective(theta: Array) -> tuple[float, Array, Array]:
        odds = rows @ theta + base_odds
        chance = expit(odds)
        loss = np.sum(np.maximum(odds, 0) - np.log(np.maximum(chance, 1 - chance))) - target_total @ theta
        scaled = rows * np.sqrt(chance * (1 - chance))[:, None]
        return loss, chance @ rows - target_total, scaled.T @ scaled

    return _ridge_newton(objective, rows.shape[1])[1:]


def tilted_log_ratio(source: Array, target_mean: Array) -> Array | None:
    """θᵀx such that weights ∝ exp(θᵀx) give the source the target's mean; None if that is out of reach."""
    count = len(source)
    gap = source - target_mean

    def objective(theta: Array) -> tuple[float, Array, Array]:
        score = gap @ theta
        weight = np.exp(score - score.max())
        total = weight.sum()
        mean = weight @ gap / total
        scaled = (gap - mean) * np.sqrt(weight / total)[:, None]
        return count * (np.log(total) + score.max()), count * mean, count * (scaled.T @ scaled)

    theta = _ridge_newton(objective, source.shape[1], ridge=_RIDGE / 10)
    missed_by = np.abs(objective(theta)[1]).max(initial=0) / count
    return source @ theta if missed_by <= _REACH else None


def _ridge_newton(objective: _Objective, size: int, ridge: float = _RIDGE) -> Array:
    """Minimise a convex objective (value, gradient, Hessian) plus ridge·‖θ‖²/2 by damped Newton steps."""
    theta = np.zeros(size)
    value, gradient, hessian = objective(theta)
    for _ in range(_NEWTON_STEPS):
        slope = gradient + ridge * theta
        step = np.linalg.solve(hessian + ridge * np.eye(size), slope)
        if slope @ step < 1e-6:  # convergence is quadratic, so this last step lands on the optimum
            return theta - step
        before = value + ridge * theta @ theta / 2
        for _ in range(_NEWTON_STEPS):
            trial = theta - step
            value, gradient, hessian = objective(trial)
            if value + ridge * trial @ trial / 2 <= before:
                break
            step = step / 2
        theta = trial
    return theta
