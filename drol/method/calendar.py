"""What a row's time tells a model: the time of year, the day of the week and the hour."""

import numpy as np

from drol.errors import DataError
from drol.maths import Array
from drol.maths.folds import DAY, WEEK, YEAR

SEASON = "time of year"
_NEARLY_A_YEAR = 350 * DAY
_STAND_INS = 12
_PARTS = {  # each column is on about the scale of a standardised feature
    SEASON: lambda time: [1.4 * wave(2 * np.pi * (time % YEAR) / YEAR) for wave in (np.sin, np.cos)],
    "weekday": lambda time: [((time // DAY + 3) % 7 - 3) / 2],  # 1970 began on a Thursday
    "hour": lambda time: [(time % DAY / 3600 - 12) / 7],
}


def learnable_parts(time: Array | None) -> tuple[str, ...]:
    """The parts that these times come round to again. With less than a year, the time of year would extrapolate."""
    if time is None:
        return ()
    span, days = np.ptp(time), np.unique(time // DAY)
    repeats = {
        SEASON: span >= _NEARLY_A_YEAR,
        "weekday": span >= 2 * WEEK and len(days) > 1 and np.median(np.diff(days)) < 7,
        "hour": span >= 2 * DAY and np.ptp(time % DAY) > 0,
    }
    return tuple(part for part in _PARTS if repeats[part])


def with_calendar(inputs: Array, time: Array | None, parts: tuple[str, ...]) -> Array:
    if not parts:
        return inputs
    if time is None:
        raise DataError("The model has learned from the calendar, so it needs each row's time.")
    return np.column_stack([inputs, *(column for part in parts for column in _PARTS[part](time))])


def usual_hours(time: Array) -> Array:
    """Times of day, in seconds, that stand for these rows'."""
    return np.quantile(time % DAY // 3600, (np.arange(_STAND_INS) + 0.5) / _STAND_INS, method="nearest") * 3600


def stand_in_times(span: tuple[int, int], hours: Array) -> Array:
    """Instants spread over a span's days, its weekdays and those hours."""
    days = np.linspace(*span, 2 * len(hours) + 1)[1::2].astype(np.int64) // DAY
    return days * DAY + hours[np.arange(len(hours)) * 5 % len(hours)]
