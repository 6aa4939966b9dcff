"""Which features a model leans on at a target. It needs no label, and works with any learner."""

from dataclasses import replace

import numpy as np

from drol.maths import Array
from drol.method.robust import RobustModel
from drol.rows.table import Table

_PREDICTIONS = 1_000  # in all, as far as 50 rows a feature allow


def importances(model: RobustModel, rows: Table, predictions: int = _PREDICTIONS) -> dict[str, float]:
    """Each feature's share of the mean squared change in predictions when it alone is shuffled among the rows."""
    size = len(rows.features)
    rows = rows.sample(max(50, predictions // (size + 1)))
    copies, order = rows.take(np.tile(np.arange(len(rows)), size + 1)), np.random.default_rng(0).permutation(len(rows))
    values = copies.values.reshape(size + 1, len(rows), size)
    for position in range(size):
        values[position, :, position] = rows.values[order, position]
    predicted: Array = model.predict(replace(copies, values=values.reshape(-1, size))).reshape(size + 1, -1)
    change = np.mean((predicted[:-1] - predicted[-1]) ** 2, axis=1)
    shares = dict(zip(rows.features, change / change.sum() if change.any() else np.full(size, 1 / size), strict=True))
    return {name: float(shares[name]) for name in model.mixture.schema.features}
