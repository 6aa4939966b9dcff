import numpy as np
import pytest

from drol.errors import DataError
from drol.maths.density_ratio import logistic_slopes, normalise, tilted_log_ratio
from drol.maths.folds import DAY, plan_folds

SHIFT = np.array([0.5, -0.3, 0.0])


def test_both_ratios_recover_a_gaussian_shift():
    rng = np.random.default_rng(0)
    source, target = rng.normal(size=(20_000, 3)), rng.normal(SHIFT, size=(20_000, 3))
    truth = np.exp(source @ SHIFT - SHIFT @ SHIFT / 2)
    for log_ratio in (source @ logistic_slopes(source, target), tilted_log_ratio(source, target.mean(axis=0))):
        ratio = normalise(log_ratio)
        assert np.abs(ratio.values - truth).mean() < 0.03
        assert ratio.effective_share == pytest.approx(np.exp(-SHIFT @ SHIFT), abs=0.03)


def test_a_mean_beyond_the_source_is_out_of_reach():
    assert tilted_log_ratio(np.random.default_rng(0).uniform(-1, 1, (500, 1)), np.array([2.0])) is None


def test_the_cap_is_reported():
    ratio = normalise(np.log(np.r_[np.ones(99), 101]))
    assert ratio.values.mean() == pytest.approx(1)
    assert ratio.capped_share == pytest.approx((50.5 - 10) / 100)


@pytest.mark.parametrize(("step", "count", "block"), [(3600, 2000, DAY), (DAY, 90, 7 * DAY), (7 * DAY, 100, 28 * DAY)])
def test_blocks_follow_the_cadence(step, count, block):
    time, positions = np.arange(count) * step, np.arange(count)
    plan = plan_folds(3, time, positions, grouped=False)
    assert (plan.folds(time, positions) == time // block % 3).all()


def test_rows_are_dealt_singly_when_they_share_one_time():
    plan = plan_folds(3, np.zeros(60, int), np.arange(60), grouped=False)
    assert np.bincount(plan.folds(np.zeros(60, int), np.arange(60))).tolist() == [20, 20, 20]


def test_two_groups_cannot_fill_three_folds():
    with pytest.raises(DataError, match="groups cannot fill 3 folds"):
        plan_folds(3, None, np.repeat([11, 12], 30), grouped=True)
