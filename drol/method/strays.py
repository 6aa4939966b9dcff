"""Pulls in the labels that lie far beyond the rest, unless the features explain them."""

from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import cross_val_predict
from sklearn.tree import DecisionTreeClassifier

from drol.maths import Array
from drol.maths.outliers import fences
from drol.method.design import Design
from drol.rows.table import Table, sample_positions

_FOLDS = 3
_ORDINARY_ROWS = 20_000
_EXPLAINED = 0.7  # of the rows that are extreme or are predicted to be, the share that are both


@dataclass(frozen=True)
class Tamed:
    values: Array
    fences: tuple[float, float]
    explained: Array  # positions of the extreme labels that were kept


def tame(design: Design, rows: Table, min_rows: int) -> Tamed:
    labels = rows.outcome - rows.offset
    low, high = fences(labels, min_rows)
    extreme = (labels < low) | (labels > high)
    if extreme.sum() >= _FOLDS and _can_be_told_apart(design, rows, extreme):
        return Tamed(labels, (-np.inf, np.inf), np.flatnonzero(extreme))
    return Tamed(np.clip(labels, low, high), (low, high), np.empty(0, int))


def _can_be_told_apart(design: Design, rows: Table, extreme: Array) -> bool:
    chosen = np.union1d(np.flatnonzero(extreme), sample_positions(len(rows), _ORDINARY_ROWS))
    rule, extreme = DecisionTreeClassifier(max_depth=2, random_state=0), extreme[chosen]
    predicted = cross_val_predict(rule, design.standardised(rows.take(chosen)), extreme, cv=_FOLDS)
    return bool(np.sum(predicted & extreme) >= _EXPLAINED * np.sum(predicted | extreme))
