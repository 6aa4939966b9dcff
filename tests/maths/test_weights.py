import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drol.maths.gamma import repair
from drol.maths.priors import Region
from drol.maths.weights import maximise_worst_case, minimise_quadratic
from tests.reference import simplex_minimum


@st.composite
def gram_matrices(draw):
    """Random, singular and badly scaled."""
    rng, size = np.random.default_rng(draw(st.integers(0, 10_000))), draw(st.integers(1, 6))
    columns = rng.normal(draw(st.sampled_from([0, 1, 10])), 1, (draw(st.integers(1, 10)), size))
    columns *= 10.0 ** (rng.uniform(-1, 1, size) * draw(st.sampled_from([0, 1, 3])))
    return columns.T @ columns * 10.0 ** draw(st.integers(-12, 12))


def feasible(weights, region):
    inside = np.linalg.norm(weights - region.center) <= region.radius + 1e-7
    return weights.min() >= 0 and abs(weights.sum() - 1) < 1e-9 and inside


@given(gram_matrices())
def test_both_solvers_reach_the_true_minimum(gamma):
    region, unit = Region.uniform(len(gamma)), gamma / np.trace(gamma)
    best = simplex_minimum(unit)
    for weights in (minimise_quadratic(gamma, region), maximise_worst_case(gamma, gamma, region, 0)):
        assert feasible(weights, region)
        assert weights @ unit @ weights <= best @ unit @ best + 1e-6


@given(gram_matrices(), st.floats(0, 1.2), st.integers(0, 1000), st.sampled_from([0, 0.05, 0.5]))
def test_no_point_of_a_ball_beats_the_solution(gamma, radius, seed, noise):
    rng, gamma = np.random.default_rng(seed), gamma / np.trace(gamma)
    region = Region(rng.dirichlet(np.full(len(gamma), 0.5)), radius)
    cross = gamma + noise * rng.normal(size=gamma.shape) / len(gamma)
    rivals = [region.pull_inside(point) for point in rng.dirichlet(np.ones(len(gamma)), 25)]
    for weights, loss in (
        (minimise_quadratic(gamma, region), lambda q: q @ gamma @ q),
        (maximise_worst_case(gamma, cross, region, 0), lambda q: q @ gamma @ q - 2 * region.lowest(q @ cross)),
    ):
        assert feasible(weights, region)
        assert loss(weights) <= min(map(loss, rivals)) + 1e-4


def test_a_diagonal_matrix_gives_inverse_variance_weights():
    assert minimise_quadratic(np.diag([1.0, 2, 4]), Region.uniform(3)) == pytest.approx([4 / 7, 2 / 7, 1 / 7])


def test_the_lowest_point_of_a_small_ball_is_one_radius_downhill():
    cost = np.array([1.0, 2, 3])
    assert Region.uniform(3, 0.1).lowest(cost) == pytest.approx(2 - 0.1 * np.sqrt(2))
    assert Region.uniform(3).lowest(cost) == 1


def test_repair_does_not_depend_on_units():
    indefinite = np.array([[1.0, 2], [2, 1]])
    assert np.linalg.eigvalsh(repair(indefinite)).min() > 0
    assert repair(indefinite * 1e-9) * 1e9 == pytest.approx(repair(indefinite))
