"""Source models that may be handed on: ever smaller trees, until they no longer tell their own rows from others."""

import numpy as np
from sklearn.metrics import roc_auc_score

from drol import limits
from drol.maths import Array
from drol.maths.folds import FoldPlan
from drol.method.boosting import RESTRAINTS
from drol.method.design import Design
from drol.method.learners import FoldModels, Training, fold_plan
from drol.method.settings import Settings
from drol.rows.schema import Schema
from drol.rows.table import Table

# In AUC, or half a correlation. The second, over √rows, is what a held-out model loses by having fewer rows.
_MOST_ADVANTAGE = (0.04, 0.6)


def fit_restrained(rows: Table, schema: Schema, settings: Settings, threads: int) -> FoldModels:
    """As `cross_fit`. The last resort is the trend alone."""
    design, plan = Design.fit(rows, settings.min_leaf_rows), fold_plan(rows, settings)
    for restraint in range(len(RESTRAINTS)):
        training = Training(rows, schema, settings, threads, restraint=restraint)
        models = training.fit(design, plan)
        if _keeps_secret(models, training):
            break
        # Whole days are always harder than the days it saw. What counts is a row against others of the same days.
        if plan.block_seconds and _keeps_secret(training.fit(design, FoldPlan(plan.count)), training):
            break
    return models


def _keeps_secret(models: FoldModels, training: Training) -> bool:
    """Whether the models rank the labels that they learned little better than those that they were not shown."""
    rows, threads = training.rows.sample(limits.TARGET_SAMPLE_ROWS), training.threads
    labels = models.response(rows)
    unseen = max(_skill(models.predict_held_out(rows, threads), labels), 0.5)
    allowed = min(_MOST_ADVANTAGE[0] + _MOST_ADVANTAGE[1] / np.sqrt(len(rows)), unseen - 0.5)  # nor over their skill
    return bool(_skill(models.predict(rows, threads), labels) - unseen <= allowed)


def _skill(prediction: Array, labels: Array) -> float:
    if not np.ptp(prediction) or not np.ptp(labels):
        return 0.5
    if len(np.unique(labels)) == 2:
        return float(roc_auc_score(labels == labels.max(), prediction))
    return float(1 + np.corrcoef(prediction, labels)[0, 1]) / 2
