import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtri

from drol import DrolError
from drol.maths import spread
from tests import samples
from tests.samples import FEATURES


def held(model, rows, coverage=0.9):
    low, high = model.predict_interval(rows[FEATURES], coverage).T
    return np.mean((low <= rows.y) & (rows.y <= high)), np.mean(high - low)


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.99])
def test_where_sites_agree_it_is_that_of_the_noise(coverage):
    at = samples.target(rows=4000)
    share, width = held(samples.fit(samples.sources(samples.AGREEING, rows=1000), at), at, coverage)
    assert share == pytest.approx(coverage, abs=0.04)
    assert width == pytest.approx(2 * 0.5 * ndtri((1 + coverage) / 2), rel=0.12)


def test_it_holds_at_sites_of_unknown_level_and_narrows_with_labels():
    rng, shares = np.random.default_rng(0), []

    def site(name):
        rows = samples.site_rows(name, samples.SLOPE)
        return rows.assign(y=rows.y + rng.normal(0, 1))

    for draw in range(6):
        model = samples.fit(pd.concat([site(f"{name}{draw}") for name in "abcdefgh"]))
        for at in (site(f"t{draw} {number}") for number in range(8)):
            shares.append(held(model.for_target(at[FEATURES]), at)[0])
    labelled = held(model.for_target(at[FEATURES], at.y.where(at.index < 40)), at)
    assert 0.8 < np.mean(shares) < 0.98
    assert labelled[0] > 0.84 and labelled[1] < 0.7 * held(model, at)[1]


def test_it_widens_away_from_the_sources_and_refuses_a_percentage():
    near, far = samples.target(), samples.target(shift=3)
    model = samples.fit(samples.sources(samples.AGREEING), near)
    assert held(model.for_target(far[FEATURES]), far)[1] > 1.15 * held(model, near)[1]
    assert held(model, near.assign(u=30))[1] > 1.4 * held(model, near)[1]
    with pytest.raises(DrolError, match="between 0 and 1"):
        model.predict_interval(near[FEATURES], 90)


@given(st.lists(st.floats(-1e6, 1e6), min_size=10, max_size=300), st.integers(1, 10), st.floats(0, 1e3))
def test_quantiles_ascend_and_intervals_nest(errors, k, level_variance):
    own = spread.error_quantiles(np.array(errors), k)
    table = spread.at_a_new_site(np.array([own, 2 * own]), level_variance)
    (low, high), (lower, higher) = spread.offsets(table, 0.5), spread.offsets(table, 0.95)
    assert np.diff(own).min() >= -1e-6 and lower - 1e-6 <= low <= high <= higher + 1e-6
