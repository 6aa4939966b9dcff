"""The gate's measurements against closed forms. Sources follow y = 2x + noise of SD 0.5, with x ~ N(0, 1)."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

from drol.checks import contest
from drol.method import stages
from drol.method.settings import Ball, Settings
from drol.method.weighing import Sources
from drol.rows.schema import Schema

SCHEMA = Schema(("x",))
EQUAL = Settings(learner=LinearRegression(), prior=Ball(radius=0))


def rows(seed, slope=2.0, level=0.0, shift=0.0, schema=SCHEMA):
    rng = np.random.default_rng(seed)
    x, other = rng.normal(shift, 1, 6000), rng.normal(size=6000)
    frame = pd.DataFrame({"x": x, "z": other})
    return schema.table(frame, level + slope * x + rng.normal(0, 0.5, 6000)).canonical()


def fit(tables, target, settings=EQUAL, schema=SCHEMA):
    models = [stages.fit_source(site, own, schema, settings) for site, own in zip("abcde", tables, strict=False)]
    evidence = Sources.of(models, tables, schema, settings).evidence(target.unlabelled(), settings)
    return evidence.combine(schema, settings), list(zip(models, tables, strict=True))


def errors(now, before, target=None, settings=EQUAL):
    target = rows(9) if target is None else target
    (candidate, sources), (incumbent, _) = fit(now, target, settings), fit(before, target)
    found = contest.errors_on_sources(candidate, incumbent, sources, target, settings)
    return found.candidate, found.incumbent


def five(**options):
    return [rows(seed, **options) for seed in range(5)]


def test_an_error_in_the_slope_or_the_level_adds_to_the_noise():
    assert errors(five(), five(slope=1)) == pytest.approx((0.5, np.hypot(0.5, 1)), rel=0.03)
    assert errors(five(), five(level=3)) == pytest.approx((0.5, np.hypot(0.5, 3)), rel=0.03)


def test_rows_count_as_far_as_they_resemble_the_targets():
    # The incumbent is off by x, and the target's x has a mean square of 1 + 0.7².
    assert errors(five(), five(slope=1), rows(9, shift=0.7)) == pytest.approx((0.5, np.sqrt(0.25 + 1.49)), rel=0.06)


def test_broken_sources_cannot_vouch_for_the_model_that_they_spoil_or_block_the_cure():
    # Two of five are no plain fault, so they keep their say and lift the mean level by 10.
    broken = [*five()[:3], rows(3, level=25), rows(4, level=25)]
    assert errors(broken, five()) == pytest.approx((10, 0.5), rel=0.03)
    assert errors(five(), broken) == pytest.approx((0.5, 10), rel=0.03)


def test_a_sources_usual_offset_is_no_models_error():
    def apart(slope):
        return [rows(seed, slope, level=100 * seed**2) for seed in range(5)]

    assert errors(apart(2), apart(1)) == pytest.approx((0.5, np.hypot(0.5, 1)), rel=0.03)


def test_only_the_sources_that_the_prior_allows_are_heard():
    sources = [rows(0, slope=-3), *five()[1:]]  # equal weights give a slope of 1
    on_a = replace(EQUAL, prior=Ball({"a": 1}, 0))
    assert errors(sources, sources, settings=on_a) == pytest.approx((0.5, np.hypot(0.5, 4)), rel=0.03)


def test_an_incumbent_with_fewer_features_is_compared_on_those_that_it_has():
    wider = Schema(("x", "z"))
    target = rows(9, schema=wider)
    (candidate, sources), (incumbent, _) = fit(five(schema=wider), target, schema=wider), fit(five(slope=1), rows(9))
    found = contest.errors_on_sources(candidate, incumbent, sources, target, EQUAL)
    assert (found.candidate, found.incumbent) == pytest.approx((0.5, np.hypot(0.5, 1)), rel=0.03)


def test_an_incumbent_that_memorised_undated_rows_gains_nothing_by_it():
    memorising, more = replace(EQUAL, learner=KNeighborsRegressor(1)), rows(0)
    (candidate, sources), (incumbent, _) = (
        fit([own], rows(9), memorising) for own in (more, more.sample(5900).canonical())
    )
    found = contest.errors_on_sources(candidate, incumbent, sources, rows(9), memorising)
    assert found.candidate < 1.1 * found.incumbent


def test_on_labels_the_rise_is_given_in_standard_errors():
    (candidate, _), (incumbent, _) = fit(five(level=1), rows(9)), fit(five(), rows(9))
    found = contest.errors_on_labels(candidate, incumbent, rows(9))
    # Each row's squared error rises by 1 − 2·noise: a mean of 1, with an SD of 1.
    assert (found.candidate, found.incumbent) == pytest.approx((np.hypot(0.5, 1), 0.5), rel=0.03)
    assert found.standard_errors_worse == pytest.approx(np.sqrt(6000), rel=0.05)
    assert contest.explained(candidate.mixture) == pytest.approx(4 / 4.25, abs=0.005)
