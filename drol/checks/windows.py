"""Compares a statistic of the recent rows with that of like windows in the past, less what the sources share.

A departure must be large, and beyond what chance, the site's earlier windows and the sources' disagreement explain.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from drol.maths import Array
from drol.maths.dependence import rows_per_independent_value
from drol.maths.folds import DAY, YEAR
from drol.rows.table import Table

MIN_ROWS = 10
_SHORTEST = 30 * DAY
_STEPS = (12, 45)  # the fewest rows in a window, and those wanted if they fit in a year
_HISTORY = (3 * YEAR, 10)  # seconds, and windows if that is longer
_SHOWN_WINDOWS = 3
_MOST_PER_YEAR = 24
_LOPSIDED = 0.12  # of a window: how far from its middle the middle of its rows may lie
_FAULT_WINDOWS = 4
_TRACKS = 0.25
_CHANCE_WEIGHT = 3  # as so many observed departures
_FREEDOM_ALONE = 6  # degrees, where chance is all there is to go by
_MOST_SOURCES_WEIGHT = 4


def window_for(step: int) -> int:
    """30 days of hourly rows, 45 daily or weekly ones, or a year of monthly ones."""
    return max(_SHORTEST, _STEPS[0] * step - step // 4, min(_STEPS[1] * step, YEAR))


def history_for(window: int) -> int:
    """How far back the past is read."""
    return max(_HISTORY[0], _HISTORY[1] * window) + window // 2


def times_of(rows: Table) -> Array:
    assert rows.time is not None
    return rows.time


@dataclass(frozen=True)
class Windows:
    """The present window, and those of the past: each `stride` before the last, so that whole years line up."""

    start: int
    end: int
    length: int  # of the past's, which may be longer so that they hold enough rows
    stride: float
    shifts: range  # strides back from the present
    per_year: int  # strides; 0 if the past is too short or has no calendar

    @classmethod
    def of(cls, start: int, end: int, past: tuple[int, int], step: int, *, dated: bool) -> "Windows":
        """For the rows after `start` up to `end`. `past` holds the first and the last earlier time."""
        if not dated:
            return cls(start, end, end - start, end - start, range(1, 2), 0)
        length = max(end - start, (MIN_ROWS + 2) * step - step // 4)
        per_year = int(np.clip(round(2 * YEAR / length), 1, _MOST_PER_YEAR))
        stride, middle = YEAR / per_year, (start + end) / 2
        if past[1] - past[0] < 4 * stride and middle - past[0] < YEAR / 2:
            stride, per_year = max(length / 2, (past[1] - past[0]) / _MOST_PER_YEAR), 0
        nearest, farthest = (middle - past[1] - length / 2) / stride, (middle - past[0] + length / 2) / stride
        return cls(start, end, length, stride, range(int(np.ceil(nearest)), int(farthest) + 1), per_year)

    @property
    def shown_since(self) -> int:
        """Where an alert's picture begins."""
        return self.start - _SHOWN_WINDOWS * self.length

    @cached_property
    def middles(self) -> Array:
        return (self.start + self.end) / 2 - self.stride * np.array(self.shifts)

    @cached_property
    def is_like(self) -> Array:
        """Whether each past window is at the present's time of year."""
        return np.array(self.shifts) % self.per_year == 0 if self.per_year else np.zeros(len(self.shifts), bool)

    def around(self, window: int) -> Array:
        """Whether each past window is within a window's length of that one's time of year, or of that one."""
        apart = np.abs(self.middles - self.middles[window])
        return (np.minimum(apart % YEAR, -apart % YEAR) if self.per_year else apart) <= self.length + self.stride / 4

    def present(self, rows: Table) -> slice:
        return slice(*np.searchsorted(times_of(rows), [self.start, self.end], side="right"))

    def earlier(self, rows: Table) -> list[slice]:
        edges = np.searchsorted(times_of(rows), self.middles[:, None] + [-self.length / 2, self.length / 2], "right")
        return [slice(*pair) for pair in edges]

    def are_full(self, rows: Table) -> Array:
        """Whether each past window's rows are spread over it. The rest stand for another time of year."""
        pairs, time = zip(self.earlier(rows), self.middles, strict=True), times_of(rows)
        off = [abs(time[part].mean() - middle) if len(time[part]) else np.inf for part, middle in pairs]
        return np.array(off) <= _LOPSIDED * self.length


@dataclass(frozen=True)
class Measure:
    """One statistic at one site. NaN where a window has too few rows."""

    now: float
    before: Array  # (k,) by past window
    is_full: Array  # (k,)


def reference_of(measure: Measure, windows: Windows) -> tuple[Array, bool]:
    """The past windows to compare with, and whether they are of the same time of year."""
    known = ~np.isnan(measure.before)
    like, full = known & measure.is_full & windows.is_like, known & measure.is_full
    return np.flatnonzero(like if like.any() else full if full.any() else known), bool(like.any())


@dataclass(frozen=True, eq=False)
class Departure:
    """How far a statistic lies from its reference, beyond any change that the sources share."""

    own: Measure
    sources: Sequence[Measure]
    windows: Windows
    reference: int  # the past window that gives the median departure
    like: bool
    excess: float
    shared: float

    @classmethod
    def of(cls, own: Measure, sources: Sequence[Measure], windows: Windows) -> "Departure | None":
        references, like = reference_of(own, windows)
        if np.isnan(own.now) or not len(references):
            return None
        shared = _median([source.now - source.before[references] for source in sources], len(references))
        change = own.now - own.before[references]
        # A site need not feel what the sources do, unless it always has.
        excess = change - np.clip(change, np.minimum(shared, 0), np.maximum(shared, 0))
        if not like and _independence(own, sources) < _TRACKS:
            excess = change - shared
        # Of two middle ones the smaller, so that last year's fault is not blamed on this year.
        middle = np.argsort(excess)[[(len(excess) - 1) // 2, len(excess) // 2]]
        at = min(middle, key=lambda position: abs(excess[position]))
        return cls(own, sources, windows, int(references[at]), like, float(excess[at]), float(shared[at]))

    @property
    def usual(self) -> float:
        return float(self.own.before[self.reference])

    def is_clear(self, chance: float, alpha: float) -> bool:
        """`chance` is the standard error that the rows' own scatter and dependence give the change."""
        apart = max(1, round(self.windows.length / self.windows.stride))
        earlier = self._earlier_departures(self.windows.per_year if self.like else apart)
        # A fault that began a few windows ago must not widen its own limit.
        is_fault = (np.arange(len(earlier)) < _FAULT_WINDOWS * apart) & (earlier * self.excess > self.excess**2 / 4)
        earlier = earlier[~is_fault]
        changes = np.array([source.now - source.before[self.reference] for source in self.sources])
        changes = changes[~np.isnan(changes)]
        weights = np.array([_CHANCE_WEIGHT, len(earlier) / apart, np.clip(len(changes) - 1, 0, _MOST_SOURCES_WEIGHT)])
        disagreement = (
            np.median(np.abs(changes[:, None] - changes)[np.triu_indices(len(changes), 1)]) if weights[2] else 0
        )
        scales = np.array(
            [chance * np.clip(_independence(self.own, self.sources), _TRACKS, 1), _scale(earlier), 1.3 * disagreement]
        )
        freedom = weights.sum() if weights[1:].any() else _FREEDOM_ALONE
        return bool(
            abs(self.excess) > np.sqrt(np.average(scales**2, weights=weights)) * stats.t.isf(alpha / 2, freedom)
        )

    def _earlier_departures(self, lag: int) -> Array:
        """The same comparison between past windows, with the sources' change taken out if that helps."""

        def changes(measure: Measure) -> Array:
            values = np.where(measure.is_full, measure.before, np.nan)
            return values[:-lag] - values[lag:]

        own = changes(self.own)
        known = ~np.isnan(own)
        beyond = own - _median(list(map(changes, self.sources)), len(own))
        return min(own[known], beyond[known], key=_scale)


def independent_rows(now: Array, before: Array) -> float:
    """n such that a difference between the two means has the variance of a mean of n independent rows."""
    now, before = now[~np.isnan(now)], before[~np.isnan(before)]
    factor = np.sqrt(rows_per_independent_value(now) * rows_per_independent_value(before))
    return float(1 / sum(min(1.0, factor / len(values)) for values in (now, before)))


def _independence(own: Measure, sources: Sequence[Measure]) -> float:
    """How much of the site's past movement the sources did not share; 1 if that is not known."""
    theirs = [source.before for source in sources if not np.isnan(source.now)]
    known = ~np.isnan(own.before) & ~np.isnan(theirs).all(axis=0)
    if len(theirs) < 2 or known.sum() < 4 or not own.before[known].std():
        return 1.0
    return float((own.before - _median(theirs, len(known)))[known].std() / own.before[known].std())


def _median(rows: Sequence[Array], size: int) -> Array:
    """Of each column; 0 where it has no value."""
    ordered = np.sort(np.reshape([*rows, np.full(size, np.nan)], (len(rows) + 1, size)), axis=0)
    count, columns = (~np.isnan(ordered)).sum(axis=0), np.arange(size)
    return np.nan_to_num((ordered[(count - 1) // 2, columns] + ordered[count // 2, columns]) / 2)


def _scale(departures: Array) -> float:
    """A standard deviation that a few faulty windows do not raise."""
    return float(np.quantile(np.abs(departures), 0.8) / 1.28) if len(departures) else 0.0
