"""One or several time columns as readings of the local clock."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api import types

from drol.errors import DataError
from drol.rows.time_text import YEARS, advice, parse_times
from drol.rows.values import BLANKS, read_numbers, row_number

_CLOCK = r"(?i)^(\d{1,2})[:.](\d\d)(?:[:.](\d\d)(?:[.,]\d+)?)? ?(?:([ap])\.?m\.?)?$"
_CLOCK_PARTS = ((24, 3600), (59, 60), (60, 1))  # the greatest hour, minute and second, and the length of each


def read_clock(
    parts: Sequence[pd.Series], timezone: str | None, date_order: str | None = None, pattern: str | None = None
) -> pd.Series:
    """From one column of times, or from a date and a time of day, each of which may be in parts."""
    if len(parts) == 1:
        return read_times(parts[0], timezone, date_order, pattern)
    if pattern and "%" in pattern:
        joined = _text(parts[0]).str.cat(list(map(_text, parts[1:])), sep=" ")
        return read_times(joined.rename(", ".join(str(part.name) for part in parts)), timezone, None, pattern)
    if not pattern and _text(parts[0].dropna().drop_duplicates()).str.fullmatch(r"\d{1,4}|\D*").all():
        dates, clock = _dates_from_parts(parts[:3]), parts[3:]
    else:  # a date column's zone, if it has one, is only how it was stored
        dates, clock = read_times(parts[0], None, date_order, pattern).dt.floor("D"), parts[1:]
    seconds = _seconds_of_day([part.where(dates.notna()) for part in clock]) if clock else 0
    return (dates + pd.to_timedelta(seconds, unit="s")).astype("datetime64[s]")


def read_times(
    column: pd.Series, timezone: str | None, date_order: str | None = None, pattern: str | None = None
) -> pd.Series:
    """Naive local times, NaT where blank. Times with an offset are converted; times without are local already.

    Nothing is ever localised, so an hour that daylight saving repeats or skips loses no row.
    """
    if types.is_datetime64_any_dtype(column):
        if column.dt.tz is not None:
            column = (column.dt.tz_convert(timezone) if timezone else column).dt.tz_localize(None)
        times = column.astype("datetime64[s]")
        if (wrong := (times < f"{YEARS[0]}") | (times >= f"{YEARS[1] + 1}")).any():
            raise _refusal(column, wrong, f"which is not between the years {YEARS[0]} and {YEARS[1]}. Correct it.")
        return times
    codes, distinct = pd.factorize(column)
    text = _text(pd.Series(distinct))
    # A cell with no digit, such as "Total", is no time at all; its row is dropped and counted.
    text = text[text.str.contains(r"\d") & ~text.str.lower().isin(BLANKS)]
    parsed = parse_times(text, timezone, date_order, pattern) if len(text) else pd.Series(dtype="datetime64[s]")
    if (wrong := parsed.isna() | ~parsed.dt.year.between(*YEARS)).any():
        first = wrong.idxmax()
        raise _refusal(column, pd.Series(codes == first), f"which is no date. {advice(text[first], pattern)}")
    lookup = parsed.reindex(range(len(distinct) + 1)).to_numpy("datetime64[s]")
    return pd.Series(lookup[codes], column.index)


def _text(column: pd.Series) -> pd.Series:
    return column.astype("str").str.strip().str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)


def _refusal(column: pd.Series, wrong: pd.Series, why: str) -> DataError:
    marked = wrong.to_numpy()
    found = str(column[marked].iloc[0]).strip()
    return DataError(f"column {column.name!r} holds {found!r} in data row {row_number(column, marked)}, {why}")


def _dates_from_parts(parts: Sequence[pd.Series]) -> pd.Series:
    dated = parts[0].notna() if types.is_numeric_dtype(parts[0]) else parts[0].astype("str").str.contains(r"\d")
    numbers = read_numbers({str(part.name): part.where(dated) for part in parts}, {})
    frame = pd.DataFrame({"month": 1, "day": 1, **dict(zip(("year", "month", "day"), numbers.values(), strict=False))})
    complete = frame.dropna()
    dates = pd.to_datetime(complete, errors="coerce")
    wrong = dates.isna() | ~complete["year"].between(*YEARS) | (complete["month"] > 12) | (complete["day"] > 31)
    if wrong.any():
        first = wrong.idxmax()
        found = ", ".join(f"{name} {values[first]:g}" for name, values in numbers.items())
        raise DataError(
            f"data row {row_number(parts[0], frame.index == first)} has {found}, which is no date. List the parts "
            "from the year down, or describe them with a strftime pattern, such as `formats: {time: '%Y %j'}`."
        )
    return dates.reindex(frame.index).astype("datetime64[s]").set_axis(parts[0].index)


def _seconds_of_day(parts: Sequence[pd.Series]) -> pd.Series:
    """From a clock such as 13:30 or 1330, or from the hour, minute and second. 24:00 ends the day."""
    first = parts[0]
    if types.is_timedelta64_dtype(first):
        return first.dt.total_seconds()
    if types.is_datetime64_any_dtype(first):  # a spreadsheet puts a clock on some day
        return (first - first.dt.floor("D")).dt.total_seconds()
    if not types.is_numeric_dtype(first) and _text(first.drop_duplicates()).str.contains(r":|\.\d\d\.").any():
        fields = _text(first).str.extract(_CLOCK)
        hour, minute, second = (fields[position].astype(float) for position in range(3))
        hour = hour.where(fields[3].isna(), hour % 12 + 12 * (fields[3].str.lower() == "p"))
        numbers = [hour.mask(hour.isna() & _text(first).str.contains(r"\d"), np.inf), minute, second.fillna(0)]
    else:
        values = read_numbers({str(part.name): part for part in parts}, {}).values()
        numbers = [pd.Series(column, first.index) for column in values]
        if len(parts) == 1 and numbers[0].max() >= 100 and not (numbers[0] % 5).any():
            numbers = [numbers[0] // 100, numbers[0] % 100]
        elif (odd := ((numbers[0] * 12).round(1) % 1 > 0) | (numbers[0] > 0) & (numbers[0].max() < 1)).any():
            raise _refusal(first, odd, "which may be hours, hours and minutes, or a share of a day. Write it as HH:MM.")
    seconds = pd.Series(0.0, first.index)
    for position, (number, (most, length)) in enumerate(zip(numbers, _CLOCK_PARTS, strict=False)):
        if (wrong := (number < 0) | (number > most)).any():
            why = "which is no time of day. List the date's columns, then a clock or the hour, minute and second."
            raise _refusal(parts[min(position, len(parts) - 1)], wrong, why)
        seconds += number * length
    return seconds
