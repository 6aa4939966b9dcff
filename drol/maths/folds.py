"""Deals whole time blocks, or whole groups, to folds."""

from dataclasses import dataclass

import numpy as np

from drol.errors import DataError
from drol.maths import Array

DAY = 86_400
YEAR = round(365.25 * DAY)
_BLOCK_SECONDS = (364 * DAY, 28 * DAY, 7 * DAY, DAY, 6 * 3600, 3600, 600, 60, 8)
_READINGS_PER_BLOCK = 4
_SHUFFLES = 32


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
        if np.bincount(plan.folds(time, group), minlength=count).min() >= len(group) / (3 * count):
            return plan
    raise DataError(f"its {'groups' if grouped else 'time blocks'} cannot fill {count} folds evenly. Use finer ones.")


def block_lengths(time: Array, at_least: int) -> list[int]:
    """Block lengths in seconds, longest first, that cut `time` into `at_least` blocks."""
    instants = np.sort(time)
    gaps = np.diff(instants)
    if not gaps.any():
        return []
    wanted = max(DAY, _READINGS_PER_BLOCK * np.median(gaps[gaps > 0]))
    longest = min((length for length in _BLOCK_SECONDS if length >= wanted), default=_BLOCK_SECONDS[0])
    return [
        length
        for length in _BLOCK_SECONDS
        if length <= longest and np.count_nonzero(np.diff(instants // length)) + 1 >= at_least
    ]
