"""The density ratio that the settings ask for."""

from typing import Any

import numpy as np
from lightgbm import LGBMClassifier
from scipy.special import logit

from drol import limits
from drol.errors import ConfigError
from drol.maths import Array
from drol.maths.density_ratio import Ratio, logistic_slopes, normalise, tilted_log_ratio
from drol.method.learners import FoldModels, seeded_clone
from drol.method.settings import Settings
from drol.parallel import lightgbm_threads
from drol.rows.table import Table, sample_positions

_SURE = 1e-6


def estimate_ratio(
    folds: FoldModels, source: Table, standardised: Array, target: Table | None, moments: Array, settings: Settings
) -> Ratio | None:
    """w at the source's rows; None when the target's moments are out of the source's reach."""
    method = settings.density_ratio
    if method == "none" or not standardised.shape[1]:
        return normalise(np.zeros(len(source)))
    if method == "moments":
        log_ratio = tilted_log_ratio(standardised, moments)
        return None if log_ratio is None else normalise(log_ratio)
    if target is None:
        raise ConfigError("This density ratio needs the target's rows. Set density_ratio to 'moments'.")
    if method == "logistic":
        fitted_on = standardised[sample_positions(len(source), limits.TARGET_SAMPLE_ROWS)]
        return normalise(standardised @ logistic_slopes(fitted_on, folds.design.standardised(target)))

    if method != "lightgbm":
        return _classified(method, folds, source, standardised, target, settings.random_state)
    with lightgbm_threads(1) as threads:
        trees = LGBMClassifier(n_estimators=50, num_leaves=8, min_child_samples=50, reg_lambda=10, verbose=-1)
        trees.set_params(n_jobs=threads, deterministic=True, force_col_wise=True)
        return _classified(trees, folds, source, standardised, target, settings.random_state)


def _classified(method: Any, folds: FoldModels, source: Table, standardised: Array, target: Table, seed: int) -> Ratio:
    """From a classifier's held-out odds that a row is the target's."""
    rows = np.vstack([standardised, folds.design.standardised(target)])
    is_target = np.arange(len(rows)) >= len(source)
    fold_of = np.concatenate([folds.plan.folds(table.time, table.group) for table in (source, target)])
    log_ratio = np.empty(len(source))
    for fold in range(folds.plan.count):
        training, held_out = fold_of != fold, fold_of[: len(source)] == fold
        if not is_target[training].any():  # the target's rows all lie in one block
            training |= is_target
        classifier = seeded_clone(method, seed).fit(rows[training], is_target[training])
        chance = np.clip(classifier.predict_proba(standardised[held_out])[:, 1], _SURE, 1 - _SURE)
        log_ratio[held_out] = logit(chance) - logit(is_target[training].mean())
    return normalise(log_ratio)
