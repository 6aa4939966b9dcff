"""A target's mean outcome, learned from how the sources' own means follow their features.

Slopes are learned within sites, and often do not hold between them: a warm city is no warm day. So the shift that
the models predict for a site counts only λ times, with λ fitted across the sources.
"""

from dataclasses import dataclass

import numpy as np

from drol.maths import Array
from drol.maths.outliers import gaps_from_core

_PRIOR_MEAN, _PRIOR_VARIANCE = 0.35, 0.08  # of λ
_FENCE = 5.0  # times the spread of most sources


@dataclass(frozen=True)
class Level:
    value: float
    variance: float  # of its error, as far as the sources show it


def learn_level(
    observed: Array,
    predicted: Array,
    at_target: float,
    share: Array | None = None,
    season: float = 0.0,
    doubt: float = 1.0,
) -> Level:
    """From each source's `observed` mean outcome, and the models' mean prediction there and `at_target`.

    Without a `share` for each source they count alike, but no one of them for too much. Two parts of the target's
    shift count in full: the `season`, which comes from covering other dates, and all but the share in `doubt` of
    the rest.
    """
    count, shifts, shift = len(observed), predicted - predicted.mean(), at_target - predicted.mean()
    if count < 2:
        return Level(at_target, 0.0)
    observed = _pulled_in(observed, shifts) if share is None else observed
    levels, spread = observed - observed.mean(), shifts @ shifts
    unexplained = levels - np.clip(levels @ shifts / (spread or 1), 0, 1) * shifts
    prior_weight = unexplained @ unexplained / (count - 1) / _PRIOR_VARIANCE
    total = spread + prior_weight
    slope = np.clip((levels @ shifts + prior_weight * _PRIOR_MEAN) / total, 0, 1) if total else 1.0
    doubtful, offsets = doubt * (shift - season), observed - slope * shifts
    variance = offsets.var(ddof=1) * (1 + 1 / count) + _PRIOR_VARIANCE * prior_weight / (total or 1) * doubtful**2
    return Level(float(np.average(offsets, weights=share) + shift - (1 - slope) * doubtful), float(variance))


def _pulled_in(observed: Array, shifts: Array) -> Array:
    """A source that lies far from the rest, and from where its features put it, moves the level only so far."""
    if len(observed) < 4:
        return observed
    bounds = []
    for expected in (0 * shifts, shifts):
        middle, (_, core) = expected + np.median(observed - expected), gaps_from_core(observed - expected)
        bounds += [middle - _FENCE * core, middle + _FENCE * core]
    return np.clip(observed, np.min(bounds, axis=0), np.max(bounds, axis=0))
