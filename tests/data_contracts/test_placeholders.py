import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drol import DrolWarning
from drol.rows.placeholders import find_placeholders
from tests import samples
from tests.harness import Project

RNG = np.random.default_rng(0)
COLUMNS = {
    "concentration": RNG.lognormal(3.5, 0.9, 2000).round(),
    "temperature": RNG.normal(8, 11, 2000).round(1),
    "pressure": RNG.normal(1008, 9, 2000).round(),
    "rain": np.where(RNG.random(2000) < 0.9, 0, RNG.exponential(2, 2000).round(1)),
    "sales of a shop that closes": np.where(RNG.random(2000) < 0.1, 0, RNG.normal(5000, 100, 2000)),
    "humidity": RNG.normal(85, 12, 2000).clip(5, 99).round(),
    "flag": 100.0 * (RNG.random(2000) < 0.01),
    "grade": RNG.choice([-1.0, 0, 1, 2], 2000, p=[0.02, 0.8, 0.1, 0.08]),
    "a day's rain in each hour": np.repeat(np.append(61.0, RNG.exponential(1, 90).round(1)), 24),
    "elevation": np.full(2000, 999.0),
}


@given(st.sampled_from(list(COLUMNS)), st.integers(1, 2000))
def test_real_columns_have_none(name, rows):
    assert not find_placeholders(COLUMNS[name][:rows])


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize(("value", "count"), [(-999, 1), (-9999.9, 3000), (999999, 3)])
def test_nines_are_found(name, value, count):
    values = np.append(COLUMNS[name], [value] * count).astype(np.float32).astype(float)
    assert find_placeholders(values) == {value: count}


def test_other_placeholders_are_found_when_they_repeat():
    assert find_placeholders(np.append(COLUMNS["temperature"], [-888, -777, 32767] * 4)) == dict.fromkeys(
        [-888, -777, 32767], 4
    )
    assert find_placeholders(np.append(COLUMNS["temperature"], [1e20] * 4)) == {1e20: 4}
    assert find_placeholders(np.append(COLUMNS["temperature"], [-500])) == {}
    assert find_placeholders(np.append(COLUMNS["concentration"], [-200] * 4)) == {-200: 4}
    assert find_placeholders(np.array([99.0, 40, 42])) == {}
    assert find_placeholders(np.full(50, -999.0)) == {-999: 50}


@pytest.mark.parametrize("rule", [{}, {"min": -5000}])
def test_one_is_refused_with_or_without_a_contract_until_it_is_declared(tmp_path, rule):
    rows = samples.network()
    project = Project(tmp_path, rows.assign(v=rows.v.mask(rows.index % 400 == 0, -999)), contract={"v": rule})
    assert "a, 2015-spring: column 'v' has 1 rows of -999, which looks like a placeholder" in project.refused(
        "validate"
    )
    for declared in ("missing_values", "real_values"):
        project.configure(contract={"v": {**rule, declared: [-999]}})
        assert project.run("validate").json["passed"]


def test_at_prediction_it_is_a_gap_with_a_warning(stored):
    rows = stored.rows[lambda rows: rows.site == "t"][-1:]
    found = stored.predict(pd.concat([rows.assign(u=-999.0), rows.assign(u=np.nan)]))
    assert found.prediction[0] == found.prediction[1] and "'u' is a placeholder" in found.warning[0]


def test_the_estimator_reads_it_as_a_gap_and_says_so():
    rows, at = samples.sources(), samples.target()

    def spoiled(frame, value):
        return frame.assign(u=frame.u.mask(frame.index % 9 == 0, value), y=frame.y.mask(frame.index % 7 == 0, value))

    model, with_gaps = (samples.fit(spoiled(rows, value), spoiled(at, value)) for value in (-999, np.nan))
    assert sum("look like placeholders (-999.0)" in note for note in model.notes_) == 3
    with pytest.warns(DrolWarning, match="34 values of 'u' look like placeholders"):
        assert model.predict(spoiled(at, -999)) == pytest.approx(with_gaps.predict(spoiled(at, np.nan)))
