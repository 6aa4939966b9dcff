"""`correction="auto"` on two sources, worked by hand."""

import numpy as np
import pytest

from drol.maths import gamma
from drol.maths.priors import Region
from drol.maths.problem import Problem

M = np.diag([2.0, 2.0])
D = 0.1 + np.array([[0.4, 0.0], [0.0, -0.4]])  # a common part of 0.1, and contrasts whose squares sum to 0.32


def noise(size):
    """Two batches, each with pure contrasts: their squares sum to 4·size²."""
    return np.array([[[size, 0], [0, -size]], [[-size, 0], [0, size]]])


def test_the_column_and_its_noise_are_a_mean_and_its_block_error():
    predictions, residual = np.array([[1.0], [2.0], [3.0], [4.0]]), np.array([1.0, -1.0, 2.0, 0.0])
    ratio, blocks = np.array([2.0, 1.0, 0.5, 0.5]), np.array([0, 0, 1, 1])
    column, deviations = gamma.correction_column(predictions, residual, ratio, blocks, min_rows=1)
    assert column == pytest.approx([(2 - 2 + 3 + 0) / 4])
    # The blocks' means are 0 and 1.5, so the standard error of their mean is 0.75.
    assert np.sqrt(np.sum(deviations**2)) == pytest.approx(0.75)


@pytest.mark.parametrize(("size", "kept"), [(0.0, 1.0), (0.2, 0.5), (0.3, 0.0)])
def test_contrasts_shrink_by_their_signal_to_noise_ratio_and_the_common_part_stays(size, kept):
    applied, pull = gamma.shrink(M, D, noise(size))
    assert applied == pytest.approx(0.1 + kept * np.array([[0.4, 0], [0, -0.4]]))
    assert pull == pytest.approx(3 * (2 * size * np.sqrt(2)) / 4)  # three times the mean entry's standard error


@pytest.mark.parametrize(("size", "first"), [(0.0, 0.6), (0.2, 0.55), (0.3, 0.5)])
def test_the_weights_make_both_sources_equally_bad(size, first):
    # With C = M − D, source 1 gives q·(2 − d) and source 2 gives (1 − q)·(2 + d), where d = 0.4·kept.
    problem = Problem(M, D, noise(size), np.ones(2), "auto", "reward")
    weights = problem.solve(Region.uniform(2))
    assert weights == pytest.approx([first, 1 - first], abs=1e-6)
    assert np.ptp(problem.rewards(weights)) < 1e-5
