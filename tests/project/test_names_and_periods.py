import re
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drol.errors import ConfigError
from drol.names import key, slug
from drol.project.periods import Calendar

calendars = st.builds(
    Calendar, st.sampled_from(["season", "quarter", "month", "year"]), st.sampled_from(["north", "south"])
)


@given(calendars, st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1)))
def test_every_moment_lies_in_one_period_whose_name_reads_back(calendar, moment):
    period = calendar.containing(moment)
    assert calendar.start(period) <= moment < calendar.start(period + 1)
    assert calendar.parse(calendar.name(period)) == period


def test_winter_takes_the_year_of_its_december():
    days = np.array(["2015-12-31", "2016-01-01", "2016-02-29", "2016-12-01"], "datetime64[s]")
    assert [Calendar().name(period) for period in Calendar().of(days)] == ["2015-winter"] * 3 + ["2016-winter"]
    assert Calendar("season", "south").name(Calendar().of(days)[0]) == "2015-summer"


@pytest.mark.parametrize("name", ["2015", "winter", "2015-Q1", "0000-spring", ""])
def test_a_wrong_period_name_shows_a_right_one(name):
    with pytest.raises(ConfigError, match="like 2015-winter"):
        Calendar().parse(name)


names = st.text(max_size=60) | st.text("aA -_/.é7", max_size=5)


@given(names, names)
def test_slugs_are_safe_and_differ_when_names_do(first, second):
    assert re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,52}", slug(first))
    assert (slug(first) == slug(second)) == (key(first) == key(second))


def test_spellings_that_are_one_name():
    assert len({key(name) for name in (7, 7.0, "7", " 7.0 ")}) == 1
    assert key("São Paulo") == key(" SA\u0303O  PAULO")
    assert slug("A b") != slug("a-b")
