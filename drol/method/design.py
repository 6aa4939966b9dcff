"""What one source learns about its own features, and the matrices that follow from it.

A design depends on no other site, so a source model stays valid when others change, and holds nothing that
describes fewer than `min_rows` rows, so it can leave its site.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from drol import limits
from drol.maths import Array
from drol.maths.concealment import run_mean
from drol.method.calendar import with_calendar
from drol.rows.table import Table

_TAIL = 0.0025  # share of values at each end that cannot stretch a range
_MARGIN = 0.25  # of a range, added on each side before values are clipped
_MAX_INDICATORS = 50  # per categorical feature
_THIN = (0.002, 0.1)  # variances of a direction in the standardised features: a floor, and the most that counts as thin
_OFF_THE_CLOUD = 6.0  # standard deviations along such a direction
_ROWS_PER_DIRECTION = 20


def robust_range(values: Array, min_rows: int, tail: float = _TAIL) -> tuple[float, float]:
    """Nearly the least and the greatest of `values`; each end rests on `min_rows` of them."""
    ordered = np.sort(values)
    skipped = max(0, min(max(2, int(tail * len(ordered))), len(ordered) // 2 - min_rows))
    return run_mean(ordered, skipped, min_rows), run_mean(ordered[::-1], skipped, min_rows)


def _support(values: Array, min_rows: int) -> tuple[float, float]:
    """A flag that is rarely set still has a range, provided that `min_rows` rows set it."""
    low, high = robust_range(values, min_rows)
    return (low, high) if low < high else robust_range(values, min_rows, tail=0)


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
    calendar: tuple[str, ...] = ()  # the parts of a row's time that the models see
    hours: Array | None = None  # with a calendar: the usual times of day
    thin: Array = field(default_factory=lambda: np.empty((0, 0)))  # (d, k) directions with almost no spread, in its SDs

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
                low[position], high[position] = widen(*_support(seen, min_rows))
                clipped = np.clip(seen, low[position], high[position])
                varies = high[position] > low[position]
                mean[position], scale[position] = (clipped.mean(), clipped.std()) if varies else (low[position], 0)
        design = cls(rows.features, low, high, mean, scale, np.isnan(rows.values).sum(axis=0) >= min_rows, levels)
        numbers = design._numbers(sample)
        if len(numbers) < _ROWS_PER_DIRECTION * numbers.shape[1]:
            return design
        variances, directions = np.linalg.eigh(numbers.T @ numbers / len(numbers))
        return replace(design, thin=(directions / np.sqrt(np.maximum(variances, _THIN[0])))[:, variances < _THIN[1]])

    @cached_property
    def varying_numbers(self) -> Array:
        return np.flatnonzero(self.scale > 0)

    @cached_property
    def constant(self) -> Array:
        """(p,) whether a feature is constant or empty here."""
        several = [len(self.levels.get(name, ())) > 1 for name in self.features]
        return (self.scale == 0) & ~np.array(several)

    @property
    def support(self) -> Array:
        """(2, p) `low` and `high` without their margin."""
        margin = (self.high - self.low) * _MARGIN / (1 + 2 * _MARGIN)
        return np.array([self.low + margin, self.high - margin]).round(9)

    @property
    def typical(self) -> dict[str, float | str]:
        """Each feature's mean or commonest category, where it has one."""
        means = {name: float(self.mean[at]) for at, name in enumerate(self.features) if not np.isnan(self.low[at])}
        return {**means, **{name: levels[0] for name, levels in self.levels.items() if levels}}

    @cached_property
    def column_features(self) -> Array:
        """For each column of `standardised`, the position of the feature it comes from."""
        indicators = [self.features.index(name) for name, width in self._indicators.items() for _ in range(width)]
        return np.array([*self.varying_numbers, *indicators], int)

    @cached_property
    def _indicators(self) -> dict[str, int]:
        return {name: min(len(levels), _MAX_INDICATORS) for name, levels in self.levels.items() if len(levels) > 1}

    def for_trees(self, rows: Table) -> Array:
        """The features in this source's category codes, then the calendar. A gap never seen is the mean, not 0."""
        values = rows.with_levels(self.levels).values
        unlearned = np.isnan(values) & ~self.keeps_gaps & ~np.isnan(self.low)
        values = np.where(unlearned, self.mean, values) if unlearned.any() else values
        return with_calendar(values, rows.time, self.calendar)

    def for_trend(self, rows: Table) -> Array:
        return with_calendar(self.standardised(rows), rows.time, self.calendar)

    def standardised(self, rows: Table) -> Array:
        """(n, d): varying numbers clipped to their support and scaled, gaps at 0; then category indicators."""
        numbers = self._numbers(rows)
        indicators = [
            rows.codes(name, self.levels[name])[:, None] == np.arange(width) for name, width in self._indicators.items()
        ]
        return np.hstack([numbers, *indicators]) if indicators else numbers

    def outside(self, rows: Table, margin: float = 0.0) -> Array:
        """(n, p) whether each value lies beyond this source's support and `margin`, or is a category it lacks."""
        low, high = self.low[: len(rows.features)], self.high[: len(rows.features)]
        beyond = (rows.values < low - margin * (high - low)) | (rows.values > high + margin * (high - low))
        for name, levels in self.levels.items():
            position = self.features.index(name)
            beyond[:, position] = np.isnan(rows.codes(name, levels)) & ~np.isnan(rows.values[:, position])
        return beyond

    def unpaired(self, rows: Table) -> Array:
        """(n, p) marks the two features most at fault in each row that breaks a tie between this source's features."""
        marks = np.zeros(rows.values.shape, bool)
        if self.thin.size:
            distance = np.abs(self._numbers(rows) @ self.thin)
            complete = ~np.isnan(rows.values[:, self.varying_numbers]).any(axis=1)
            off = np.flatnonzero((distance.max(axis=1) > _OFF_THE_CLOUD) & complete)
            pairs = self.varying_numbers[np.argsort(-np.abs(self.thin), axis=0)[:2]]
            marks[off, pairs[:, distance[off].argmax(axis=1)]] = True
        return marks

    def _numbers(self, rows: Table) -> Array:
        kept = self.varying_numbers
        numbers = rows.values.take(kept, axis=1)
        np.clip(numbers, self.low[kept], self.high[kept], out=numbers)
        numbers -= self.mean[kept]
        numbers /= self.scale[kept]
        numbers[np.isnan(numbers)] = 0
        return numbers


def site_positions(designs: Sequence[Design]) -> Array:
    """(L, d): how far each source's mean numbers lie from the middle source's, in usual standard deviations."""
    means, scales = np.array([design.mean for design in designs]), np.array([design.scale for design in designs])
    known = (scales > 0).all(axis=0)
    return (means - np.median(means, axis=0))[:, known] / np.median(scales, axis=0)[known]
