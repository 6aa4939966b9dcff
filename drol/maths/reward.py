"""Rewards: R(f) = mean(y² − (y − f)²)."""

import numpy as np

from drol.maths import Array


def reward_terms(outcome: Array, prediction: Array, *, centred: bool, weight: Array | None = None) -> Array:
    """Each row's reward. When centred, y and f are each measured from their own mean."""
    if centred and not np.ptp(prediction):  # exactly, not to within rounding
        return np.zeros(len(prediction))
    if centred:
        outcome = outcome - np.average(outcome, weights=weight)
        prediction = prediction - np.average(prediction, weights=weight)
    return prediction * (2 * outcome - prediction)


def reward_by_source(weights: Array, plugin: Array, cross: Array) -> Array:
    """2·(Cᵀq)_l − qᵀMq: the reward of the mixture q if the target behaves like source l."""
    return 2 * weights @ cross - weights @ plugin @ weights


def block_standard_error(terms: Array, blocks: Array) -> float:
    """The standard error of the mean of `terms` when only whole blocks are independent."""
    _, block = np.unique(blocks, return_inverse=True)
    sums = np.bincount(block, terms - terms.mean())
    if len(sums) < 2:
        return float("inf")
    return float(np.sqrt(sums @ sums * len(sums) / (len(sums) - 1)) / len(terms))
