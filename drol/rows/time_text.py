"""Times as people and programs spell them. What two readings explain is refused, never guessed."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from drol.errors import DataError

YEARS = (1800, 2200)
_NAMED_FORMATS = ("unix", "unix_ms", "excel")

_OFFSET = r"(?i).*\d:\d\d(?:[.,]\d+)?\s*(?:[ap]m\s*)?(?:z|utc|gmt|[+-]\d\d?(?::?\d\d)?)(?: \d{4})?"
_THREE_NUMBERS = r"^(\d{1,2})[-/. ](\d{1,2})[-/. ](\d{4}|\d{2})(\D.*)?$"
_ORDERS = {"day_first": (2, 1, 0), "month_first": (2, 0, 1), "year_first": (0, 1, 2)}  # where year, month and day are
_END_OF_DAY = r"[ T]24:00(?::00|[^:]|$)"
_DIGIT_FORMATS = {4: "%Y", 6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_UNIX_PER_SECOND = {9: 1, 10: 1, 13: 10**3, 16: 10**6, 19: 10**9}  # by the number of digits
_EXCEL_1970 = 25_569
# Hours from UTC. CST, IST and BST mean several zones, so only the config's own zone can explain them.
_ZONES = {"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "WET": 0, "WEST": 1}
_ZONES |= {"CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}


def parse_times(text: pd.Series, timezone: str | None, date_order: str | None, pattern: str | None) -> pd.Series:
    """Naive local times; NaT for what is none."""
    if pattern in _NAMED_FORMATS and text.str.fullmatch(r"-?[\d.,]+").any():
        numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
        if pattern == "excel":
            return _from_seconds((numbers - _EXCEL_1970) * 86_400 + 0.5)
        return _local(_from_seconds(numbers / (1000 if pattern == "unix_ms" else 1)), timezone)
    ends_day = text.str.contains(_END_OF_DAY)
    text = text.mask(ends_day, text[ends_day].str.replace("24:00", "00:00", n=1))
    if pattern and pattern not in _NAMED_FORMATS:
        times = pd.to_datetime(text, format=pattern, errors="coerce", utc=True).dt.tz_localize(None)
        times = _local(times, timezone) if re.search("%[zZ]", pattern) else times
        if times.isna().all() and text.str.match(r"\d{4}-\d\d-\d\d").all():  # another file may be plain
            times = _from_words(text, timezone, date_order)
    elif text.str.fullmatch(r"\d+(\.\d+)?").all():
        times = _from_digits(text, timezone)
    else:
        times = _from_words(text, timezone, date_order)
    return times + pd.to_timedelta(ends_day.astype(int), unit="D")


def advice(text: str, pattern: str | None) -> str:
    """What to do about a cell that `parse_times` could not read."""
    if pattern:
        return f"It does not fit `formats.time`, which is {pattern!r}."
    if re.fullmatch(r"[2-6]\d{4}([.,]\d+)?", text):
        return "If these are Excel serial dates, set `formats: {time: excel}`."
    if (zone := re.search(r"\d ?([A-Z]{3,5})$", text)) and zone[1] not in (*_ZONES, "UTC", "GMT"):
        return f"If {zone[1]} is a time zone, set `timezone` to a place that uses it."
    return "Write dates as YYYY-MM-DD, or set `formats.time` to a strftime pattern, unix, unix_ms or excel."


def find_date_order(column: pd.Series) -> str | None:
    """The order of day, month and year in dates such as 30/06/13; None if there are no such dates."""
    parts = column.dropna().astype("str").str.strip().str.extract(_THREE_NUMBERS).dropna(subset=[0])
    parts = parts[[0, 1, 2]].drop_duplicates()
    if parts.empty:
        return None
    first, second = parts[0].astype(int), parts[1].astype(int)
    dates = {order: pd.to_datetime(_iso(parts, order), format="ISO8601", errors="coerce") for order in _ORDERS}
    order = "month_first" if (second > 12).any() else "day_first"
    may_be_year_first = (parts[0].str.len() == 2).all() and dates["year_first"].notna().all()
    if may_be_year_first and dates[order].isna().mean() > 0.2:
        return "year_first"
    if (first > 12).any() == (second > 12).any() and (first != second).any():
        example, orders = column[(first != second).idxmax()], ["day_first", "month_first"]
        raise _ambiguous("day and month", example, orders + ["year_first"] * bool(may_be_year_first))
    if may_be_year_first and not _is_likelier(dates[order].dropna(), dates["year_first"]):
        raise _ambiguous("day and year", column[parts.index[0]], ["year_first", order])
    return order


def _is_likelier(dates: pd.Series, rival: pd.Series) -> bool:
    """Days that are taken for years spread far wider. Years that are taken for days bunch, with holes between."""
    gaps, rival_gaps = (np.diff(np.unique(each.to_numpy("datetime64[D]"))).astype(int) for each in (dates, rival))
    if not len(gaps) or not len(rival_gaps):
        return bool(dates.equals(rival))
    holes, rival_holes = (each.mean() / np.median(each) for each in (gaps, rival_gaps))
    return bool(2 * gaps.sum() < rival_gaps.sum() and (holes < 2 * rival_holes or 20 * gaps.sum() < rival_gaps.sum()))


def _ambiguous(what: str, example: str, orders: list[str]) -> DataError:
    others = " or ".join(f"`{order}`" for order in orders[1:])
    return DataError(
        f"{what} cannot be told apart in dates such as {example!r}. Set `formats: {{date_order: {orders[0]}}}` or "
        f"{others} in the config, give `formats.time` a strftime pattern, or write dates as YYYY-MM-DD."
    )


def _iso(parts: pd.DataFrame, order: str) -> pd.Series:
    year, month, day = (parts[position] for position in _ORDERS[order])
    number = year.astype(int)
    number = number.mask(number < 69, number + 2000).mask(number.between(69, 99), number + 1900)
    return number.astype("str") + "-" + month.str.zfill(2) + "-" + day.str.zfill(2)


def _from_digits(text: pd.Series, timezone: str | None) -> pd.Series:
    widths = text.str.replace(r"\.\d+", "", regex=True).str.len()
    width, times = int(widths.median()), pd.Series(pd.NaT, text.index, "datetime64[s]")
    if width in _DIGIT_FORMATS:
        ends_day = text.str.fullmatch(r"\d{8}240*")
        plain = text.mask(ends_day, text.str[:8].str.pad(width, "right", "0")).where(text.str.len() == width)
        times = pd.to_datetime(plain, format=_DIGIT_FORMATS[width], errors="coerce")
        times += pd.to_timedelta(ends_day.astype(int), unit="D")
    if width in _UNIX_PER_SECOND and (times.dt.year >= 1900).mean() < 0.5:
        seconds = pd.to_numeric(text) / _UNIX_PER_SECOND[width]
        return _local(_from_seconds(seconds.where(seconds.between(6e8, 2.2e9))), timezone)  # 1989 to 2039
    return times


def _from_seconds(seconds: pd.Series) -> pd.Series:
    return pd.to_datetime(np.floor(seconds.where(seconds.abs() < 1e11)), unit="s").astype("datetime64[s]")


def _local(utc: pd.Series, timezone: str | None) -> pd.Series:
    return utc.dt.tz_localize("UTC").dt.tz_convert(timezone or "UTC").dt.tz_localize(None)


def _from_words(text: pd.Series, timezone: str | None, date_order: str | None) -> pd.Series:
    if not text.str.fullmatch(r"\d{4}-\d\d-\d\d([ T][\d:.]+)?").all():
        text = _respelled(text, timezone, date_order)
    times = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True).astype("datetime64[us, UTC]")
    weeks = text[times.isna()].str.extract(r"(?i)^(\d{4})-?W(\d\d?)(?:-?([1-7]))?$").dropna(subset=[0])
    if len(weeks):
        spelled = weeks[0] + " " + weeks[1] + " " + weeks[2].fillna("1")
        times[weeks.index] = pd.to_datetime(spelled, format="%G %V %u", errors="coerce", utc=True)
    # "3 March 2015", "03MAR15" or "2015-03-03 4:00 PM"
    worded = times.isna() & text.str.contains(r"\d{4}\D|\D\d{4}|\d\W?[A-Za-z]{3,}\W?\d\d")
    worded &= ~text.str.match(r"\d{4}\W(1[3-9]|[2-9]\d)")  # that parser would swap a month above 12 with the day
    worded &= ~text.str.fullmatch(r"[\d.,]+") | (text.str.count(r"\.") > 1)
    times[worded] = pd.to_datetime(text[worded], format="mixed", errors="coerce", utc=True)
    times = times.dt.tz_localize(None)
    return times.mask(text.str.fullmatch(_OFFSET), _local(times, timezone))


def _respelled(text: pd.Series, timezone: str | None, date_order: str | None) -> pd.Series:
    """With the year first, SAS's colon after the date as a space, and a zone's name as its offset."""
    if text.str.match(_THREE_NUMBERS).any():
        parts = text.str.extract(_THREE_NUMBERS).dropna(subset=[0])
        iso = _iso(parts, date_order or find_date_order(text) or "") + parts[3].fillna("")
        text = iso.reindex(text.index).fillna(text)
    text = text.str.replace(r"^(\d+\W?[A-Za-z]{3}\W?\d+):", r"\1 ", regex=True)
    text = text.str.replace(r"(?:UTC|GMT)([+-]\d)", r"\1", regex=True)  # that parser would turn the sign round
    if text.str.contains(r"[\dM] ?[A-Z]{3,5}$").any():
        own = [datetime(datetime.now().year, month, 1, tzinfo=ZoneInfo(timezone or "UTC")) for month in (1, 7)]
        offsets = {name: f"{hours:+03d}00" for name, hours in _ZONES.items()}
        for name, offset in (offsets | {f"{time:%Z}": f"{time:%z}" for time in own}).items():
            text = text.str.replace(rf"([\dM]) ?{re.escape(name)}$", rf"\1 {offset}", regex=True)
    return text
