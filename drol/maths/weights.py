"""The two weight problems, solved by SLSQP and then checked for optimality."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult, minimize, nnls

from drol.errors import SolverError
from drol.maths import Array
from drol.maths.gamma import repair
from drol.maths.priors import Region

_MAX_GAP = 1e-3  # certified distance from the optimal value, as a share of the problem's scale
_SMOOTHING = 1e-4
_NEGLIGIBLE = 1e-9
_RESTARTS = (1.0, 1e-2, 1e2, 1e-4)  # rescalings of the objective to try when a solve fails its check

_Objective = Callable[[Array], tuple[float, Array]]


def minimise_quadratic(gamma: Array, region: Region, linear: Array | None = None) -> Array:
    """argmin over q in H of qᵀΓq − linearᵀq."""
    size = len(gamma)
    gamma = repair(gamma)
    offset = np.zeros(size) if linear is None else linear - linear.max()
    scale = max(np.trace(gamma) / size, np.ptp(offset))
    gamma, offset = gamma / scale, offset / scale

    def objective(q: Array) -> tuple[float, Array]:
        return float(q @ gamma @ q - offset @ q), 2 * gamma @ q - offset

    def certify(q: Array, _: OptimizeResult) -> float:
        gradient = objective(q)[1]
        return gradient @ q - region.lowest(gradient)

    weights = _solve(objective, region, certify)
    return _polish(gamma, offset, weights) if region.is_simplex else weights


def least_on_simplex(gammas: Array) -> Array:
    """For each of (n, L, L), argmin of qᵀΓq over all mixtures, as non-negative least squares: quick, and unchecked."""
    size, traces = gammas.shape[-1], np.abs(np.trace(gammas, axis1=1, axis2=2))
    roots = np.linalg.cholesky(repair(gammas / np.where(traces, traces, 1)[:, None, None])).mT
    systems, wanted = np.insert(roots, size, 1, axis=1), np.append(np.zeros(size), 1)
    scaled = np.array([nnls(system, wanted, maxiter=30 * size)[0] for system in systems])
    return scaled / scaled.sum(axis=1, keepdims=True)


def maximise_worst_case(plugin: Array, cross: Array, region: Region, pull: float) -> Array:
    """argmin over q in H of qᵀMq − 2·min over p in H of qᵀCp + pull·‖q − centre‖².

    With C = M = Γ and no pull this is `minimise_quadratic`. Unlike that, it stays convex whatever noise C holds.
    """
    size = len(plugin)
    quadratic = repair(plugin + pull * np.eye(size))
    scale = max(np.trace(quadratic) / size, np.abs(cross).max())
    quadratic, cross, toward = quadratic / scale, cross / scale, pull * region.center / scale

    def gap(q: Array, worst: Array) -> float:
        worst = region.pull_inside(worst)
        gradient = 2 * (quadratic @ q - toward - cross @ worst)
        return 2 * (q @ cross @ worst - region.lowest(q @ cross)) + gradient @ q - region.lowest(gradient)

    if region.is_simplex:
        # Epigraph form: one more variable, held at or below every source's term.
        below = np.column_stack([cross.T, -np.ones(size)])

        def epigraph(z: Array) -> tuple[float, Array]:
            q = z[:size]
            return q @ quadratic @ q - 2 * (toward @ q + z[size]), 2 * np.append(quadratic @ q - toward, -1)

        def certify(q: Array, result: OptimizeResult) -> float:
            binding = result.multipliers[-size:]
            return gap(q, binding / (binding.sum() or 1))

        start = [((region.center @ cross).min(), None)]
        return _solve(epigraph, region, certify, start, {"type": "ineq", "fun": below.dot, "jac": lambda _: below})

    # The inner minimum over the ball is, by duality, max over s ≥ 0 of uᵀcentre − radius·‖u − ū‖ with u = Cᵀq − s.
    def inner(z: Array) -> tuple[float, Array]:
        u = z[:size] @ cross - z[size:]
        length = np.hypot(np.linalg.norm(u - u.mean()), _SMOOTHING)
        return u @ region.center - region.radius * length, region.center - region.radius * (u - u.mean()) / length

    def dual(z: Array) -> tuple[float, Array]:
        q, (value, worst) = z[:size], inner(z)
        gradient = 2 * np.concatenate([quadratic @ q - toward - cross @ worst, worst])
        return q @ quadratic @ q - 2 * (toward @ q + value), gradient

    return _solve(dual, region, lambda q, result: gap(q, inner(result.x)[1]), [(0.0, 0.0)] * size)


def _solve(
    objective: _Objective,
    region: Region,
    certify: Callable[[Array, OptimizeResult], float],
    extra: list[Any] | None = None,
    constraint: dict[str, Any] | None = None,
) -> Array:
    """Run SLSQP over weights in H and `extra` variables, each given as (start, lower bound).

    It starts at the centre, so ties always break the same way. The duality gap decides success, since SLSQP's
    status reports a failed line search at some optima and success at some points that are none.
    """
    size, extra = len(region.center), extra or []
    if size == 1 or region.radius < _NEGLIGIBLE:
        return region.center.copy()
    padding = np.zeros(len(extra))
    total = np.append(np.ones(size), padding)
    constraints: list[dict[str, Any]] = [{"type": "eq", "fun": lambda z: total @ z - 1, "jac": lambda _: total}]
    if not region.is_simplex:
        constraints.append(
            {
                "type": "ineq",
                "fun": lambda z: region.radius - np.sum((z[:size] - region.center) ** 2) / region.radius,
                "jac": lambda z: np.append(-2 * (z[:size] - region.center) / region.radius, padding),
            }
        )
    if constraint:
        constraints.append(constraint)

    def scaled(z: Array, factor: float) -> tuple[float, Array]:
        value, gradient = objective(z)
        return value * factor, gradient * factor

    for factor in _RESTARTS:
        result = minimize(
            scaled,
            np.append(region.center, [start for start, _ in extra]),
            args=(factor,),
            jac=True,
            method="SLSQP",
            bounds=[(0, 1)] * size + [(lower, None) for _, lower in extra],
            constraints=constraints,
            options={"ftol": 1e-14 * factor, "maxiter": 500 + 10 * size},
        )
        if np.isfinite(result.x).all():
            weights = region.pull_inside(result.x[:size])
            weights[weights < _NEGLIGIBLE] = 0
            weights /= weights.sum()
            if certify(weights, result) <= _MAX_GAP:
                return weights
    raise SolverError(f"The weights failed their optimality check (SLSQP: {result.message}).")


def _polish(gamma: Array, linear: Array, weights: Array) -> Array:
    """Solve the optimality conditions exactly on the sources that SLSQP kept."""
    kept = weights > 0
    block, ones = gamma[np.ix_(kept, kept)], np.ones((kept.sum(), 1))
    system = np.block([[2 * block, ones], [ones.T, np.zeros((1, 1))]])
    if np.linalg.cond(system) > 1e8:  # a tie: keep SLSQP's symmetric answer
        return weights
    exact = np.zeros_like(weights)
    exact[kept] = np.linalg.solve(system, np.append(linear[kept], 1))[:-1]
    return exact if exact.min() >= 0 else weights
