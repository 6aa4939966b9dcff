"""What the four stages hand to each other. None of these holds a row."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from drol.maths import Array
from drol.maths.labels import LabelSummary
from drol.method.learners import FoldModels
from drol.method.notes import Note
from drol.method.overlap import Overlap
from drol.rows.schema import Schema
from drol.rows.table import Table


@dataclass(frozen=True, eq=False)
class SourceModel:
    site: str
    fingerprint: str
    rows_fingerprint: str
    folds: FoldModels
    rows: int
    outcome_mean: float
    outcome_variance: float
    residual_variance: float  # held out
    two_valued: bool
    clipped_labels: int


@dataclass(frozen=True, eq=False)
class TargetSummary:
    site: str
    fingerprint: str
    models: dict[str, str]  # source name to model fingerprint, in the order of every array here
    rows: int
    means: Array  # (L,) of each model over the target's rows
    centres: Array  # (L,) what the anchor subtracts from each model
    centred: bool  # whether the centres are the means
    plugin: Array  # M, (L, L)
    moments: tuple[Array, ...]  # per source, the mean of the target's rows in that source's design
    outside: Array  # (L, p) share of rows beyond each source's support
    missing: Array  # (p,) share of gaps
    labels: LabelSummary | None


@dataclass(frozen=True, eq=False)
class Correction:
    source: str
    summary: str  # fingerprint of the target summary it answers
    models: tuple[str, ...]  # the sources behind the entries of `column`
    column: Array  # D[:, l], (L,)
    noise: Array  # (batches, L)
    overlap: Overlap


@dataclass(frozen=True, eq=False)
class Mixture:
    """One target's weights and everything known about them."""

    target: str
    fingerprint: str
    schema: Schema
    models: dict[str, str]
    weights: Array  # (L,)
    intercept: float
    detail: float  # how much of the sources' detail trees the target's labels called for
    level: float  # the mean prediction over the target's rows, less any anchor model
    centred: bool  # whether rewards are measured from each site's own mean
    anchor: float  # if not, from this number
    is_probability: bool
    gamma: Array
    gamma_plugin: Array
    prior_center: Array
    radius: float
    worst_case_reward: float
    equal_weights_worst_case: float
    by_source: dict[str, Array]  # the columns of `diagnostics`
    overlaps: tuple[Overlap, ...]
    verdict: str  # on overlap: "ok", "weak" or "poor"
    notes: tuple[Note, ...]
    rows: int
    labels_used: int

    @property
    def weighted_models(self) -> list[str]:
        """Fingerprints of the source models that serving needs; those of zero weight are never loaded."""
        return [model for model, weight in zip(self.models.values(), self.weights, strict=True) if weight]

    @property
    def doubt(self) -> str:
        """Why the overlap is poor; empty if it is not."""
        if self.verdict != "poor":
            return ""
        source, overlap = next(
            pair for pair in zip(self.models, self.overlaps, strict=True) if pair[1].verdict == "poor"
        )
        return f"overlap with the sources is poor (source {source}: {overlap.note})"

    def diagnostics(self) -> pd.DataFrame:
        overlap = {
            "effective_sample_size": [overlap.effective_rows for overlap in self.overlaps],
            "capped_share": [overlap.capped_share for overlap in self.overlaps],
            "overlap": [overlap.verdict for overlap in self.overlaps],
            "overlap_note": [overlap.note for overlap in self.overlaps],
        }
        index = pd.Index(list(self.models), name="source")
        return pd.DataFrame({"weight": self.weights, **self.by_source, **overlap}, index=index)


@dataclass(frozen=True, eq=False)
class RobustModel:
    """intercept + Σ q_l f_l. Sources of zero weight may be absent."""

    mixture: Mixture
    sources: tuple[SourceModel, ...]

    def predict(self, frame: pd.DataFrame, threads: int = 1) -> Array:
        """Predictions in the outcome's own units, from raw feature columns."""
        schema = self.mixture.schema
        return schema.to_own_units(self.predict_table(schema.encode(frame), threads))

    def predict_table(self, rows: Table, threads: int = 1, *, held_out: bool = False) -> Array:
        """Predictions on the model's scale."""
        weights = dict(zip(self.mixture.models, self.mixture.weights, strict=True))
        values = rows.offset + self.mixture.intercept
        for source in self.sources:
            if weights[source.site]:
                predict = source.folds.predict_held_out if held_out else source.folds.predict
                values += weights[source.site] * predict(rows, threads)
                if self.mixture.detail and not held_out:
                    values += self.mixture.detail * weights[source.site] * source.folds.predict_detail(rows, threads)
        return np.clip(values, 0, 1) if self.mixture.is_probability else values
