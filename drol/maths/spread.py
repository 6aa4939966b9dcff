"""How far an outcome lies from its prediction, as quantiles at fixed normal scores."""

import numpy as np
from scipy.special import ndtr, ndtri

from drol.maths import Array

SCORES = np.linspace(-3, 3, 25)
_ODD_SITE = 0.5  # standard deviations, among the sources, that the next site's errors may be wider by
_PRIOR_LABELS = 10  # as so many labels count the sources, against a target's own


def error_quantiles(errors: Array, k: int) -> Array:
    """From the means of separate runs of at least k sorted errors, so that no row shows. The tails go on straight."""
    ordered, edges = np.sort(errors), [0]
    for edge in np.round(ndtr(SCORES) * len(errors)).astype(int):
        edges += [edge] if min(edge - edges[-1], len(errors) - edge) >= k else []
    sizes = np.diff([*edges, len(errors)])
    means, scores = np.add.reduceat(ordered, edges) / sizes, ndtri((edges + sizes / 2) / len(errors))
    slope = np.ptp(means) / (np.ptp(scores) or 1)
    return np.interp(SCORES, scores, means) + slope * (SCORES - np.clip(SCORES, scores[0], scores[-1]))


def at_a_new_site(by_source: Array, level_variance: float, labels: int = 0, label_variance: float = 0.0) -> Array:
    """From (L, scores) quantiles at left-out sources, level apart. A target's labels have their say on the size."""
    middle = by_source[:, len(SCORES) // 2, None]
    reach = np.abs(by_source - middle)
    widths = np.log(reach[:, [6, -7]].mean(axis=1) + 1e-300)  # at ±1.5
    usual = reach.mean(axis=0)
    allowance = np.exp(min(_ODD_SITE * widths.std(), widths.max() - np.log(np.exp(widths).mean())))
    weights = np.diff(ndtr(np.concatenate([[-np.inf], (SCORES[1:] + SCORES[:-1]) / 2, [np.inf]])))
    variance = float(weights @ usual**2)
    size = (labels * label_variance / (variance or 1) + _PRIOR_LABELS * allowance**2) / (labels + _PRIOR_LABELS)
    if labels:
        level_variance = size * variance / labels
    return middle.mean() + np.sign(SCORES) * np.sqrt(size * usual**2 + level_variance * SCORES**2)


def offsets(quantiles: Array, coverage: float) -> Array:
    """(2,) from a prediction to the ends of its central interval."""
    score = ndtri((1 + coverage) / 2)
    return np.interp([-score, score], SCORES, quantiles) * max(1.0, score / SCORES[-1])


def between(first: Array, second: Array, share: Array) -> Array:
    """(n, 2) offsets whose variance lies `share` of the way from that of one pair to that of the other."""
    middle = (1 - share) * first.mean() + share * second.mean()
    reach = np.sqrt((1 - share) * np.ptp(first) ** 2 + share * np.ptp(second) ** 2) / 2
    return np.column_stack([middle - reach, middle + reach])
