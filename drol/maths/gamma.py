"""The plug-in matrix M, its correction D, and the noise in D."""

import numpy as np

from drol.maths import Array

NOISE_BATCHES = 32
_EIGENVALUE_FLOOR = 1e-10  # of the trace, so that weights do not depend on units
_PULL_PER_NOISE = 3.0


def second_moments(columns: Array) -> Array:
    """M[k,l] = mean of f_k f_l over the rows of an (N, L) array."""
    return columns.T @ columns / len(columns)


def correction_column(
    predictions: Array, residual: Array, ratio: Array, blocks: Array, min_rows: int
) -> tuple[Array, Array]:
    """D[:,l] = mean of w f_k (f_l − y), and its noise.

    The noise is (NOISE_BATCHES, L): independent deviations whose squares sum to the column's variance.
    Blocks go to batches by number, so a day is in the same batch at every source and shared weather cancels
    in contrasts between sources.
    """
    terms = predictions * (ratio * residual / len(residual))[:, None]
    column = terms.sum(axis=0)
    batch = blocks % NOISE_BATCHES
    sizes = np.bincount(batch, minlength=NOISE_BATCHES)
    batch = np.where(sizes[batch] < min_rows, sizes.argmax(), batch)  # no figure describes a handful of rows
    deviations = terms - column / len(terms)
    noise = np.column_stack([np.bincount(batch, values, NOISE_BATCHES) for values in deviations.T])
    used = len(np.unique(batch))
    return column, noise * np.sqrt(used / max(used - 1, 1))


def corrected(plugin: Array, correction: Array) -> Array:
    """Γ = M − D − Dᵀ."""
    return plugin - correction - correction.mT


def shrink(plugin: Array, correction: Array, noise: Array) -> tuple[Array, float]:
    """The part of D that stands out from its (batches, L, L) noise, and the pull toward the prior's centre.

    Adding one number to all of D moves rewards but no weight, so that common part is kept whole and only the
    contrasts are shrunk, by their signal-to-noise ratio. Both effects vanish as the noise does.
    """
    # Precision weights: one source on a far larger scale must not set the noise level for the rest.
    share = 1 / np.maximum(np.diag(plugin), _EIGENVALUE_FLOOR * np.trace(plugin) or 1.0)
    share /= share.sum()
    common = share @ correction @ share
    contrast = correction - common
    contrast_noise = noise - (share @ noise @ share)[:, None, None]
    signal = np.sum(contrast**2)
    kept = max(0.0, 1 - np.sum(contrast_noise**2) / signal) if signal else 0.0
    pull = _PULL_PER_NOISE * share @ np.sqrt(np.sum(noise**2, axis=0)) @ share
    return common + kept * contrast, float(pull)


def repair(matrix: Array) -> Array:
    """The nearest positive definite matrix, with a floor relative to its size. It may be a stack of them."""
    values, vectors = np.linalg.eigh((matrix + matrix.mT) / 2)
    floor = _EIGENVALUE_FLOOR * np.abs(values).sum(axis=-1, keepdims=True)
    return (vectors * np.maximum(values, np.where(floor, floor, 1))[..., None, :]) @ vectors.mT
