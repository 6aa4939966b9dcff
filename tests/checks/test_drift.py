import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.drift_cases import FAULTS, alerts_on, series
from drol.checks.series import jump
from drol.checks.windows import window_for
from drol.maths.folds import DAY, WEEK, YEAR


@pytest.mark.parametrize("rows", [200, 2_160])
def test_stationary_dependent_series_rarely_alert(rows):
    assert sum(bool(alerts_on(*series(seed, rows))) for seed in range(100)) <= 5


def test_a_tiny_shift_in_a_huge_sample_is_no_alert():
    reference, recent = series(0, 200_000, carry=0)
    assert not alerts_on(reference, recent.assign(temperature=recent.temperature + 0.02 * recent.temperature.std()))


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught_and_named(fault):
    for seed in range(10):
        reference, recent = series(seed, 2_160)
        (alert,) = alerts_on(reference, recent.assign(temperature=FAULTS[fault](recent.temperature)))
        assert (alert.site, alert.subject) == ("site", "temperature")
        assert "'temperature'" in alert.message


@pytest.mark.parametrize(("step", "days"), [(60, 30), (3600, 30), (DAY, 45), (WEEK, 315), (31 * DAY, 365)])
def test_the_window_follows_the_cadence(step, days):
    assert window_for(step) // DAY == days and window_for(YEAR) > 11 * YEAR


def winds(shares, names="NESW", seed=0):
    drawn = np.random.default_rng(seed).choice(list(names), 300, p=shares)
    return pd.DataFrame({"wind": pd.Categorical(drawn)})


@pytest.mark.parametrize(
    ("recent", "said"),
    [
        (winds([0.25] * 4, "1234", 1), "never seen here before in 100%"),
        (winds([0.85, 0.05, 0.05, 0.05], seed=1), "is 'N' in 8"),
        (winds([0.3, 0.2, 0.25, 0.25], seed=1), None),
    ],
)
def test_categories_that_are_renamed_or_change_their_shares_alert(recent, said):
    found = alerts_on(winds([0.25] * 4), recent)
    assert [said in alert.message for alert in found] == ([True] if said else [])


@pytest.mark.parametrize(("factor", "fault"), [(0.1, "narrower"), (10, "wider")])
def test_a_change_of_spread_alone_alerts(factor, fault):
    reference, recent = series(0, 720, carry=0.5)
    (alert,) = alerts_on(reference, recent.assign(dew=factor * recent.dew))
    assert (alert.subject, alert.fault) == ("dew", fault)


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from([1e-6, 1, 1e6]), st.sampled_from([0, -40, 1e4]), st.booleans())
def test_the_units_that_a_feature_always_had_change_nothing(seed, scale, zero, is_faulty):
    reference, recent = (frame.drop(columns="rain") for frame in series(seed, 720))
    recent = recent.assign(dew=recent.dew + 20 * is_faulty)
    plain, converted = alerts_on(reference, recent), alerts_on((reference + zero) * scale, (recent + zero) * scale)
    assert [(alert.subject, alert.fault) for alert in plain] == [(alert.subject, alert.fault) for alert in converted]


def test_an_offset_in_a_slow_series_shows_as_a_jump_and_one_wild_value_does_not():
    walk = pd.Series(np.random.default_rng(0).normal(0, 0.1, 400).cumsum())
    offset = walk + 1.5 * (walk.index >= 350)
    assert jump(offset, [walk], 300) == (350, pytest.approx(1.5, abs=0.3))
    assert jump(offset, [offset], 300) is jump(offset, [], 360) is jump(walk + 9 * (walk.index == 350), [], 300) is None
