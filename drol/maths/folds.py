"""Deals whole time blocks, or whole groups, to folds."""

from dataclasses import dataclass

import numpy as np

from drol.errors import DataError
from drol.maths import Array

DAY = 86_400
WEEK = 7 * DAY
YEAR = round(365.25 * DAY)
_BLOCK_SECONDS = (364 * DAY, 4 * WEEK, WEEK, DAY, 6 * 3600, 3600, 600, 60, 8)
_READINGS_PER_BLOCK = 4
_SHUFFLES = 32
_DAY_FOLDS = 5
_FEWEST_CHECKED = 20


@dataclass(frozen=True)
class FoldPlan:
    """A row's fold is a function of its time or group alone, so the plan applies to any site's rows."""

    count: int
    block_seconds: int = 0  # 0: deal groups, not time blocks
    shift: int = 0  # which bits of a group's hash decide its fold

    def blocks(self, time: Array | None, group: Array) -> Array:
        if self.block_seconds and time is not None:
            return time // self.block_seconds
        return group >> self.shift

    def folds(self, time: Array | None, group: Array) -> Array:
        return self.blocks(time, group) % self.count

    def fills_evenly(self, time: Array | None, group: Array) -> bool:
        return bool(np.bincount(self.folds(time, group), minlength=self.count).min() >= len(group) / (3 * self.count))


@dataclass(frozen=True)
class Splits:
    """For each of K models, the rows that it learns from and those that check it."""

    training: Array  # (K, n) bool
    checking: Array  # (K, n) bool
    site: Array | None = None  # (n,) codes, when each site has a level of its own that no model is to learn

    @classmethod
    def of(cls, folds: Array, count: int) -> "Splits":
        checking = folds == np.arange(count)[:, None]
        return cls(~checking, checking)

    @classmethod
    def across(cls, site: Array, count: int, blocks: Array | None) -> "Splits":
        """Each model is checked at sites that it never saw and, given time `blocks`, on days that it never saw."""
        by_site = cls.of(site % count, count)
        if blocks is not None:
            by_day = cls.of(blocks % _DAY_FOLDS, count)
            training, checking = by_site.training & by_day.training, by_site.checking & by_day.checking
            if min(training.sum(axis=1).min(), checking.sum(axis=1).min()) >= _FEWEST_CHECKED:
                return cls(training, checking, site)
        return cls(by_site.training, by_site.checking, site)

    def take(self, rows: Array) -> "Splits":
        return Splits(self.training[:, rows], self.checking[:, rows], None if self.site is None else self.site[rows])


def within_sites(values: Array, site: Array | None, weight: Array | None = None) -> Array:
    """Values, (n,) or (n, d), less their site's mean."""
    if site is None or not len(values):
        return values
    if values.ndim == 2:
        return np.column_stack([within_sites(column, site, weight) for column in values.T])
    sums = np.bincount(site, values if weight is None else values * weight)
    return values - (sums / np.maximum(np.bincount(site, weight), 1e-300))[site]


def plan_folds(count: int, time: Array | None, group: Array, *, grouped: bool, hours: int | None = None) -> FoldPlan:
    """The coarsest usable plan: groups if named, else a day of hourly or a week of daily data, else rows."""
    if grouped:
        candidates = [FoldPlan(count, shift=shift) for shift in range(_SHUFFLES)]
    elif hours and time is not None:
        candidates = [FoldPlan(count, hours * 3600)]
    else:
        lengths = [] if time is None else block_lengths(time, at_least=2 * count)
        candidates = [*(FoldPlan(count, length) for length in lengths), FoldPlan(count)]
    for plan in candidates:
        if plan.fills_evenly(time, group):
            return plan
    raise DataError(f"its {'groups' if grouped else 'time blocks'} cannot fill {count} folds evenly. Use finer ones.")


def usual_step(time: Array) -> int:
    """The seconds between a site's rows; 0 if there is only one time."""
    distinct = np.unique(time)
    return int(np.median(np.diff(distinct))) if len(distinct) > 1 else 0


def block_lengths(time: Array, at_least: int) -> list[int]:
    """Block lengths in seconds, longest first, that cut `time` into `at_least` blocks."""
    if not (step := usual_step(time)):
        return []
    instants, wanted = np.sort(time), max(DAY, _READINGS_PER_BLOCK * step)
    longest = min((length for length in _BLOCK_SECONDS if length >= wanted), default=_BLOCK_SECONDS[0])
    return [
        length
        for length in _BLOCK_SECONDS
        if length <= longest and np.count_nonzero(np.diff(instants // length)) + 1 >= at_least
    ]
