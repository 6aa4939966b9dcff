"""Figures that give no row away. Each rests on at least k rows that differ from what is usual in its column."""

import numpy as np

from drol.maths import Array

_FEW_VALUES = 2  # a column's mean and variance then leave nothing unknown but the odd values


def conceal(column: Array, k: int) -> Array:
    """Where one or two values fill all but fewer than k rows, those rows get the commoner. So do as few gaps."""
    known, column = ~np.isnan(column), column.copy()
    column[known] = _without_odd(column[known], k)
    return _without_odd(column, k) if not known.all() else column


def _without_odd(column: Array, k: int) -> Array:
    values, counts = np.unique(column, return_counts=True)
    odd = counts < k
    if not 0 < counts[odd].sum() < k or odd.all() or np.sum(~odd) > _FEW_VALUES:
        return column
    return np.where(odd[np.searchsorted(values, column)], values[counts.argmax()], column)


def pool_unusual(column: Array, k: int) -> Array:
    """Where most rows hold one value, each other becomes the mean of k or more neighbours, so the total stays.

    A leaf or a batch may then hold a single unusual row, and still not show its value.
    """
    column = conceal(column, k)
    unusual = np.flatnonzero(column != np.median(column))
    if not k <= len(unusual) < len(column) / 2 or not np.ptp(column[unusual]):
        return column
    pooled = column.copy()
    for group in np.array_split(unusual[np.argsort(column[unusual], kind="stable")], len(unusual) // k):
        pooled[group] = column[group].mean() if np.ptp(column[group]) else column[group[0]]
    return pooled


def run_mean(ordered: Array, start: int, k: int) -> float:
    """The mean of k sorted values from `start`. If one of them is common, that one: the mean would show the rest."""
    run = ordered[start : start + k]
    near = ordered[max(0, start - k) : start + 2 * k]
    values, counts = np.unique(near, return_counts=True)
    common = run[np.isin(run, values[counts >= k])]
    return float(common[0] if len(common) else np.clip(run.mean(), run.min(), run.max()))


def share(flags: Array, k: int) -> Array:
    """The share of (n, p) flags that are set; 0 or 1 where fewer than k rows differ."""
    counts, rows = flags.sum(axis=0), len(flags)
    return np.where(counts < k, 0, np.where(rows - counts < k, 1, counts / rows))


def coarse_mean(standardised: Array, k: int) -> Array:
    """Column means in steps of what k rows contribute, so that comparing or adding them shows no single row.

    A step is never longer than the standard error.
    """
    step = min(k, np.sqrt(len(standardised))) / len(standardised)
    return np.round(standardised.mean(axis=0) / step) * step
