"""The paper's formulas in plain loops, for least-squares source models. It imports nothing from drol."""

from itertools import combinations

import numpy as np


def least_squares(rows, labels):
    coefficients = np.linalg.lstsq(np.column_stack([np.ones(len(rows)), rows]), labels, rcond=None)[0]
    return lambda x: coefficients[0] + x @ coefficients[1:]


def logistic_ratio(source, target):
    """Ridge logistic odds on features standardised by the source, scaled to mean 1 and capped at √n."""
    mean, scale = source.mean(axis=0), source.std(axis=0)
    rows = (np.vstack([source, target]) - mean) / scale
    is_target = np.arange(len(rows)) >= len(source)
    design = np.column_stack([np.ones(len(rows)), rows])
    theta = np.zeros(design.shape[1])
    for _ in range(50):
        chance = 1 / (1 + np.exp(-(design @ theta + np.log(len(target) / len(source)))))
        hessian = design.T @ (design * (chance * (1 - chance))[:, None]) + 10 * np.eye(len(theta))
        theta -= np.linalg.solve(hessian, design.T @ (chance - is_target) + 10 * theta)
    ratio = np.exp(design[: len(source)] @ theta)
    ratio = np.minimum(ratio / ratio.mean(), np.sqrt(len(source)))
    return ratio / ratio.mean()


def gammas(sources, target, folds):
    """`sources` is a list of (rows, labels, fold of each row). Returns M and M − D − Dᵀ."""
    size = len(sources)
    models = [[least_squares(x[fold != j], y[fold != j]) for j in range(folds)] for x, y, fold in sources]
    plugin, correction = np.zeros((size, size)), np.zeros((size, size))
    for x in target:
        values = [sum(model(x) for model in source) / folds for source in models]
        for k in range(size):
            for m in range(size):
                plugin[k, m] += values[k] * values[m] / len(target)
    for m, (rows, labels, fold) in enumerate(sources):
        for x, y, j, w in zip(rows, labels, fold, logistic_ratio(rows, target), strict=True):
            for k in range(size):
                correction[k, m] += w * models[k][j](x) * (models[m][j](x) - y) / len(rows)
    return plugin, plugin - correction - correction.T


def simplex_minimum(gamma):
    """argmin of qᵀΓq, by trying every set of sources."""
    best = (np.inf, None)
    for count in range(1, len(gamma) + 1):
        for kept in map(list, combinations(range(len(gamma)), count)):
            system = np.block([[gamma[kept][:, kept], np.ones((count, 1))], [np.ones((1, count)), 0]])
            weights = np.zeros(len(gamma))
            weights[kept] = np.linalg.lstsq(system, np.eye(count + 1)[-1], rcond=None)[0][:-1]
            if weights.min() >= 0 and abs(weights.sum() - 1) < 1e-9 and weights @ gamma @ weights < best[0]:
                best = (weights @ gamma @ weights, weights)
    return best[1]
