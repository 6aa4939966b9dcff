"""How far the data reach, in time: which periods are finished, archived or withdrawn."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np

from drol import limits
from drol.maths import Array
from drol.project.ledger import Fit, Span
from drol.project.periods import Calendar

_EDGE = 0.05  # share of a period that may lack rows at either end
_LONG_GAP = (31, 5)  # at least this many days, and this many of the data's usual steps
_STRAY_DAYS = 2
_STRAY_SHARE = 0.05


@dataclass(frozen=True)
class Extent:
    calendar: Calendar
    periods: tuple[int, ...]  # those with a row of any site, in order
    end: datetime  # the last such row
    labelled: Mapping[int, Span]  # the sources' labelled rows, by period
    step: timedelta = timedelta(days=1)  # between days that have such rows

    def is_finished(self, period: int, now: datetime) -> bool:
        """Whether the period is over, and the sources' labels reach its end or beyond."""
        if self.calendar.kind == "all":
            return True
        end = self.calendar.start(period + 1)
        return end <= now and any(span.last >= end - self._slack for span in self.labelled.values())

    def upcoming(self) -> int:
        """The period that the next rows will fall in."""
        period = self.calendar.containing(self.end)
        return period + 1 if self.end >= self.calendar.start(period + 1) - self._slack else period

    def is_archived(self, fit: Fit) -> bool:
        """Whether the oldest files, with all or the first of this period's rows, have left the data."""
        if fit.labelled is None or self.calendar.kind == "all" or self._oldest is None:
            return False
        period = self.calendar.parse(fit.period)
        if period == self._oldest and fit.finished:
            return fit.labelled.first < self.labelled[period].first - self._slack
        return period < self._oldest

    def is_withdrawn(self, fit: Fit) -> bool:
        """Whether rows that the fit rests on, or that called for it, were taken out of the middle or the end."""
        if fit.reach is None:
            return False
        gone = [period for period in map(self.calendar.parse, fit.trained_on) if period not in self.labelled]
        return self.end < fit.reach - self._slack or (self._oldest is not None and max(gone, default=0) > self._oldest)

    @property
    def _oldest(self) -> int | None:
        """A few rows with a wrong early date do not make a period the oldest."""
        return min(
            (period for period, span in self.labelled.items() if span.rows >= limits.MIN_SOURCE_ROWS), default=None
        )

    @property
    def _slack(self) -> timedelta:
        return max(self.step, _EDGE * self.calendar.length)


def days_apart(days: Array) -> int:
    """The number of days between these ascending day numbers, at the upper quartile."""
    return int(np.quantile(np.diff(days), 0.75, method="lower")) if len(days) > 1 else 1


def first_stray_day(days: Array, rows: Array, today: int) -> int | None:
    """Where a tail of wrongly dated rows begins: after a long gap, and either tiny or in the future.

    `days` are ascending day numbers, and `rows` the number of rows on each.
    """
    least_days, least_steps = _LONG_GAP
    gaps = np.flatnonzero(np.diff(days) > max(least_days, least_steps * days_apart(days))) + 1
    end = len(days)
    for start in gaps[::-1]:
        count = rows[start:end].sum()
        tiny = (end - start <= _STRAY_DAYS or count < limits.MIN_TARGET_ROWS) and count < _STRAY_SHARE * rows.sum()
        if not tiny and not days[0] <= today < days[start]:
            break
        end = int(start)
    return int(days[end]) if end < len(days) else None
