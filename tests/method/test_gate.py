"""What the three federated records can and cannot say about a party's rows."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from drol.io import codec
from drol.maths.concealment import pool_unusual
from drol.method.design import robust_range
from drol.method.gate import SourceGate, TargetGate
from drol.method.settings import Ball, Settings
from drol.rows.schema import Schema

SCHEMA = Schema(("u", "dose", "ward"), ("ward",))
ROWS = 240


def party(seed, **columns):
    rng = np.random.default_rng(seed)
    u, dose = rng.normal(size=ROWS), rng.exponential(5, ROWS)
    frame = pd.DataFrame({"u": u, "dose": dose, "ward": rng.choice(["x", "y"], ROWS), "y": u + rng.normal(size=ROWS)})
    return frame.assign(**columns)


def table(frame):
    return SCHEMA.encode(frame, frame.y.to_numpy(float))


def exchanged(source, target, k, labels=200):
    """The bytes of every record, with a second source whose columns all vary."""
    chosen = Settings(density_ratio="moments", min_leaf_rows=k, prior=Ball("labels"))
    gates = [SourceGate(site, table(rows), SCHEMA, chosen) for site, rows in (("a", source), ("b", party(2)))]
    models = [gate.model() for gate in gates]
    summary = TargetGate("t", table(target), chosen, labels).summary(models)
    records = [*models, summary, *(gate.corrections(models, [summary])[0] for gate in gates)]
    return [b"".join(codec.encode(record, text=True)) for record in records]


@st.composite
def unusual_rows(draw):
    k, column = draw(st.integers(5, 20)), draw(st.sampled_from(["dose", "y", "ward"]))
    if column == "ward":
        usual, odd = ["x"], st.sampled_from(["burns", "hiv", None])
    else:
        usual = draw(st.sampled_from([[0.0], [7.5], [0.0, 0.0, 0.0, 1.0]]))
        odd = st.floats(-1e6, 1e6).filter(lambda value: value not in usual)
        odd |= st.just(np.nan) if column == "dose" else st.nothing()
    return k, column, np.resize(np.array(usual, object), ROWS), draw(st.lists(odd, min_size=1, max_size=k - 1))


@settings(max_examples=25)
@given(unusual_rows())
def test_files_are_the_same_whether_or_not_a_few_rows_are_unusual(case):
    """Byte for byte, so neither their values nor their count can be recovered by any means."""
    k, column, plain, odd = case
    marked = plain.copy()
    marked[: 4 * len(odd) : 4] = odd
    files = [exchanged(party(0, **{column: cells}), party(1, **{column: cells}), k) for cells in (plain, marked)]
    assert files[0] == files[1]


def test_gaps_do_not_make_up_the_number_for_one_unusual_row():
    gaps = np.where(np.arange(ROWS) < 19, np.nan, 0.0)
    assert exchanged(party(0), party(1, dose=np.append(gaps[:-1], 37.25)), 20) == exchanged(
        party(0), party(1, dose=0.0), 20
    )


def test_k_unusual_rows_do_count():
    dose = np.where(np.arange(ROWS) < 20, 3.0, 0.0)
    assert exchanged(party(0), party(1, dose=dose), 20)[2] != exchanged(party(0), party(1, dose=0.0), 20)[2]


def test_one_extreme_row_is_not_the_difference_of_two_means():
    def summary(dose):
        return codec.decode(exchanged(party(0), party(1, dose=np.append(party(1).dose[1:], dose)), 20, labels=0)[2])

    moments = {tuple(summary(dose).moments[0]) for dose in (17.1, 17.2, 17.3, 17.4)}
    assert len(moments) <= 2


def test_a_few_rows_without_a_label_are_not_the_difference_of_two_means():
    target = party(1)
    summary = codec.decode(exchanged(party(0), target.assign(y=target.y.mask(target.index < 3)), 20, labels=500)[2])
    assert summary.rows == summary.labels.rows == ROWS - 3


def test_a_few_extreme_labels_are_not_counted():
    source = party(0)
    model = codec.decode(exchanged(source.assign(y=source.y.mask(source.index < 2, 1e6)), party(1), 20)[0])
    assert (model.clipped_labels, model.folds.learner.fences) == (0, (-np.inf, np.inf))
    assert abs(model.outcome_mean) < 0.5


@given(st.integers(5, 30), st.integers(0, 100), st.integers(0, 10**6))
def test_each_cost_is_shared_by_k_rows_and_their_total_stays(k, more, seed):
    costs = np.append(np.zeros(300), np.random.default_rng(seed).lognormal(5, 2, k + more))
    pooled = pool_unusual(costs, k)
    assert np.unique(pooled, return_counts=True)[1].min() >= k and pooled.sum() == pytest.approx(costs.sum())


def test_the_end_of_a_range_is_never_one_value_mixed_with_a_common_one():
    values = np.concatenate([np.arange(100) / 100, np.ones(97), [57.3, 81.2, 99.1]])
    assert robust_range(values, 20, tail=0) == (pytest.approx(0.115), 1.0)


SIGNALS = {
    "none": lambda x: 0 * x[:, 0],
    "straight": lambda x: x[:, 0] + x[:, 1],
    "bent": lambda x: 2 * np.sin(2 * x[:, 0]) + 2 * (x[:, 1] > 0) * x[:, 2],
}


@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize(
    "chosen",
    [{}, {"prior": Ball("labels")}, {"prior": Ball("labels"), "density_ratio": "none", "n_folds": 8, "calendar": True}],
    ids=["default", "labels", "many folds"],
)
def test_a_model_predicts_its_own_rows_little_better_than_others(signal, chosen):
    def patients(count, seed):
        rng, schema = np.random.default_rng(seed), Schema(tuple("abcdef"))
        x, time = rng.normal(size=(count, 6)), rng.integers(60 * 86_400, size=count)
        labels = (rng.random(count) < expit(SIGNALS[signal](x))).astype(float)
        return schema, schema.encode(pd.DataFrame(x, columns=schema.features), labels, time)

    (schema, own), (_, others) = patients(1500, 0), patients(6000, 1)
    folds = SourceGate("a", own, schema, Settings(**chosen)).model().folds
    seen, unseen = (roc_auc_score(rows.outcome, folds.predict(rows)) for rows in (own, others))
    assert folds.learner.detail is None and seen - unseen < 0.06
    assert signal == "none" or unseen > 0.75
