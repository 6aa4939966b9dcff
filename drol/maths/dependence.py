"""How many independent values a dependent series is worth."""

import numpy as np

from drol.maths import Array

_BLOCK_COUNTS = (12, 24, 48, 96, 192)


def rows_per_independent_value(series: Array) -> float:
    """The factor by which dependence inflates the variance of a mean of these time-ordered values.

    It is the largest estimate over several block lengths, each treating block means as an AR(1) series,
    because a short series hides part of its own dependence.
    """
    variance, factor = series.var(), 1.0
    for count in _BLOCK_COUNTS:
        length = len(series) // count
        if length and variance > 0:
            means = series[: count * length].reshape(count, length).mean(axis=1) - series.mean()
            carry = np.clip(means[1:] @ means[:-1] / (means @ means or 1) + 1 / count, 0, 0.95)
            factor = max(factor, length * np.mean(means**2) / variance * (1 + carry) / (1 - carry))
    return float(factor)
