"""Values that stand far apart from the rest: among one site's labels, or among the sites."""

import numpy as np

from drol.maths import Array
from drol.maths.concealment import run_mean

_GAP = 8.0  # a stray label lies this many times farther from the median than the next ones do
_MOST_STRAYS = 0.02  # of the labels that differ from the median
_FEWEST_LABELS = 20
_CORE = 0.7


def fences(labels: Array, min_rows: int) -> tuple[float, float]:
    """The bounds beyond which labels are strays; infinite if none is. A long tail has no gap, so it is left whole."""
    median = run_mean(np.sort(labels), max(0, (len(labels) - min_rows) // 2), min_rows)
    distances = np.sort(np.abs(labels[labels != median] - median))[::-1]
    if len(distances) >= max(_FEWEST_LABELS, 2 * min_rows):
        most = max(1, int(_MOST_STRAYS * len(distances)))
        for last in np.flatnonzero(distances[:most] > _GAP * distances[1 : most + 1])[-1:]:
            reach = _GAP * run_mean(distances, last + 1, min_rows)
            return float(median - reach), float(median + reach)
    return -np.inf, np.inf


def gaps_from_core(values: Array) -> tuple[Array, float]:
    """Each value's distance from the median, and the distance that holds most of them."""
    gaps = np.abs(values - np.median(values))
    return gaps, float(np.sort(gaps)[max(1, round(_CORE * len(values)) - 1)]) if len(values) > 1 else 0.0
