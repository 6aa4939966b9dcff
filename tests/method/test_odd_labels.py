"""Broken sources, rare events, long tails, and the user's own models."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from drol import Ball, DrolWarning
from drol.maths.outliers import fences
from drol.maths.retransform import MeanCurve
from drol.method import stages
from drol.method.pooling import fit_shared
from drol.method.settings import Settings
from drol.method.weighing import Sources
from drol.rows.schema import Schema
from tests.samples import AGREEING, FAULTS, FEATURES, SLOPE, fit, rmse, site_rows, sources, spoiled

AT = site_rows("t", SLOPE, 1000)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("pooling", ["auto", "none"])
def test_a_broken_source_is_named_and_the_predictions_are_those_without_it(fault, pooling):
    rows = sources(AGREEING)
    with pytest.warns(DrolWarning, match="Source c gets no weight"):
        model = fit(spoiled(rows, "c", fault), AT, pooling=pooling)
    without = fit(rows[rows.site != "c"], AT, pooling=pooling)
    assert model.weights_["c"] == 0 and len(model.notes_) == 1
    assert model.predict(AT) == pytest.approx(without.predict(AT))
    assert (model.expected_rmse_, model.worst_case_reward_) == pytest.approx(
        (without.expected_rmse_, without.worst_case_reward_)
    )
    assert rmse(model.predict(AT), AT) < 0.55


def test_a_prior_may_ask_for_a_broken_source():
    model = fit(spoiled(sources(AGREEING), "c", "shuffled"), AT, prior=Ball({"c": 1}, 0))
    assert model.weights_["c"] == 1 and model.predict(AT).std() < 0.3


def test_a_hospital_with_one_class_is_left_out_of_the_rate_too():
    rows = sources(AGREEING)
    model = fit(rows.assign(y=1.0 * (rows.y > 0) * (rows.site != "c")), AT)
    assert model.weights_["c"] == 0 and model.predict(AT).mean() == pytest.approx(0.5, abs=0.05)


def test_a_level_that_the_features_explain_is_no_fault():
    rows = pd.concat([sources(AGREEING), site_rows("polar", SLOPE, shift=-8)])
    assert not any("no weight" in note for note in fit(rows, AT).notes_)


@pytest.mark.parametrize("hours", [np.arange(20) * 431, np.arange(4800, 4820)], ids=["scattered", "in one day"])
def test_extreme_labels_that_a_feature_explains_are_kept(hours):
    def flagged(site):
        own = site_rows(site, SLOPE, 8760, step="h")
        return own.assign(w=1.0 * own.index.isin(hours), y=10 + own.u + 0.2 * own.y + 100 * own.index.isin(hours))

    at = flagged("t")
    model = fit(pd.concat(map(flagged, "abc")), at)
    assert model.predict(at)[hours].mean() == pytest.approx(at.y[hours].mean(), rel=0.05)
    assert not any("pulled in" in note for note in model.notes_)


def test_as_many_extreme_labels_that_nothing_explains_are_pulled_in():
    rows = sources(AGREEING, rows=3000)
    with pytest.warns(DrolWarning, match="20 extreme labels at a"):
        model = fit(rows.assign(y=rows.y.mask(rows.index.isin(np.arange(20) * 131), -8765)), AT)
    assert rmse(model.predict(AT), AT) < 0.6


@pytest.mark.parametrize("kind", ["events", "costs"])
def test_rare_outcomes_are_predicted_without_bias(kind):
    def rare(site):
        own, rng = site_rows(site, SLOPE, 4000), np.random.default_rng(ord(site))
        sizes = np.ones(11) if kind == "events" else rng.lognormal(6, 1.2, 40)
        chances = np.exp(own.u) / np.exp(own.u).sum()
        outcome = np.zeros(4000)
        outcome[rng.choice(4000, len(sizes), replace=False, p=chances)] = sizes
        return own.assign(y=outcome)

    rows, at = pd.concat(map(rare, "abcd")), rare("t")
    assert fit(rows, at, min_leaf_rows=20).predict(at).mean() == pytest.approx(rows.y.mean(), rel=0.1)


@settings(max_examples=50)
@given(st.integers(0, 10**6), st.floats(0, 0.99), st.integers(1, 30))
def test_a_lone_wild_label_is_always_fenced_off_and_the_rest_are_not(seed, zeros, min_rows):
    rng = np.random.default_rng(seed)
    labels = rng.exponential(size=10_000) * (rng.random(10_000) > zeros)
    low, high = fences(np.append(labels, 1e6), min_rows)
    assert low < labels.min() and labels.max() < high < 1e3


def test_the_mean_curve_of_lognormal_labels_adds_half_their_variance():
    rng = np.random.default_rng(0)
    prediction = rng.normal(5, 1, 200_000)
    curve = MeanCurve.fit(prediction, prediction + rng.normal(0, 0.8, 200_000))
    assert (curve.lift, curve.slope) == pytest.approx((0.32, 1), abs=0.02)


@pytest.mark.parametrize("pooling", ["auto", "none"])
def test_log1p_predicts_the_mean_of_an_outcome_that_is_mostly_zero(pooling):
    schema, options = Schema(tuple(FEATURES), transform="log1p"), Settings(pooling=pooling)

    def sales(site):
        own, rng = site_rows(site, SLOPE, 4000), np.random.default_rng(ord(site))
        return own.assign(y=rng.lognormal(4 + 0.3 * own.v, 0.7) * (rng.random(4000) < expit(own.u - 1)))

    tables = {site: schema.encode(sales(site), sales(site).y.to_numpy()).labelled() for site in "abc"}
    models, at = [stages.fit_source(site, rows, schema, options) for site, rows in tables.items()], sales("t")
    fitted = Sources.of(models, list(tables.values()), schema, options, fit_shared(models, tables, schema, options))
    model = fitted.evidence(schema.encode(at).canonical(), options).combine(schema, options)
    prediction = model.predict(schema.encode(at))
    assert (at.y == 0).mean() > 0.65 and prediction.mean() == pytest.approx(at.y.mean(), rel=0.08)
    assert rmse(prediction, at) < 1.03 * rmse(np.exp(4 + 0.3 * at.v + 0.7**2 / 2) * expit(at.u - 1), at) < at.y.std()
    assert model.mixture.expected_rmse == pytest.approx(rmse(prediction, at), rel=0.15)


@pytest.mark.parametrize("role", ["anchor", "learner"])
def test_the_users_models_see_the_users_spelling(role):
    def with_kinds(rows):
        kind = np.where(rows.index % 2, "Wet", "Dry")
        return rows.assign(kind=kind, y=0.01 * rows.y + 2.5 * (kind == "Wet"))

    rows, at, columns = with_kinds(sources(AGREEING)), with_kinds(AT), [*FEATURES, "kind"]
    strict = make_pipeline(
        make_column_transformer((OneHotEncoder(categories=[["Dry", "Wet"]]), ["kind"])), LinearRegression()
    )
    model = fit(rows, at, columns, **{role: strict.fit(rows[columns], rows.y)})
    for spelled in (at, at.assign(kind=at.kind.str.upper())):
        assert rmse(model.predict(spelled), at) < 0.05


def test_a_classifier_gives_its_probabilities():
    def patients(site):
        own = site_rows(site, (1, 0.5, 0), 3000, noise=0)
        return own.assign(risk=expit(own.y), y=1 * (np.random.default_rng(ord(site)).random(3000) < expit(own.y)))

    at = patients("t")
    rows = pd.concat([*map(patients, "abc"), patients("d").assign(y=0)])
    assert np.abs(fit(rows, at, learner=LogisticRegression()).predict(at) - at.risk).max() < 0.05
