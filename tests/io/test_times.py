from datetime import date, time

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drol.errors import DataError
from drol.rows.times import read_clock


def read(*columns, timezone="UTC", **formats):
    parts = [pd.Series(cells if isinstance(cells, list) else [cells], name=f"c{n}") for n, cells in enumerate(columns)]
    return list(read_clock(parts, timezone, **formats))


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["14JUL2021:18:00:00"], {}),
        (["14/Jul/2021:20:00:00 +0200"], {}),
        (["2021-07-14 14:00:00 EDT"], {}),
        (["2021-07-14 2:00 PM EDT"], {}),
        (["Wed Jul 14 20:00:00 +0200 2021"], {}),
        (["2021-07-15 02:00:00 UTC+8"], {}),
        (["2021-07-14 18:00 BST"], {"timezone": "Europe/London"}),
        (["2021-07-14 18:00 CST"], {"timezone": "Asia/Shanghai"}),
        ([1626285600], {}),
        (["1626285600000"], {}),
        ([1626278400], {"timezone": "Europe/Berlin", "pattern": "unix"}),
        ([44391.75], {"pattern": "excel"}),
        (["44391,75"], {"pattern": "excel"}),
        (["21/07/14 18:00"], {"date_order": "year_first"}),
        (["21/07/14 18:00"], {"pattern": "%y/%m/%d %H:%M"}),
        (["2021-07-14 18:00"], {"pattern": "%y/%m/%d %H:%M"}),
        (["2021-07-14", "18:00"], {}),
        (["14/07/2021", "6:00 pm"], {}),
        (["14.07.2021", "18.00.00"], {}),
        ([date(2021, 7, 14), time(18)], {}),
        ([20210714, 18], {}),
        ([2021, 7, 14, "1800"], {}),
        ([2021, 7, 14, "18:00"], {}),
        ([2021, 7, 14, 18, 0], {}),
        ([2021, 195, 1800], {"pattern": "%Y %j %H%M"}),
    ],
)
def test_one_time_in_many_spellings(cells, options):
    assert read(*cells, **options) == [pd.Timestamp("2021-07-14 18:00")]


@pytest.mark.parametrize(
    "cells",
    [["31/12/2021 24:00"], ["2021-12-31T24:00:00Z"], ["2021-12-31", "24:00"], [2021123124], [2021, 12, 31, 2400]],
)
def test_24_hours_end_the_day(cells):
    assert read(*cells) == [pd.Timestamp("2022-01-01")]


def test_iso_weeks_start_on_monday_and_may_start_in_the_year_before():
    assert read(["2020-W01", "2020-W53-7"]) == [pd.Timestamp("2019-12-30"), pd.Timestamp("2021-01-03")]


def test_a_blank_part_gives_no_time():
    assert read([2021, None], [7, 8]) == [pd.Timestamp("2021-07-01"), pd.NaT]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([["21/07/14", "21/07/15", "21/07/16"]], "day and year cannot be told apart.*year_first"),
        ([44391.75], "Excel serial dates, set `formats: {time: excel}`"),
        (["2021-07-14 18:00 IST"], "If IST is a time zone, set `timezone`"),
        ([2021.5], "set `formats.time`"),
        ([[2021071418, 2021071419, 2021071499]], "'2021071499' in data row 3"),
        ([pd.Timestamp("9999-12-31")], "not between the years"),
        ([2021, 195], "strftime pattern"),
        ([2021, 7, 14, 37], "no time of day"),
        (["2021-07-14", 0.75], "share of a day"),
        (["2021-07-14", "18.30"], "hours and minutes"),
    ],
)
def test_what_is_ambiguous_or_implausible_is_refused(cells, message):
    with pytest.raises(DataError, match=message):
        read(*cells)


@given(
    st.dates(date(2001, 1, 1), date(2026, 1, 1)),
    st.integers(1, 400),
    st.sampled_from(["D", "W", "MS", "ME"]),
    st.sampled_from(["%y/%m/%d", "%d/%m/%y", "%m/%d/%y", "%d.%m.%Y", "%m-%d-%Y"]),
)
def test_numeric_dates_are_read_rightly_or_not_at_all(start, count, step, pattern):
    days = pd.date_range(start, periods=count if step in "DW" else count % 100 + 1, freq=step)
    try:
        assert read(list(days.strftime(pattern))) == list(days)
    except DataError as error:
        assert "cannot be told apart" in str(error)
        assert step != "D" or count < 31 or pattern.startswith("%y")
