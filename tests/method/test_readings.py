"""The sources' readings at the same time, through the estimator."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drol import DRoLClassifier, DrolError, DRoLRegressor, DrolWarning
from drol.maths.readings import nearest
from tests.samples import FEATURES, SLOPE, fit, rmse, shocked, site_rows, spoiled

pytestmark = pytest.mark.filterwarnings("ignore::drol.DrolWarning")
LATER = shocked(start="2015-06-01", seed=1, rows=400)
AT, GIVEN = LATER[LATER.site == "t"], LATER[LATER.site != "t"]


def fitted(rows, **settings):
    return fit(rows[rows.site != "t"], rows[rows.site == "t"], **settings)


def hearing(model, given=GIVEN):
    return model.with_readings(given[FEATURES], given.y, site=given.site, time=given.time)


def live(model, given=GIVEN, at=AT):
    return hearing(model, given).predict(at[FEATURES], time=at.time)


def spread(prediction, at=AT):
    """The error with the level apart, which readings cannot tell."""
    return np.std(prediction - at.y.to_numpy())


@pytest.fixture(scope="module")
def model():
    return fitted(shocked())


@pytest.mark.parametrize("settings", [{}, {"pooling": "none"}])
def test_readings_remove_the_shock_and_beat_their_own_mean(settings):
    model = fitted(shocked(), **settings)
    assert spread(model.predict(AT[FEATURES])) > 1.8
    assert spread(live(model)) < 0.5 < 1.5 < spread(AT.time.map(GIVEN.groupby("time").y.mean()).to_numpy())


def test_the_model_itself_is_unchanged_and_its_copy_keeps_the_readings(model):
    before, copy = model.predict(AT[FEATURES]), hearing(model)
    assert np.array_equal(model.predict(AT[FEATURES]), before) and copy.weights_.equals(model.weights_)
    assert np.array_equal(pickle.loads(pickle.dumps(copy)).predict(AT[FEATURES], time=AT.time), live(model))
    assert spread(copy.for_target(AT[FEATURES]).predict(AT[FEATURES], time=AT.time)) < 0.5


def test_only_the_sources_rows_are_read_in_any_order_and_one_hour_is_enough(model):
    expected = live(model)
    with_target = pd.concat([GIVEN, AT.assign(y="withheld")]).sample(frac=1, random_state=0)
    assert np.array_equal(live(model, with_target), expected)
    assert live(model, GIVEN[GIVEN.time == AT.time.iloc[7]], AT[7:8]) == pytest.approx(expected[7:8])
    assert live(model, pd.concat([GIVEN, GIVEN])) == pytest.approx(expected)


def test_with_folds_by_group_a_prediction_still_rests_on_its_own_times_readings_alone():
    past = shocked("abc")
    model = DRoLRegressor().fit(past[FEATURES], past.y, site=past.site, time=past.time, group=past.index % 50)
    assert live(model, GIVEN[GIVEN.time >= AT.time.iloc[7]])[7:] == pytest.approx(live(model)[7:])


def test_rows_with_no_reading_get_the_plain_prediction_and_interval(model):
    early = hearing(model, GIVEN[GIVEN.time < AT.time.iloc[100]])
    for call in ("predict", "predict_interval"):
        heard, plain = (getattr(each, call)(AT[FEATURES], time=AT.time) for each in (early, model))
        assert heard[100:] == pytest.approx(plain[100:]) and (heard[:100] != plain[:100]).all()
    assert np.array_equal(live(model, GIVEN[:0]), model.predict(AT[FEATURES], time=AT.time))


def test_intervals_narrow_with_the_number_of_readings_and_still_cover(model):
    widths = []
    for sites in ("", "a", "abcde"):
        low, high = hearing(model, GIVEN[GIVEN.site.isin(list(sites))]).predict_interval(AT[FEATURES], time=AT.time).T
        assert AT.y.between(low, high).mean() > 0.8
        widths.append(np.mean(high - low))
    assert widths[0] > 2 * widths[1] > 2.1 * widths[2]


def test_clocks_may_be_minutes_apart_at_the_fit_and_after_it(model):
    def jittered(rows):
        return rows.assign(time=rows.time + pd.to_timedelta(np.random.default_rng(0).integers(-7, 8, len(rows)), "min"))

    assert spread(live(model, jittered(GIVEN))) == pytest.approx(spread(live(model)), rel=0.05)
    assert spread(live(fitted(jittered(shocked())), jittered(GIVEN))) < 0.5


@pytest.mark.parametrize("wild", [40.0, 1e9, -999, np.inf, np.nan])
@pytest.mark.parametrize("sites", ["abcde", "ab", "a"])
def test_a_wild_reading_counts_as_none(model, wild, sites):
    given = GIVEN[GIVEN.site.isin(list(sites))]
    faulty = (given.site == "a") & (given.time.dt.hour == 3)
    assert live(model, given.assign(y=given.y.mask(faulty, wild))) == pytest.approx(live(model, given[~faulty]))


def test_an_event_that_all_sources_show_is_believed_unless_it_is_a_placeholder(model):
    assert np.mean(live(model, GIVEN.assign(y=GIVEN.y + 40)) - live(model)) > 35
    assert live(model, GIVEN.assign(y=-999)) == pytest.approx(model.predict(AT[FEATURES], time=AT.time))


def test_a_source_that_was_broken_at_the_fit_is_not_heard():
    model = fitted(spoiled(shocked(), "c", "times 1000"))
    assert np.array_equal(live(model), live(model, GIVEN[GIVEN.site != "c"])) and spread(live(model)) < 0.55


def test_readings_that_tell_nothing_change_nothing():
    model = fitted(shocked(size=0))
    assert np.array_equal(live(model), model.predict(AT[FEATURES], time=AT.time))


def test_sources_whose_features_track_the_targets_count_for_more():
    rng, parts = np.random.default_rng(0), []
    weather = {region: rng.normal(size=(1_200, 4)) for region in "NS"}
    for site, region in zip("abcdeft", "NNNSSSN", strict=True):
        own = site_rows(site, (0, 0, 0), 1_200, noise=0.2, step="h")
        own[FEATURES] = weather[region][:, :3] + 0.2 * own[FEATURES]
        parts.append(own.assign(y=own.y + own[FEATURES] @ SLOPE + 2 * weather[region][:, 3]))
    rows = pd.concat(parts)
    past, now = rows[rows.time < "2015-04-05"], rows[rows.time >= "2015-04-05"]
    at = now[now.site == "t"]
    assert spread(live(fitted(past), now, at), at) < 0.8  # equal weights cannot get under 1.4


@pytest.mark.parametrize("dated", [False, True])
def test_a_target_known_only_from_a_warmer_season_is_not_warmed_twice(dated):
    past, now = shocked(), shocked(start="2015-06-01", seed=1, shift=1.2)
    past, at = past[past.site != "t"], now[now.site == "t"]
    options = {
        "site": past.site,
        "time": past.time,
        "X_target": at[FEATURES],
        "time_target": at.time if dated else None,
    }
    assert rmse(live(DRoLRegressor().fit(past[FEATURES], past.y, **options), now, at), at) < 0.9


def test_a_classifier_takes_readings_in_its_own_labels():
    past, given = (rows.assign(y=np.where(rows.y > 2, "high", "low")) for rows in (shocked("abcde"), GIVEN))
    model = DRoLClassifier().fit(past[FEATURES], past.y, site=past.site, time=past.time)
    plain, heard = (
        np.mean((each.predict_proba(AT[FEATURES], time=AT.time)[:, 0] - (AT.y > 2)) ** 2)
        for each in (model, hearing(model, given))
    )
    assert heard < 0.75 * plain


def test_what_cannot_be_matched_is_named(model):
    with pytest.raises(DrolError, match="Pass `time`, or use"):
        hearing(model).predict(AT[FEATURES])
    with pytest.raises(DrolError, match="two time zones"):
        live(model, GIVEN.assign(time=GIVEN.time.dt.tz_localize("UTC")), AT.assign(time=AT.time.dt.tz_localize("CET")))
    with pytest.raises(DrolError, match="fitted without"):
        hearing(DRoLRegressor().fit(GIVEN[FEATURES], GIVEN.y, site=GIVEN.site))
    with pytest.warns(DrolWarning, match="No reading is of a source"):
        hearing(model, AT)


@given(st.sets(st.integers(0, 200)), st.lists(st.integers(-20, 220), min_size=1), st.integers(1, 30))
def test_a_time_gets_the_nearest_reading_within_half_a_step(instants, times, step):
    instants = np.array(sorted(instants), int)
    for time, found in zip(times, nearest(np.array(times), instants, step), strict=True):
        least = np.abs(instants - time).min(initial=step)
        assert abs(instants[found] - time) == least if 2 * least < step else found == -1
