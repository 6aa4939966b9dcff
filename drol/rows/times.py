"""Times, however they were spelled, as readings of the local clock."""

from collections.abc import Sequence

import pandas as pd
from pandas.api import types

from drol.errors import DataError
from drol.rows.values import BLANKS, read_numbers, row_number

TIME_PARTS = ("year", "month", "day", "hour", "minute", "second")
_OFFSET = r"(?i).*\d:\d\d(?:[.,]\d+)?\s*(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?)"
_DAY_AND_MONTH = r"^(\d{1,2})[-/. ](\d{1,2})[-/. ](\d{4}|\d{2})(\D.*)?$"
_DIGIT_FORMATS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_YEARS = (1800, 2200)


def read_times(column: pd.Series, timezone: str | None, date_order: str | None = None) -> pd.Series:
    """Naive local times, NaT where blank. Times with an offset are converted; times without are local already.

    Nothing is ever localised, so an hour that daylight saving repeats or skips loses no row.
    """
    if types.is_datetime64_any_dtype(column):
        if column.dt.tz is not None:
            column = (column.dt.tz_convert(timezone) if timezone else column).dt.tz_localize(None)
        return column.astype("datetime64[s]")
    codes, distinct = pd.factorize(column)
    text = pd.Series(distinct).astype("str").str.strip().str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
    # A cell with no digit, such as "Total", is no time at all; its row is dropped and counted.
    text = text[text.str.contains(r"\d") & ~text.str.lower().isin(BLANKS)]
    parsed = _parse(text, timezone, date_order) if len(text) else pd.Series(dtype="datetime64[s]")
    wrong = parsed.isna() | ~parsed.dt.year.between(*_YEARS)
    if wrong.any():
        first = wrong.idxmax()
        raise DataError(
            f"column {column.name!r} holds {text[first]!r} in data row {row_number(column, codes == first)}, "
            "which is no date. Write dates as YYYY-MM-DD, with or without a time of day."
        )
    lookup = parsed.reindex(range(len(distinct) + 1)).to_numpy("datetime64[s]")
    return pd.Series(lookup[codes], column.index)


def read_clock(parts: Sequence[pd.Series], timezone: str | None, date_order: str | None) -> pd.Series:
    """Local times from a config's time columns: one of times, or several of their parts."""
    return read_times(parts[0], timezone, date_order) if len(parts) == 1 else _times_from_parts(parts)


def _times_from_parts(parts: Sequence[pd.Series]) -> pd.Series:
    """Local times from columns of year, month, day, hour and so on, in that order."""
    dated = ~parts[0].astype("str").str.fullmatch(r"\D*") if not types.is_numeric_dtype(parts[0]) else parts[0].notna()
    numbers = read_numbers({str(part.name): part.where(dated) for part in parts}, {})
    frame = pd.DataFrame({"month": 1, "day": 1, **dict(zip(TIME_PARTS, numbers.values(), strict=False))})
    complete = frame.dropna()
    times = pd.to_datetime(complete, errors="coerce")
    wrong = times.isna() | ~complete["year"].between(*_YEARS)
    if wrong.any():
        first = wrong.idxmax()
        found = ", ".join(f"{name} {values[first]:g}" for name, values in numbers.items())
        raise DataError(
            f"data row {row_number(parts[0], frame.index == first)} has {found}, which is no date. "
            "List the parts from the year down."
        )
    return times.reindex(frame.index).astype("datetime64[s]").set_axis(parts[0].index)


def _parse(text: pd.Series, timezone: str | None, date_order: str | None) -> pd.Series:
    if text.str.fullmatch(r"\d+").all():
        width = int(text.str.len().median())
        if width not in _DIGIT_FORMATS:
            return pd.Series(pd.NaT, text.index, "datetime64[s]")
        return pd.to_datetime(text.where(text.str.len() == width), format=_DIGIT_FORMATS[width], errors="coerce")
    text = _year_first(text, date_order)
    zoned = text.str.fullmatch(_OFFSET)
    times = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True).astype("datetime64[us, UTC]")
    worded = times.isna() & text.str.contains(r"\d{4}|\d+\W[A-Za-z]{3,}\W\d+")  # "3 March 2015", "2015-03-03 4:00 PM"
    worded &= ~text.str.match(r"\d{4}\W(1[3-9]|[2-9]\d)")  # that parser would swap a month above 12 with the day
    times[worded] = pd.to_datetime(text[worded], format="mixed", errors="coerce", utc=True)
    return times.dt.tz_localize(None).mask(zoned, times.dt.tz_convert(timezone or "UTC").dt.tz_localize(None))


def find_date_order(column: pd.Series) -> str | None:
    """Whether the day or the month comes first in dates such as 30/06/2013; None if there are no such dates."""
    parts = column.dropna().astype("str").str.strip().str.extract(_DAY_AND_MONTH).dropna(subset=[0])
    if parts.empty:
        return None
    first, second = parts[0].astype(int), parts[1].astype(int)
    if (first > 12).any() == (second > 12).any() and (first != second).any():
        raise DataError(
            f"day and month cannot be told apart in dates such as {column[(first != second).idxmax()]!r}. "
            "Set `formats: {date_order: day_first}` or `month_first` in the config, or write dates as YYYY-MM-DD."
        )
    return "month_first" if (second > 12).any() else "day_first"


def _year_first(text: pd.Series, date_order: str | None) -> pd.Series:
    """Rewrite 30/06/2013 as 2013-06-30."""
    if not text.str.match(_DAY_AND_MONTH).any():
        return text
    parts = text.str.extract(_DAY_AND_MONTH).dropna(subset=[0])
    day, month = (parts[0], parts[1]) if (date_order or find_date_order(text)) == "day_first" else (parts[1], parts[0])
    year = parts[2].astype(int)
    year = year.mask(year < 69, year + 2000).mask(year.between(69, 99), year + 1900)
    rewritten = year.astype("str") + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + parts[3].fillna("")
    return rewritten.reindex(text.index).fillna(text)
