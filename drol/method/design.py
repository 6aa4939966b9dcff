"""What one source learns about its own features, and the matrices that follow from it.

A design depends on no other site, so a source model stays valid when others change, and holds nothing that
describes fewer than `min_rows` rows, so it can leave its site.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from drol import limits
from drol.maths import Array
from drol.rows.table import Table

_TAIL = 0.0025  # share of values at each end that cannot stretch a range
_MARGIN = 0.25  # of a range, added on each side before values are clipped
_MAX_INDICATORS = 50  # per categorical feature


def robust_range(values: Array, min_rows: int) -> tuple[float, float]:
    """Nearly the least and the greatest of `values`; each end is a mean of `min_rows` of them."""
    ordered = np.sort(values)
    skipped = max(0, min(max(2, int(_TAIL * len(ordered))), len(ordered) // 2 - min_rows))
    low, high = ordered[skipped : skipped + min_rows], ordered[::-1][skipped : skipped + min_rows]
    return float(np.clip(low.mean(), low[0], low[-1])), float(np.clip(high.mean(), high[-1], high[0]))


def widen(low: float, high: float, margin: float = _MARGIN) -> tuple[float, float]:
    return low - margin * (high - low), high + margin * (high - low)


@dataclass(frozen=True, eq=False)
class Design:
    features: tuple[str, ...]
    low: Array  # (p,) the support of each number; NaN for a category or an empty column
    high: Array
    mean: Array  # (p,) also the value that fills a gap
    scale: Array  # (p,) 0 where the feature is not a varying number
    keeps_gaps: Array  # (p,) whether training had enough gaps for the trees to learn what one means
    levels: dict[str, tuple[str, ...]]  # commonest first

    @classmethod
    def fit(cls, rows: Table, min_rows: int) -> "Design":
        low, high = np.full((2, len(rows.features)), np.nan)
        mean, scale = np.zeros((2, len(rows.features)))
        levels, sample = {}, rows.sample(limits.SOURCE_SAMPLE_ROWS)
        for position, name in enumerate(rows.features):
            seen = (rows if name in rows.levels else sample).values[:, position]
            seen = seen[~np.isnan(seen)]
            if name in rows.levels:
                counts = np.bincount(seen.astype(int))
                common = np.argsort(-counts, kind="stable")[: np.sum(counts >= min_rows)]
                levels[name] = tuple(rows.levels[name][code] for code in common)
            elif len(seen) >= 2 * min_rows:
                low[position], high[position] = widen(*robust_range(seen, min_rows))
                clipped = np.clip(seen, low[position], high[position])
                varies = high[position] > low[position]
                mean[position], scale[position] = (clipped.mean(), clipped.std()) if varies else (low[position], 0)
        return cls(rows.features, low, high, mean, scale, np.isnan(rows.values).sum(axis=0) >= min_rows, levels)

    @cached_property
    def varying_numbers(self) -> Array:
        return np.flatnonzero(self.scale > 0)

    @cached_property
    def constant(self) -> Array:
        """(p,) whether a feature is constant or empty here."""
        several = [len(self.levels.get(name, ())) > 1 for name in self.features]
        return (self.scale == 0) & ~np.array(several)

    @cached_property
    def column_features(self) -> Array:
        """For each column of `standardised`, the position of the feature it comes from."""
        indicators = [self.features.index(name) for name, width in self._indicators.items() for _ in range(width)]
        return np.array([*self.varying_numbers, *indicators], int)

    @cached_property
    def _indicators(self) -> dict[str, int]:
        return {name: min(len(levels), _MAX_INDICATORS) for name, levels in self.levels.items() if len(levels) > 1}

    def for_trees(self, rows: Table) -> Array:
        """(n, p) in this source's category codes. A gap that training never saw becomes the mean, not 0."""
        values = rows.with_levels(self.levels).values
        unlearned = np.isnan(values) & ~self.keeps_gaps & ~np.isnan(self.low)
        return np.where(unlearned, self.mean, values) if unlearned.any() else values

    def standardised(self, rows: Table) -> Array:
        """(n, d): varying numbers clipped to their support and scaled, gaps at 0; then category indicators."""
        kept = self.varying_numbers
        numbers = rows.values.take(kept, axis=1)
        np.clip(numbers, self.low[kept], self.high[kept], out=numbers)
        numbers -= self.mean[kept]
        numbers /= self.scale[kept]
        numbers[np.isnan(numbers)] = 0
        indicators = [
            rows.codes(name, self.levels[name])[:, None] == np.arange(width) for name, width in self._indicators.items()
        ]
        return np.hstack([numbers, *indicators]) if indicators else numbers

    def outside(self, rows: Table) -> Array:
        """(n, p) whether each value lies beyond this source's support, or is a category it lacks."""
        beyond = (rows.values < self.low) | (rows.values > self.high)
        for name, levels in self.levels.items():
            position = self.features.index(name)
            beyond[:, position] = np.isnan(rows.codes(name, levels)) & ~np.isnan(rows.values[:, position])
        return beyond
