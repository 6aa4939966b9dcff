import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression

from drol import Ball, DRoLRegressor
from drol.datasets.simulation import simulate
from tests import reference
from tests.samples import FEATURES, SLOPES, fit, site_rows, sources, target

LINEAR = {"learner": LinearRegression()}


def test_the_estimator_equals_the_formulas_in_plain_loops():
    rows, at = sources(rows=150), target(rows=120)
    for frame in (rows, at):  # bounded, so that nothing is clipped
        frame[FEATURES] = np.tanh(frame[FEATURES])
    days = rows.time.to_numpy("datetime64[D]").astype(int)
    parts = [(g[FEATURES].to_numpy(), g.y.to_numpy(), days[g.index] % 3) for _, g in rows.groupby("site")]
    plugin, gamma = reference.gammas(parts, at[FEATURES].to_numpy(), folds=3)
    model = fit(rows, at, correction="full", anchor="zero", pooling="none", **LINEAR)
    assert np.abs(model.gamma_plugin_.to_numpy() - plugin).max() < 1e-8
    assert np.abs(model.gamma_.to_numpy() - gamma).max() < 1e-8
    assert np.abs(model.weights_.to_numpy() - reference.simplex_minimum(gamma)).max() < 1e-8
    assert np.abs(gamma - plugin).max() > 1e-3


@pytest.mark.parametrize("correction", ["auto", "full", "none"])
@pytest.mark.parametrize("learner", [None, LinearRegression()])
def test_linear_sources_give_the_true_gamma(correction, learner):
    slopes = np.array(list(SLOPES.values()))
    truth = slopes @ slopes.T
    model = fit(sources(rows=5000), target(rows=20_000), correction=correction, learner=learner, pooling="none")
    best = reference.simplex_minimum(truth)
    assert model.gamma_.to_numpy() == pytest.approx(truth, abs=0.2)
    assert model.weights_.to_numpy() == pytest.approx(best, abs=0.04)
    assert model.worst_case_reward_ == pytest.approx(best @ truth @ best, rel=0.06)


@pytest.mark.parametrize("ratio", ["logistic", "moments", "lightgbm", LogisticRegression()])
def test_the_correction_undoes_an_underfit_learner(ratio):
    from sklearn.linear_model import Ridge

    slopes = np.array(list(SLOPES.values()))
    model = fit(sources(rows=4000), target(rows=8000), learner=Ridge(alpha=700), correction="full", density_ratio=ratio)
    error, plugin_error = (np.linalg.norm(gamma - slopes @ slopes.T) for gamma in (model.gamma_, model.gamma_plugin_))
    assert error < 0.4 * plugin_error


def two_sources(noise):
    return pd.concat([site_rows("a", (2, 0, 0), 6000, noise=noise), site_rows("b", (0, 1, 0), 6000, noise=0.5)])


def test_squared_error_matches_the_two_source_closed_form():
    model = fit(two_sources(1.5), target(rows=8000), loss="squared_error", **LINEAR)
    gamma, noise = model.gamma_.to_numpy(), model.diagnostics_.held_out_rmse**2
    distance = gamma[0, 0] + gamma[1, 1] - 2 * gamma[0, 1]
    assert model.weights_["a"] == pytest.approx(0.5 + (noise["a"] - noise["b"]) / (2 * distance), abs=1e-8)
    assert model.weights_["a"] == pytest.approx(0.5 + (1.5**2 - 0.5**2) / (2 * 5), abs=0.02)


@pytest.mark.parametrize("noise", [0.2, 2.5])
def test_the_reward_ignores_one_sources_noise(noise):
    assert fit(two_sources(noise), target(rows=8000)).weights_["a"] == pytest.approx(1 / 5, abs=0.05)


def test_regret_lies_midway_between_two_sources():
    assert fit(two_sources(1.5), loss="regret").weights_.tolist() == pytest.approx([0.5, 0.5])


def test_the_default_keeps_its_published_shortfall_in_the_papers_simulation():
    """The draws behind docs/accuracy.md, which gives 0.236."""
    shortfalls = []
    for draw in map(simulate, range(1_000, 1_024)):
        model = DRoLRegressor().fit(draw.X, draw.y, site=draw.site, X_target=draw.X_target)
        shortfalls.append(draw.shortfall(model.predict(draw.X_target)))
    assert np.mean(shortfalls) < 0.26


def test_priors_hold_the_weights_near_their_centre():
    assert fit(prior=Ball({"a": 0.75, "C": 0.25}, 0)).weights_.tolist() == [0.75, 0, 0.25]
    for correction, least in (("full", 0.1999), ("auto", 0.15)):  # "auto" also leans toward the centre
        weights = fit(prior=Ball({"a": 1}, 0.2), correction=correction).weights_
        assert least < np.linalg.norm(weights - [1, 0, 0]) < 0.2001
    assert fit(prior=Ball(radius=2)).weights_.tolist() == pytest.approx(fit().weights_.tolist())


def test_a_few_labels_find_the_mixture_and_the_level():
    at = site_rows("t", 0.7 * np.array(SLOPES["a"]) + 0.3 * np.array(SLOPES["c"]), noise=0.2)
    labels = (at.y + 10).where(at.index < 60)
    model = fit(at=at, y_target=labels, prior=Ball("labels", 0))
    assert model.weights_.tolist() == pytest.approx([0.7, 0, 0.3], abs=0.08)
    assert model.predict(at).mean() == pytest.approx(at.y.mean() + 10, abs=0.15)


def test_labels_call_for_detail_only_where_the_target_shares_a_sources_surprises():
    rows = sources(noise=1.5, rows=600)
    twin, stranger = rows[rows.site == "a"], site_rows("t", SLOPES["a"], 600, noise=1.5)

    def error(at, **settings):
        model = fit(rows, at, y_target=at.y.where(at.index < 100), prior=Ball("labels", 0), **settings)
        return np.mean((model.predict(at) - at.y)[100:] ** 2)

    assert error(twin) < 0.3 * error(twin, same_days=False)
    assert error(stranger) < 1.1 * error(stranger, same_days=False)


def test_the_automatic_radius_widens_when_sources_conflict():
    slopes = {"a": (2, 1, 0), "b": (2, 1, 0.2), "c": (2, 0.9, 0), "d": (-1, 1, 0), "e": (-1, 1, 0.1), "f": (2, 1, 0)}
    model = fit(sources(slopes, rows=1000), prior=Ball(radius="auto"))
    assert model.radius_ >= 0.4
    assert model.weights_[["d", "e"]].sum() == pytest.approx(2 / 3, abs=0.08)


def test_a_number_anchor_is_the_zero_anchor_on_shifted_labels():
    rows = sources()
    shifted, plain = fit(rows.assign(y=rows.y + 50), anchor=50), fit(rows, anchor="zero")
    assert shifted.predict(target()) == pytest.approx(plain.predict(target()) + 50)


def test_a_model_anchor_is_the_zero_anchor_on_its_residuals():
    from sklearn.base import clone

    rows, at = sources(), target()
    anchor = LinearRegression().fit(rows[FEATURES], rows.y)
    anchored = fit(rows, anchor=anchor)
    on_residuals = fit(rows.assign(y=rows.y - anchor.predict(rows[FEATURES])), anchor="zero")
    assert anchored.predict(at) == pytest.approx(on_residuals.predict(at) + anchor.predict(at[FEATURES]))
    assert clone(anchored).anchor is anchor


def test_a_binary_outcome_gives_useful_probabilities():
    rows, at = sources(rows=1500), target(rows=1500)
    chance = fit(rows.assign(y=(rows.y > 1).astype(int)), at).predict(at)
    assert 0 <= chance.min() < chance.max() <= 1
    assert np.mean((chance - (at.y > 1)) ** 2) < 0.6 * (at.y > 1).var()


def test_groups_keep_repeated_rows_out_of_their_own_score():
    rng = np.random.default_rng(0)
    patient = np.repeat(np.arange(100), 12)
    X, y = rng.normal(size=(100, 3))[patient], rng.normal(size=100)[patient]

    def held_out_r2(**groups):
        model = DRoLRegressor().fit(X, y, site=np.zeros(len(y)), X_target=X, **groups)
        return model.diagnostics_.held_out_r2.item()

    assert held_out_r2(group=patient) < 0.1
    assert held_out_r2() > 0.8


def test_weight_ranges_hold_the_weight_and_narrow_with_more_rows():
    small, large = (fit(sources(rows=rows, noise=2), target(rows=rows)).diagnostics_ for rows in (150, 5000))
    assert ((small.weight_low <= small.weight) & (small.weight <= small.weight_high)).all()
    assert (large.weight_high - large.weight_low).mean() < 0.5 * (small.weight_high - small.weight_low).mean()


def test_weight_ranges_hold_the_true_weights():
    held = []
    for draw in (simulate(seed, rows=500, target_rows=2000) for seed in range(15)):
        found = DRoLRegressor(n_jobs=1).fit(draw.X, draw.y, site=draw.site, X_target=draw.X_target).diagnostics_
        held += list((found.weight_low - 1e-6 <= draw.best_weights) & (draw.best_weights <= found.weight_high + 1e-6))
    assert np.mean(held) >= 0.85
