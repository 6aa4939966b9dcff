"""The last three stages for one target, when every source's rows are in this process."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from drol.method import stages
from drol.method.records import Correction, RobustModel, SourceModel, TargetSummary
from drol.method.settings import Settings
from drol.rows.schema import Schema
from drol.rows.table import Table


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that `combine` needs. Another prior, loss or correction rule can reuse it."""

    models: list[SourceModel]
    summary: TargetSummary
    corrections: list[Correction]

    def combine(self, schema: Schema, settings: Settings, *, ranges: bool = False) -> RobustModel:
        return stages.combine(self.models, self.summary, self.corrections, schema, settings, ranges=ranges)


def hold_out_all(models: Sequence[SourceModel], rows: Sequence[Table]) -> list[stages.HeldOut]:
    """`rows` are each source's, in the order of `models`."""
    return [stages.hold_out(model.site, own, models) for model, own in zip(models, rows, strict=True)]


def gather_evidence(
    sources: Sequence[stages.HeldOut],
    covariates: Table,
    settings: Settings,
    labels: Table | None = None,
    pool: Executor | None = None,
) -> Evidence:
    """Summarise the target, and have each source correct that summary."""
    each = pool.map if pool else map
    models, sample = stages.in_order([source.model for source in sources]), stages.target_sample(covariates)
    predictions = np.column_stack(list(each(lambda model: stages.predict_target(model, sample), models)))
    summary = stages.summarise_target("target", sample, models, settings, labels, predictions)
    corrections = each(lambda source: stages.correct_source(source, summary, sample, settings), sources)
    return Evidence(models, summary, list(corrections))
