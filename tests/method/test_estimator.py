import pickle
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from lightgbm import Booster
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from drol import Ball, DrolError, DRoLRegressor, DrolWarning
from drol.method import stages
from tests.harness import shell
from tests.samples import FEATURES, SLOPES, fit, site_rows, sources, target


def test_the_library_loads_no_heavy_service(tmp_path):
    code = "import sys; from drol import *; print({'prefect', 'mlflow', 'great_expectations'} & {*sys.modules})"
    assert shell(sys.executable, "-c", code, cwd=tmp_path).out.strip() == "set()"


def test_it_follows_scikit_learn():
    model = fit(prior=Ball(radius=0.3))
    assert clone(model).get_params() == model.get_params()
    assert list(model.feature_names_in_) == FEATURES
    assert (pickle.loads(pickle.dumps(model)).predict(target()) == model.predict(target())).all()
    with pytest.raises(NotFittedError):
        clone(model).predict(target())


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1e6, 0), (1, 50), (1.8, 32)])
def test_the_outcomes_units_do_not_move_the_weights(scale, offset):
    rows = sources()
    moved, plain = fit(rows.assign(y=scale * rows.y + offset)), fit(rows)
    assert moved.weights_.to_numpy() == pytest.approx(plain.weights_.to_numpy(), abs=1e-6)
    assert (moved.predict(target()) - offset) / scale == pytest.approx(plain.predict(target()), abs=1e-5)


def test_the_order_of_rows_columns_and_sources_does_not_matter():
    rows, at = sources(), target()
    plain = fit(rows, at).weights_
    assert fit(rows.sample(frac=1, random_state=0), at[::-1], FEATURES[::-1], n_jobs=1).weights_.equals(plain)
    renamed = fit(rows.assign(site=rows.site.map({"a": "z", "b": "y", "c": "x"})), at).weights_
    assert renamed.to_numpy()[::-1] == pytest.approx(plain.to_numpy(), abs=1e-6)


def test_arrays_without_names_or_times_are_as_indifferent_to_order():
    rows, at = sources(), target()

    def weights(rows, columns):
        X, X_target = rows[columns].to_numpy(), at[columns].to_numpy()
        return DRoLRegressor().fit(X, rows.y.to_numpy(), site=rows.site.to_numpy(), X_target=X_target).weights_

    assert weights(rows[::-1], FEATURES[::-1]).equals(weights(rows, FEATURES))


def test_another_target_refits_nothing_and_leaves_the_first_alone(monkeypatch):
    model, expected = fit(), fit(at=target(shift=-0.5))
    before = model.predict(target())
    monkeypatch.delattr(stages, "fit_source")
    assert model.for_target(target(shift=-0.5)).weights_.equals(expected.weights_)
    assert (model.predict(target()) == before).all()


def test_extra_and_reordered_columns_give_identical_predictions():
    model, at = fit(), target()
    assert (model.predict(at[["y", "w", "v", "u"]].rename(columns={"u": " U"})) == model.predict(at[FEATURES])).all()


def test_blank_labels_are_dropped_and_counted_not_read_as_zero():
    rows = site_rows("a", (0, 0, 0), rows=500).assign(y=[4.0] * 400 + [np.nan] * 100)
    with pytest.warns(DrolWarning, match="100 rows with no outcome"):
        assert fit(rows).predict(target()) == pytest.approx(4)


def test_a_constant_outcome_gets_a_message():
    with pytest.warns(DrolWarning, match="outcome is constant"):
        fit(sources().assign(y=7.0))


def test_a_gap_that_training_never_saw_is_the_mean_not_zero():
    rows, at = sources(), target()
    model = fit(rows.assign(u=rows.u + 1000), at.assign(u=at.u + 1000))
    assert model.predict(at.assign(u=np.nan)).mean() == pytest.approx(model.predict(at.assign(u=1000)).mean(), abs=0.15)


@pytest.mark.parametrize(
    "learner",
    [
        None,
        Ridge(),
        RandomForestRegressor(10),
        make_pipeline(make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["kind"])), Ridge()),
    ],
)
def test_categories_and_gaps_work_with_any_learner(learner):
    def with_kinds(rows):
        kind = np.where(rows.index % 2, "wet", "dry")
        return rows.assign(kind=kind, y=0.1 * rows.y + 5 * (kind == "wet"), v=rows.v.mask(rows.index % 7 == 0))

    at = with_kinds(target())
    model = fit(with_kinds(sources()), at, [*FEATURES, "kind"], learner=learner)
    wet, dry, unseen = (model.predict(at.assign(kind=kind)) for kind in (" WET", "dry", "hail"))
    assert (wet - dry).mean() == pytest.approx(5, abs=0.3)
    assert np.isfinite(unseen).all()


def test_outliers_in_features_and_labels_do_little_harm():
    rows, at = sources(rows=1000), target()
    clean = fit(rows, at).predict(at)
    rows.loc[5, "u"], rows.loc[1007, "y"] = 1e9, 1e7
    model = fit(rows, at)
    assert np.std(model.predict(at) - clean) < 0.2 * clean.std()
    assert np.abs(model.predict(at.assign(u=1e12))).max() < 20


def test_noise_is_not_fitted_and_steps_are():
    rows = site_rows("a", (0, 0, 0), rows=3000, noise=1)
    assert fit(rows).predict(target()).std() < 0.12
    stepped = rows.assign(y=0.2 * rows.y + np.sign(np.sin(3 * rows.u)) + np.sign(rows.v * rows.w))
    assert fit(stepped).diagnostics_.held_out_r2.item() > 0.8


def test_one_source_takes_all_the_weight_and_twins_share_it():
    one = site_rows("a", SLOPES["a"])
    assert fit(one).weights_.tolist() == [1]
    for correction in ("auto", "full", "none"):
        twins = fit(pd.concat([one, one.assign(site="b")]), correction=correction)
        assert twins.weights_.tolist() == pytest.approx([0.5, 0.5], abs=1e-6)


def test_spellings_of_one_site_are_one_source():
    rows = sources()
    spelled = np.where(rows.site == "a", np.array([7, 7.0, " 7"], object)[rows.index % 3], rows.site)
    assert fit(rows.assign(site=spelled)).weights_.tolist() == fit(rows).weights_.tolist()


@pytest.mark.parametrize("ratio", ["logistic", "moments", "lightgbm", "none"])
@pytest.mark.parametrize("shift", [4, 100])
def test_poor_overlap_stays_finite_and_names_the_feature(shift, ratio):
    at = target(rows=500, shift=0)
    with pytest.warns(DrolWarning, match="poor: .*'v'"):
        model = fit(sources(rows=500), at.assign(v=at.v + shift), density_ratio=ratio)
    assert model.overlap_ == "poor"
    assert np.isfinite([*model.weights_, model.worst_case_reward_, *model.predict(at)]).all()


def test_constant_empty_and_site_level_features_are_reported():
    rows = sources()
    rows = rows.assign(altitude=rows.site.map({"a": 10, "b": 200, "c": 900}), flat=1.0, v=rows.v.mask(rows.site == "b"))
    notes = " ".join(fit(rows, target().assign(altitude=55, flat=1.0), [*FEATURES, "altitude", "flat"]).notes_)
    assert "weak: 'altitude' is constant there" in notes
    assert "'flat' is constant or empty, or nearly so, at a, b, c" in notes
    assert "'v' is constant or empty, or nearly so, at b" in notes


def test_an_unknowable_level_is_said_plainly():
    rows = sources()
    with pytest.warns(DrolWarning, match="level cannot be known without a few labels"):
        fit(rows.assign(y=rows.y + rows.site.map({"a": 0, "b": 100, "c": 900})))
    assert fit(rows).notes_ == []


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Ball({"a": 0.5, "b": 0.6}), "sum to 1"),
        (lambda: Ball({"a": 1.5, "b": -0.5}), "0 or more"),
        (lambda: Ball(radius=-0.1), "radius must be 0 or more"),
        (lambda: fit(prior=Ball({"nowhere": 1})), "'nowhere', which is no source"),
        (lambda: fit(prior=Ball("labels")), "`y_target` has none"),
        (lambda: fit(loss="regret", prior=Ball()), "whole simplex only"),
        (lambda: fit(correction="ful"), "Did you mean 'full'"),
        (lambda: fit(sources(rows=10)), "has 10 labelled rows"),
        (lambda: fit(sources().assign(u=np.inf)), "'u' has 300 infinite"),
        (lambda: fit(sources().assign(u=[f"id{n}x" for n in range(900)])), "looks like an ID"),
        (lambda: fit(sources().assign(site=range(900))), "Is it the right column"),
        (lambda: fit(y_target=[1.0]), "one value per row"),
        (lambda: fit().predict(target().drop(columns="v")), "'v' is missing"),
    ],
)
def test_bad_input_is_refused_with_its_cause(attempt, message):
    with pytest.raises(DrolError, match=message):
        attempt()


def test_lightgbm_calls_that_overlap_use_one_thread_count(monkeypatch):
    """It keeps the count in a global, and can crash when that changes under a running call."""
    running, overlaps, lock = [], [], threading.Lock()

    def watched(method, count):
        def call(self, *arguments, **options):
            with lock:
                running.append(count(self, options))
                overlaps.append((len(running), len(set(running))))
            try:
                return method(self, *arguments, **options)
            finally:
                with lock:
                    running.remove(count(self, options))

        return call

    monkeypatch.setattr(Booster, "update", watched(Booster.update, lambda self, _: self.params["num_threads"]))
    monkeypatch.setattr(Booster, "predict", watched(Booster.predict, lambda _, options: options["num_threads"]))
    rows = pd.concat([site_rows(site, (1, 1, 1), rows) for site, rows in (("a", 100), ("b", 8000))])
    fit(rows, n_jobs=4)
    assert max(calls for calls, _ in overlaps) > 1 and max(counts for _, counts in overlaps) == 1
