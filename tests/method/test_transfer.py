"""What is predicted at a site never seen: its level, what the sources share, the calendar and the expected error."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMRegressor
from scipy.special import expit

from drol import Ball, DrolError, DRoLRegressor, DrolWarning
from drol.datasets.simulation import simulate
from drol.maths.level import Sites, learn_level
from tests.samples import AGREEING, FEATURES, SLOPE, fit, rmse, seasonal, site_rows, sources, weather

SHIFTS = dict(zip("abcde", (-1.5, -0.7, 0.0, 0.8, 1.4), strict=True))


def shifted_sites(between, shifts=SHIFTS):
    """Sites whose features differ. `between` is how much of the slope within a site also holds between sites."""
    parts = [site_rows(site, SLOPE, 1500, shift=shift) for site, shift in shifts.items()]
    return pd.concat(
        [rows.assign(y=rows.y - (1 - between) * sum(SLOPE) * shifts[rows.site[0]]) for rows in parts], ignore_index=True
    )


@pytest.mark.parametrize("between", [0, 0.5, 1])
@pytest.mark.parametrize("pooling", ["auto", "none"])
def test_the_level_follows_the_features_as_far_as_the_sources_levels_do(between, pooling):
    at = shifted_sites(between, {"t": 1.0})
    model = fit(shifted_sites(between), at, pooling=pooling)
    assert model.level_ == pytest.approx(at.y.mean(), abs=0.15)
    assert model.predict(at).mean() == pytest.approx(model.level_)


def test_a_shift_far_beyond_any_between_the_sources_is_taken_whole():
    rows, at = sources(AGREEING, rows=1000), site_rows("t", SLOPE, 1000, shift=1)
    offsets = rows.site.map(dict(zip("abcde", (-1, 0.5, 1, -0.5, 0), strict=True)))
    assert fit(rows.assign(y=rows.y + offsets), at).level_ == pytest.approx(at.y.mean(), abs=0.15)


def test_traits_of_whole_sites_set_the_level_where_the_sources_show_that_they_do():
    def store(site, area, kind):
        own = site_rows(site, SLOPE, 100)
        return own.assign(area=area, kind=kind, age=ord(site) % 7, y=own.y + area / 50 + 6 * (kind == "mall"))

    rows = pd.concat(map(store, "abcdefghijkl", [*range(100, 1200, 100), 9000], ["mall", "street", "park"] * 4))
    for at in (store("t", 250, "mall"), store("t", 950, "street")):
        model = fit(rows, at, [*FEATURES, "area", "kind", "age"])
        assert model.level_ == pytest.approx(at.y.mean(), abs=1.5)  # levels run from 2 to 186
        assert model.expected_rmse_ < 3 and not any("no weight" in note for note in model.notes_)


@settings(max_examples=50)
@given(st.integers(0, 10**6), st.integers(4, 12), st.floats(1e3, 1e9))
def test_one_wild_source_moves_the_level_a_bounded_amount(seed, count, wild):
    observed, predicted = np.random.default_rng(seed).normal(size=(2, count))
    sites = Sites(np.append(predicted, 0), np.empty((count + 1, 0)), np.empty(0))
    assert abs(learn_level(observed + wild * (np.arange(count) == 0), sites).value) < 15


def test_sources_that_agree_borrow_strength_and_beat_pooled_lightgbm():
    def bumpy(site, rows):
        own = site_rows(site, (0, 0, 0), rows)
        return own.assign(y=own.y + 2 * np.sin(2 * own.u) + np.sign(own.v * own.w))

    rows, at = pd.concat([bumpy(site, 200) for site in "abcdefgh"]), bumpy("t", 2000)
    pooled, alone = fit(rows, at), fit(rows, at, pooling="none")
    assert (pooled.pooling_ > 0.7, alone.pooling_) == (True, 0)
    assert rmse(pooled.predict(at), at) < 0.85 * rmse(alone.predict(at), at)
    assert pooled.weights_.equals(alone.weights_) and pooled.gamma_.equals(alone.gamma_)
    rows, at = shifted_sites(0), shifted_sites(0, {"t": 2.0})
    rival = LGBMRegressor(verbose=-1).fit(rows[FEATURES], rows.y).predict(at[FEATURES])
    assert rmse(fit(rows, at).predict(at), at) < 0.7 * rmse(rival, at)


def test_sources_that_conflict_get_the_papers_method():
    draw = simulate(0)
    auto, none = (
        DRoLRegressor(pooling=pooling).fit(draw.X, draw.y, site=draw.site, X_target=draw.X_target)
        for pooling in ("auto", "none")
    )
    assert auto.pooling_ == 0 and (auto.predict(draw.X_target) == none.predict(draw.X_target)).all()
    assert fit(sources({**AGREEING, "e": tuple(-slope for slope in SLOPE)})).pooling_ == 0


def test_the_estimated_worst_case_is_that_of_the_pooled_model_that_is_served():
    slopes, at = {"a": (2, 0.5, 0), "b": (0.5, 2, 0.3), "c": (1, 1, -1.5)}, site_rows("t", SLOPE, 20_000)
    model = fit(sources(slopes, rows=5000), at)
    served, truths = model.predict(at) - model.level_, at[FEATURES].to_numpy() @ np.transpose(list(slopes.values()))
    rewards = 2 * served @ truths / len(at) - np.mean(served**2)
    assert model.pooling_ > 0.5
    assert model.diagnostics_.reward_if_like.to_numpy() == pytest.approx(rewards, abs=0.12)
    assert model.worst_case_reward_ == pytest.approx(rewards.min(), abs=0.12)


def test_a_prior_that_names_sources_gets_nothing_from_the_others():
    rows = sources(AGREEING)
    model = fit(rows.assign(y=rows.y + 3 * (rows.site == "a")), site_rows("t", SLOPE), prior=Ball({"a": 1}, 0))
    assert (model.pooling_, model.level_) == (0, pytest.approx(3, abs=0.3))


def test_a_feature_that_carries_a_sites_offset_is_read_relative_to_it():
    def at_altitude(site, offset):
        own = site_rows(site, (0, 0, 0), 800, noise=0.3)
        return own.assign(y=own.y + 2 * np.abs(own.u), u=own.u + offset)

    rows = pd.concat(map(at_altitude, "abcdef", (-9, -5, -2, 1, 6, 10)))
    at = at_altitude("t", 3.5)
    assert np.corrcoef(fit(rows, at).predict(at), at.y)[0, 1] > 0.9


def test_names_and_order_of_sources_do_not_move_the_predictions():
    rows, at = shifted_sites(0.5), shifted_sites(0.5, {"t": 1.0})
    renamed = rows.assign(site=rows.site.map(dict(zip("abcde", "zxvwy", strict=True))))[::-1]
    assert fit(renamed, at).predict(at) == pytest.approx(fit(rows, at).predict(at), abs=1e-6)


def test_what_is_remembered_of_the_sources_days_is_never_used_on_other_days():
    rows = weather("abcdet", days=120)
    early, late = rows[rows.time < "2015-05-20"], rows[(rows.time >= "2015-05-20") & (rows.site == "t")]
    known, same = early[early.site != "t"], early[early.site == "t"]
    default, smooth = fit(known, same), fit(known, same, same_days=False)
    assert fit(known, same, n_jobs=1).predict(same) == pytest.approx(default.predict(same))  # with no spare core
    assert rmse(default.predict(same), same) < 0.8 * rmse(smooth.predict(same), same)
    assert (default.predict(same, time=same.time) == default.predict(same)).all()
    assert default.predict(late, time=late.time) == pytest.approx(smooth.predict(late))


def with_calendar(rows, at):
    options = {"site": rows.site, "time": rows.time, "X_target": at[FEATURES], "time_target": at.time}
    return DRoLRegressor(calendar=True, same_days=False).fit(rows[FEATURES], rows.y, **options)


def test_the_calendar_gives_the_season_the_weekday_and_the_hour():
    rows, at = pd.concat(map(seasonal, "abc")), seasonal("t", 900)
    model, coming = with_calendar(rows, at[:3200]), at[3200:]
    assert rmse(model.predict(coming, time=coming.time), coming) < 0.35 * rmse(fit(rows, at).predict(coming), coming)
    with pytest.raises(DrolError, match="needs each row's time"):
        model.predict(coming)


def test_a_target_known_from_one_season_gets_the_right_level_in_another():
    def site(name, offset):
        own = seasonal(name)
        return own.assign(w=own.w + offset, y=own.y + offset * (-1) ** ord(name))

    rows, at = pd.concat(map(site, "abcd", (-1, -1, 1, 1))), seasonal("t")
    model, autumn = with_calendar(rows, at[:300]), at[at.time.dt.month == 10]
    assert model.predict(autumn, time=autumn.time).mean() == pytest.approx(autumn.y.mean(), abs=0.6)


def test_the_calendar_is_left_out_where_it_says_nothing_or_would_extrapolate():
    rows, at = pd.concat(seasonal(site, swing=0) for site in "abc"), seasonal("t", swing=0)
    assert with_calendar(rows, at).predict(at) == pytest.approx(fit(rows, at, same_days=False).predict(at))
    half_a_year = with_calendar(pd.concat(seasonal(site, 180) for site in "abc"), seasonal("t", 180))
    assert half_a_year._model.calendar == ("weekday", "hour")


@pytest.mark.parametrize(("spread", "expected"), [(0, 0.5), (2, np.hypot(0.5, 2))])
def test_the_expected_error_is_the_noise_and_the_spread_of_the_levels(spread, expected):
    rows = sources(dict.fromkeys("abcdefghijkl", SLOPE))
    offsets = dict(zip("abcdefghijkl", spread * np.resize([-1, 1], 12), strict=True))
    rows, at = rows.assign(y=rows.y + rows.site.map(offsets)), site_rows("t", SLOPE)
    assert fit(rows, at).expected_rmse_ == pytest.approx(expected, rel=0.12)
    assert fit(rows, at, y_target=at.y).expected_rmse_ == pytest.approx(0.5, rel=0.12)


def test_labels_set_a_stores_level_and_the_size_of_its_swings():
    def store(site, size):
        own = site_rows(site, (0.1, 0.05, 0), noise=0.02)
        return own.assign(y=size * (1 + own.y))

    rows, at = pd.concat(map(store, "abcde", (0.9e6, 1.2e6, 1.5e6, 1.7e6, 2e6))), store("t", 0.4e6)
    with pytest.warns(DrolWarning, match="guess.*`model.use_target_labels: true`.*`y_target`"):
        assert fit(rows, at).level_ == pytest.approx(1.46e6, rel=0.05)
    model = fit(rows, at, y_target=at.y.where(at.index < 20))
    assert rmse(model.predict(at), at) < 0.03 * 0.4e6 and not model.notes_


def test_hospitals_whose_rates_differ_get_a_warning_and_labels_recalibrate_them():
    def hospital(site, odds):
        own = site_rows(site, (1, 0.7, 0), 2000, noise=0)
        risk = expit(own.y + odds)
        return own.assign(risk=risk, y=1.0 * (np.random.default_rng(ord(site)).random(2000) < risk))

    rows, at = pd.concat(map(hospital, "abcde", (-0.6, 0, 0.8, 1.7, 2.8))), hospital("t", -2.5)
    with pytest.warns(DrolWarning, match="the target's is a guess"):
        guessed = fit(rows, at).predict(at)
    labelled, low = fit(rows, at, y_target=at.y.where(at.index < 200)).predict(at), at.risk.between(0.04, 0.06)
    assert guessed[low].mean() > 0.4 and labelled[low].mean() == pytest.approx(0.05, abs=0.05)
    assert labelled.mean() == pytest.approx(at.risk.mean(), abs=0.04)


def test_features_that_pair_up_as_at_no_source_are_poor_overlap():
    def site(name, sign):
        own = site_rows(name, (0, 0, 0))
        return own.assign(v=sign * own.u + 0.1 * own.v, y=own.y + sign * 2 * own.u**2)

    rows = pd.concat([site("a", 1), site("b", 1)])
    with pytest.warns(DrolWarning, match="poor: .* combine 'u' and 'v'"):
        assert fit(rows, site("t", -1)).overlap_ == "poor"
    assert fit(rows, site("t", 1)).overlap_ == "ok"


@pytest.mark.parametrize(
    ("before", "after"), [({}, {"prior": Ball("labels")}), ({"pooling": "none"}, {"pooling": "auto"})]
)
def test_source_models_of_another_setting_are_not_reused(before, after):
    at = site_rows("t", SLOPE)
    with pytest.raises(DrolError, match="Call `fit` again"):
        fit(random_state=None, **before).set_params(**after).for_target(at, at.y)
