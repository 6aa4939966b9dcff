import re

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from drol import Ball, DRoLClassifier, DrolError, DRoLRegressor
from tests import samples
from tests.harness import ROOT
from tests.samples import FEATURES

EXPECTED = {
    "check_sample_weight_equivalence_on_dense_data": "repeated rows fall in other folds, and fill leaves",
    "check_classifiers_one_label_sample_weights": "five rows are left, so it refuses before it counts classes",
}


@parametrize_with_checks([DRoLRegressor(n_jobs=1), DRoLClassifier(n_jobs=1)], expected_failed_checks=lambda _: EXPECTED)
def test_conventions(estimator, check):
    check(estimator)


def test_the_examples_in_the_docs():
    found = {}
    with sklearn.config_context():
        for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/scikit-learn.md").read_text(), re.DOTALL):
            exec(code, found)
    assert (found["low"] < found["high"]).all() and found["chances"].shape == (500, 2)
    assert np.corrcoef(found["predictions"], found["model"].predict(found["X_target"]))[0, 1] > 0.95
    assert len(found["search"].best_estimator_.weights_) == 3 and len(found["areas"]) == 3
    assert found["search"].best_estimator_.radius_ == found["search"].best_params_["prior__radius"]
    assert len(set(found["search"].cv_results_["mean_test_score"])) == 2


def test_setting_a_radius_changes_no_other_model():
    prior = Ball({"a": 0.5, "b": 0.5}, 0.1)
    model = clone(DRoLRegressor(prior=prior)).set_params(prior__radius=0.3)
    assert (model.prior, DRoLRegressor(prior=prior).set_params(prior__radius=0).prior.radius) == (
        Ball(prior.center, 0.3),
        0,
    )
    assert prior.radius == 0.1 and model.get_params()["prior__radius"] == 0.3
    with pytest.raises(DrolError, match="0 or more"):
        model.set_params(prior__radius=-1)


def chances(rows):
    return 1 / (1 + np.exp(-rows[FEATURES].to_numpy() @ samples.SLOPE))


@pytest.mark.parametrize("names", [("no", "yes"), (False, True), (-1, 7)])
def test_the_classifier_is_the_regressor_on_zeros_and_ones(names):
    rows, at = samples.sources(samples.AGREEING, rows=400), samples.target(rows=2000)
    events = (np.random.default_rng(0).random(len(rows)) < chances(rows)).astype(int)
    model = DRoLClassifier().fit(rows[FEATURES], np.array(names)[events], site=rows.site, X_target=at[FEATURES])
    twin = DRoLRegressor().fit(rows[FEATURES], events, site=rows.site, X_target=at[FEATURES])
    predicted = model.predict_proba(at[FEATURES])
    assert list(model.classes_) == list(names) and predicted[:, 1] == pytest.approx(
        twin.predict(at[FEATURES]), abs=1.1e-3
    )
    assert (
        np.abs(predicted[:, 1] - chances(at)).mean() < 0.06 and roc_auc_score(chances(at) > 0.5, predicted[:, 1]) > 0.98
    )
    assert set(model.predict(at[FEATURES])) == set(names)
    all_second = pd.Series([names[1]] * 50).reindex(range(len(at)))
    assert model.for_target(at[FEATURES], all_second).level_ > model.level_ + 0.2
    with pytest.raises(DrolError, match="not one of"):
        model.for_target(at[FEATURES], ["maybe"] * len(at))


@pytest.mark.parametrize("pooling", ["auto", "none"])
def test_weights_decide_between_two_kinds_of_row(pooling):
    rows, at = samples.sources(samples.AGREEING, rows=600, noise=0.1), samples.target()
    other = np.arange(len(rows)) % 2 == 1
    rows.loc[other, "y"] = 4 - rows.y[other]

    def error(weight, expected):
        model = DRoLRegressor(pooling=pooling)
        model.fit(rows[FEATURES], rows.y, site=rows.site, X_target=at[FEATURES], sample_weight=weight)
        return np.sqrt(np.mean((model.predict(at[FEATURES]) - expected) ** 2))

    truth = at[FEATURES].to_numpy() @ samples.SLOPE
    assert error(np.where(other, 1, 9), 0.8 * truth + 0.4) < 0.25 and error(np.where(other, 0, 1), truth) < 0.1
    assert error(np.full(len(rows), 5), 2) == error(None, 2) < 0.3


def test_importances_are_each_features_share_of_the_variance():
    at = samples.target(rows=3000)
    model = samples.fit(samples.sources(dict.fromkeys("abc", (2, 1, 0)), noise=0.1), at, ["w", "u", "v"])
    assert model.feature_importances_ == pytest.approx([0, 0.8, 0.2], abs=0.03)
    calm = model.for_target(at[FEATURES].assign(u=0.0))
    assert calm.feature_importances_ == pytest.approx([0, 0, 1], abs=0.01)
