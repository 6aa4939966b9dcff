"""The one way out of a site. A party's rows go in, and only the three federated records come out.

The stages never see the raw rows. What fewer than k = `min_leaf_rows` of them have in a column is removed first, so
no figure can hold it, nor can any combination of figures.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from drol import limits
from drol.errors import DataError
from drol.maths import Array
from drol.maths.concealment import conceal, pool_unusual
from drol.maths.folds import DAY
from drol.maths.outliers import fences
from drol.method import stages
from drol.method.records import Correction, SourceModel, TargetSummary
from drol.method.settings import Settings
from drol.rows.schema import Schema
from drol.rows.table import Table


class SourceGate:
    def __init__(self, site: str, rows: Table, schema: Schema, settings: Settings) -> None:
        self.site, self._schema, self._settings = site, schema, settings
        self._rows, self.concealed = _concealed(rows.labelled(), settings.min_leaf_rows)

    def model(self, threads: int = 1) -> SourceModel:
        settings = replace(self._settings, density_ratio="moments")  # see `Settings.as_federated`
        return stages.fit_source(self.site, self._rows, self._schema, settings, threads)

    def made(self, model: SourceModel) -> bool:
        return model.rows_fingerprint == self._rows.fingerprint

    def corrections(self, models: Sequence[SourceModel], summaries: Sequence[TargetSummary]) -> list[Correction]:
        held_out = stages.hold_out(self.site, self._rows, models, self._schema)
        narrowed = (stages.narrow(summary, [], models, self._settings)[0] for summary in summaries)
        return [stages.correct_source(held_out, summary, None, self._settings) for summary in narrowed]


class TargetGate:
    def __init__(self, site: str, rows: Table, settings: Settings, fit_labels: int) -> None:
        self.site, self._settings, k = site, settings, settings.min_leaf_rows
        whole, changed = _concealed(rows.unlabelled() if not fit_labels else rows, k)
        covariates, labels, _ = stages.split_target(whole, fit_labels)
        fewest = max(limits.MIN_TARGET_ROWS, k)
        if len(covariates) < fewest or 0 < len(labels) < fewest:
            raise DataError(f"A summary must cover at least {fewest} rows, and as many labels if it uses any.")
        if len(covariates) - len(labels) < k:  # or the two sets' means would differ by those few rows
            covariates = labels.unlabelled()
        # A sample may hold fewer unusual rows than the whole.
        (self._covariates, in_sample), (self._labels, in_labels) = _concealed(covariates, k), _concealed(labels, k)
        self.concealed = list(dict.fromkeys([*changed, *in_sample, *in_labels]))

    def summary(self, models: Sequence[SourceModel]) -> TargetSummary:
        return stages.summarise_target(self.site, self._covariates, models, self._settings, self._labels)


def _concealed(rows: Table, k: int) -> tuple[Table, list[str]]:
    """The rows as the stages may see them, and the names of the columns that changed."""
    if not len(rows):
        return rows, []
    columns = [conceal(column, k) for column in rows.values.T]
    offset, outcome, known = conceal(rows.offset, k), rows.outcome.copy(), ~np.isnan(rows.outcome)
    if known.any():
        outcome[known] = _safe_labels(outcome[known], offset[known], k)
    time = None if rows.time is None else rows.time // DAY * DAY + conceal(rows.time % DAY, k)
    safe = replace(rows, values=np.column_stack(columns), outcome=outcome, offset=offset, time=time)
    pairs = zip(
        [*map(repr, rows.features), "the outcome"], [*rows.values.T, rows.outcome], [*columns, outcome], strict=True
    )
    return safe.canonical(), [name for name, old, new in pairs if not np.array_equal(old, new, equal_nan=True)]


def _safe_labels(outcome: Array, offset: Array, k: int) -> Array:
    outcome = pool_unusual(outcome, k)
    response = outcome - offset
    safe = pool_unusual(response, k) if offset.any() else response
    clipped = np.clip(safe, *fences(safe, k))
    if np.sum(clipped != safe) < k:  # the model would count them
        safe = clipped
    return np.where(safe == response, outcome, offset + safe)
