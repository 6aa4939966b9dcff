"""Every source's model at each source's rows, at a cost that grows with the number of sources and not its square."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import qr

from drol.maths import Array
from drol.method.records import SourceModel
from drol.method.settings import Settings
from drol.rows.table import Table, stack

_MOST_EXACT = 20
_PROBE_ROWS = 2_000


class Crossing:
    """Past 20 sources, the 20 models that differ most predict, and each other is its best linear blend of those.

    A source's own model is always exact. What a blend leaves out of another's is mostly that model's own noise.
    """

    def __init__(self, models: Sequence[SourceModel], sample_of: Callable[[str], Table], settings: Settings) -> None:
        """`models` are in order. Federated parties share no rows to learn blends on, so a run like theirs is exact."""
        self._models, self._basis, self._blends = models, list(range(len(models))), None
        if len(models) > _MOST_EXACT and not settings.as_federated:
            probe = stack([sample_of(model.site).sample(_PROBE_ROWS // len(models)) for model in models])
            columns = np.column_stack([model.folds.predict_held_out(probe) for model in models])
            # Scaled, so that a source in other units does not crowd out the rest.
            scaled = (columns - columns.mean(axis=0)) / (np.sqrt([model.outcome_variance or 1 for model in models]))
            self._basis = sorted(qr(scaled, mode="r", pivoting=True)[1][:_MOST_EXACT])
            centres = columns.mean(axis=0)
            slopes = np.linalg.lstsq((columns - centres)[:, self._basis], columns - centres)[0]
            self._blends = slopes, centres - centres[self._basis] @ slopes

    def at(self, site: str, rows: Table) -> Array:
        """(n, L) held-out predictions at the rows of the source `site`."""
        predictions = np.column_stack([self._models[at].folds.predict_held_out(rows) for at in self._basis])
        if self._blends:
            predictions = predictions @ self._blends[0] + self._blends[1]
            own = [model.site for model in self._models].index(site)
            predictions[:, own] = self._models[own].folds.predict_held_out(rows)
        return predictions
