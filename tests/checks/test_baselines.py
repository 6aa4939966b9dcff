"""Each baseline against its closed form, with least squares as the learner."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from drol.checks.baselines import Baselines
from drol.method import stages
from drol.method.settings import Settings
from drol.rows.schema import Schema

SCHEMA, SETTINGS = Schema(("x",)), Settings(learner=LinearRegression())


def table(x, y=None):
    return SCHEMA.table(pd.DataFrame({"x": np.asarray(x, float)}), y).canonical()


def slopes(sources, target):
    models = [stages.fit_source(str(index), rows, SCHEMA, SETTINGS) for index, rows in enumerate(sources)]
    ends = SCHEMA.encode(pd.DataFrame({"x": [0.0, 1.0]}))
    predictors = Baselines(sources, models, SCHEMA, SETTINGS).for_target(target)
    return {method: np.diff(predict(ends)).item() for method, predict in predictors.items()}


def test_pooling_counts_rows_equal_weights_count_sources_and_group_dro_levels_their_errors():
    rng = np.random.default_rng(0)
    many, few = rng.normal(size=9000), rng.normal(size=1000)
    noise = 2 * rng.normal(size=10_000)
    found = slopes([table(many, many + noise[:9000]), table(few, 3 * few + noise[9000:])], table(many))
    assert found["pooled"] == pytest.approx(0.9 * 1 + 0.1 * 3, abs=0.06)
    assert found["importance_weighted"] == pytest.approx(found["pooled"], abs=0.06)  # the target is like the pool
    assert found["equal_weights"] == pytest.approx(2, abs=0.1)
    assert found["group_dro"] == pytest.approx(2, abs=0.12)  # the slope that is as far from 1 as from 3


def test_importance_weighting_fits_the_targets_part_of_a_curve():
    rng = np.random.default_rng(0)
    sources = [table(x, x**2) for x in rng.normal(size=(2, 20_000))]
    found = slopes(sources, table(rng.normal(0.75, 1, 10_000)))
    # The best line through x² for x ~ N(μ, 1) has slope 2μ.
    assert (found["pooled"], found["importance_weighted"]) == pytest.approx((0, 1.5), abs=0.15)
