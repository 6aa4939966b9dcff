"""The last three stages for one target, when every source's rows are in this process."""

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np

from drol.method import stages
from drol.method.combining import combine
from drol.method.crossing import Crossing
from drol.method.readings import Network
from drol.method.records import Correction, SourceModel, TargetSummary
from drol.method.robust import RobustModel
from drol.method.settings import Settings
from drol.method.shared import SharedModel
from drol.rows.schema import Schema
from drol.rows.table import Table


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that `combine` needs. Another prior, loss or correction rule can reuse it."""

    models: list[SourceModel]
    summary: TargetSummary
    corrections: list[Correction]
    shared: SharedModel | None

    def combine(
        self, schema: Schema, settings: Settings, network: Network | None = None, *, ranges: bool = False
    ) -> RobustModel:
        return combine(
            self.models, self.summary, self.corrections, schema, settings, self.shared, network, ranges=ranges
        )


@dataclass(frozen=True, eq=False)
class Sources:
    """The fitted sources, ready for any target."""

    held_out: list[stages.HeldOut]
    shared: SharedModel | None

    @classmethod
    def of(
        cls,
        models: Sequence[SourceModel],
        rows: Sequence[Table],
        schema: Schema,
        settings: Settings,
        shared: SharedModel | None = None,
    ) -> "Sources":
        """`rows` are each source's, in the order of `models`."""
        samples = {model.site: stages.source_sample(own) for model, own in zip(models, rows, strict=True)}
        crossing = Crossing(stages.in_order(models), samples.__getitem__, settings)
        return cls(
            [
                stages.hold_out(site, own, models, schema, crossing.at(site, own), shared)
                for site, own in samples.items()
            ],
            shared,
        )

    def evidence(
        self, covariates: Table, settings: Settings, labels: Table | None = None, pool: Executor | None = None
    ) -> Evidence:
        """Summarise the target, and have each source correct that summary."""
        each, shared = pool.map if pool else map, stages.in_use(self.shared, settings)
        models, sample = stages.in_order([source.model for source in self.held_out]), stages.target_sample(covariates)
        predictions = np.column_stack(list(each(lambda model: stages.predict_target(model, sample), models)))
        summary = stages.summarise_target("target", sample, models, settings, labels, predictions, shared)
        corrections = each(lambda source: stages.correct_source(source, summary, sample, settings), self.held_out)
        return Evidence(models, summary, list(corrections), shared)
