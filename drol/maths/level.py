"""A target's mean outcome, learned from how the sources' own means follow their features.

Slopes are learned within sites, and often do not hold between them: a warm city is no warm day. So the shift that
the models predict for a site counts only λ times, with λ fitted across the sources. What is left may follow a trait
of the sites themselves, such as a store's floor area, which no model of one site can see.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from drol.maths import Array
from drol.maths.outliers import gaps_from_core

_PRIOR_MEAN, _PRIOR_VARIANCE = 0.35, 0.08  # of λ
_PRIOR_MEAN_OF_RATES = 0.85  # a site with riskier cases does have more events
_FENCE = 5.0  # times the spread of most sources
_SIGNAL = 20.0  # what a trait that matters is expected to explain, over the noise of one site
_MOST_STEPS = 12
_MARGIN = 0.5  # of a trait's range among the sources; it is followed no farther


@dataclass(frozen=True)
class Level:
    value: float
    variance: float  # of its error, as far as the sources show it


@dataclass(frozen=True)
class Sites:
    """The L sources, and in the last row the target."""

    predicted: Array  # (L + 1,) the models' mean prediction
    traits: Array  # (L + 1, d)
    odds: Array  # (d,) that each trait matters, against none doing so
    is_rate: bool = False


def learn_level(
    observed: Array, sites: Sites, share: Array | None = None, season: float = 0.0, doubt: float = 1.0
) -> Level:
    """From each source's `observed` mean outcome.

    Without a `share` for each source they count alike, but no one of them for too much. Two parts of the target's
    shift count in full: the `season`, which comes from covering other dates, and all but `doubt` of the rest.
    """
    count, centred = len(observed), sites.predicted - sites.predicted[:-1].mean()
    shifts, shift, prior = centred[:-1], centred[-1], _PRIOR_MEAN_OF_RATES if sites.is_rate else _PRIOR_MEAN
    by_traits, terms = _follow_traits(observed - _slope(observed, shifts, prior)[0] * shifts, sites.traits, sites.odds)
    observed = observed - by_traits[:-1]
    tamed = _pulled_in(observed, shifts) if share is None else observed
    slope, slope_variance = _slope(tamed, shifts, prior)
    doubtful = doubt * (shift - season)
    value = np.average(tamed - slope * shifts, weights=share) + by_traits[-1] + shift - (1 - slope) * doubtful
    spread = np.var(observed - slope * shifts) * count / max(count - 1 - terms, 1)  # the next site may be as odd
    return Level(float(value), float(spread * (1 + (1 + terms) / count) + slope_variance * doubtful**2))


def _slope(observed: Array, shifts: Array, prior: float) -> tuple[float, float]:
    """λ and its variance."""
    levels, spread = observed - observed.mean(), shifts @ shifts
    unexplained = levels - np.clip(levels @ shifts / (spread or 1), 0, 1) * shifts
    prior_weight = unexplained @ unexplained / (len(levels) - 1) / _PRIOR_VARIANCE
    if not (total := spread + prior_weight):
        return 1.0, 0.0
    slope = np.clip((levels @ shifts + prior_weight * prior) / total, 0, 1)
    return float(slope), float(_PRIOR_VARIANCE * prior_weight / total)


def _follow_traits(offsets: Array, traits: Array, odds: Array) -> tuple[Array, float]:
    """The part of each site's offset that its traits explain, and about how many terms that took.

    Each step averages the lines on every single trait, and on none, by how likely the sources make each.
    """
    count, low, high = len(offsets), traits[:-1].min(axis=0), traits[:-1].max(axis=0)
    traits = np.clip(traits, low - _MARGIN * (high - low), high + _MARGIN * (high - low))[:, high > low]
    traits, odds = traits - traits[:-1].mean(axis=0), odds[high > low]
    traits = traits / np.linalg.norm(traits[:-1], axis=0)
    fitted, terms, signal = np.zeros(count + 1), 0.0, max(_SIGNAL, count)
    for _ in range(min(max(1, count // 2 - 1), _MOST_STEPS) if count > 2 else 0):
        left = offsets - offsets.mean() - fitted[:-1]
        slopes = left @ traits[:-1]
        unexplained = 1 - slopes**2 / (left @ left or 1)
        evidence = (count - 2) * np.log1p(signal) - (count - 1) * np.log1p(signal * unexplained)
        chances = softmax(np.append(evidence / 2 + np.log(odds), 0))[:-1]
        fitted, terms = fitted + traits @ (chances * slopes) * signal / (1 + signal), terms + chances.sum()
    return fitted, terms


def _pulled_in(observed: Array, shifts: Array) -> Array:
    """A source that lies far from the rest, and from where its features put it, moves the level only so far."""
    if len(observed) < 4:
        return observed
    bounds = []
    for expected in (0 * shifts, shifts):
        middle, (_, core) = expected + np.median(observed - expected), gaps_from_core(observed - expected)
        bounds += [middle - _FENCE * core, middle + _FENCE * core]
    return np.clip(observed, np.min(bounds, axis=0), np.max(bounds, axis=0))
