"""What the four stages hand to each other. None of these holds a row."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from drol.errors import ConfigError, DrolWarning, listing
from drol.maths import Array, spread
from drol.maths.labels import LabelSummary
from drol.maths.retransform import MeanCurve
from drol.method.calendar import stand_in_times
from drol.method.design import Design
from drol.method.learners import FoldModels
from drol.method.notes import Note
from drol.method.overlap import Overlap
from drol.method.shared import Placement, SharedModel
from drol.rows.placeholders import out_of_place
from drol.rows.schema import Schema
from drol.rows.table import Table

_FAR = 0.5  # of a feature's range
_STRANGE = 1.5  # times the usual interval
COVERAGE = 0.9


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
    mean_curve: MeanCurve = field(default_factory=MeanCurve)

    @property
    def held_out_r2(self) -> float:
        return 1 - self.residual_variance / self.outcome_variance if self.outcome_variance else np.nan


@dataclass(frozen=True, eq=False)
class TargetSummary:
    """With a shared model, `means`, `centres`, `plugin` and `labels` have one more entry, the last, for it."""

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
    unpaired: Array | None = None  # (L, p) share of rows in which a feature breaks its tie to another
    weeks: tuple[int, int] | None = None  # the first and the last that the rows cover
    typical: dict[str, float | str] | None = None  # by feature: its mean, or its commonest category
    placement: Placement | None = None  # if there is a shared model


@dataclass(frozen=True, eq=False)
class Correction:
    source: str
    summary: str  # fingerprint of the target summary it answers
    models: tuple[str, ...]  # the sources behind the entries of `column`
    column: Array  # D[:, l], (L,)
    noise: Array  # (batches, L)
    overlap: Overlap
    means: Array | None = None  # (2, L) of each model over this source's rows, and over those of the target's weeks
    left_out_error: float = np.nan  # mean square here, in own units, of what the other sources predict, level apart
    miss_quantiles: Array | None = None  # of the labels less that prediction, at `spread.SCORES`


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
    shared: str = ""  # the fingerprint of the shared model, if it has a part
    pooling: float = 0.0  # that part
    placement: Placement | None = None
    scale: float = 1.0  # of the whole, where the target's labels called for another size
    mean_curve: MeanCurve = field(default_factory=MeanCurve)
    expected_rmse: float | None = None  # in own units
    miss_quantiles: Array | None = None  # of the outcome less the prediction, on the model's scale

    @property
    def weight_by_source(self) -> dict[str, float]:
        return dict(zip(self.models, self.weights.tolist(), strict=True))

    @property
    def weighted_models(self) -> list[str]:
        """Fingerprints of the models that serving needs; sources of zero weight are never loaded."""
        sources = [model for model, weight in zip(self.models.values(), self.weights, strict=True) if weight]
        return [*sources, self.shared] if self.shared else sources

    def to_own_units(self, prediction: Array) -> Array:
        """The outcome's mean, given a prediction on the model's scale."""
        return self.schema.to_own_units(self.mean_curve(prediction) if self.schema.transform != "none" else prediction)

    def interval(self, prediction: Array, coverage: float, stretch: Array | float = 1.0) -> Array:
        """(n, 2) in own units, round predictions on the model's scale. NaN if no source could tell their errors."""
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise ConfigError(f"An interval's coverage must lie between 0 and 1, such as 0.9, not {coverage!r}.")
        if self.miss_quantiles is None:
            return np.full((len(prediction), 2), np.nan)
        if self.is_probability:  # the outcomes that are not too unlikely
            sure = max(coverage, 0.5)
            return np.column_stack([prediction > sure, prediction > 1 - sure]).astype(float)
        ends = spread.offsets(self.miss_quantiles, coverage) * np.reshape(stretch, (-1, 1))
        return self.schema.to_own_units(prediction[:, None] + ends)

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
    """intercept + scale·Σ q_l ((1 − pooling)·f_l + pooling·g). Sources of zero weight may be absent."""

    mixture: Mixture
    sources: tuple[SourceModel, ...]
    shared: SharedModel | None = None

    @classmethod
    def load(cls, mixture: Mixture, read: Callable[[str, type], Any]) -> "RobustModel":
        """`read` gives the model that has a fingerprint and a type."""
        sources = tuple(read(name, SourceModel) for name in mixture.weighted_models if name != mixture.shared)
        return cls(mixture, sources, read(mixture.shared, SharedModel) if mixture.shared else None)

    @property
    def designs(self) -> list[Design]:
        return [model.folds.design for model in (*self.sources, self.shared) if model]

    @property
    def calendar(self) -> tuple[str, ...]:
        """The parts of a row's time that it has learned from."""
        return tuple(dict.fromkeys(part for design in self.designs for part in design.calendar))

    @property
    def reads_time(self) -> bool:
        return bool(self.calendar or (self.shared and self.shared.detail))

    def predict(self, rows: Table, threads: int = 1, span: tuple[int, int] | None = None) -> Array:
        """Predictions in the outcome's own units."""
        return self.predict_with_interval(rows, threads, span, None)[:, 0]

    def predict_with_interval(
        self, rows: Table, threads: int, span: tuple[int, int] | None, coverage: float | None
    ) -> Array:
        """(n, 3), or (n, 1) with no `coverage`. Rows that need a time and have none get their mean over `span`."""
        hours, tables = next((design.hours for design in self.designs if design.hours is not None), None), [rows]
        if rows.time is None and span and hours is not None:
            tables = [replace(rows, time=np.full(len(rows), time)) for time in stand_in_times(span, hours)]
        scaled = np.array([self.predict_table(each, threads) for each in tables])
        prediction = self.mixture.to_own_units(scaled).mean(axis=0)
        if coverage is None:
            return prediction[:, None]
        return np.column_stack([prediction, self.interval(rows, scaled.mean(axis=0), coverage)])

    def interval(self, rows: Table, prediction: Array, coverage: float) -> Array:
        """Wider for a row unlike any that was fitted."""
        return self.mixture.interval(prediction, coverage, np.where(self.unfamiliar(rows).any(axis=1), _STRANGE, 1))

    def without_placeholders(self, rows: Table) -> tuple[Table, Array]:
        """The rows with a gap for each number such as −999 that no fit saw, and (n, p) marks for those."""
        marks, real = np.zeros(rows.values.shape, bool), self.mixture.schema.real_values
        ends = np.array([design.support[:, : len(rows.features)] for design in self.designs])
        lows, highs = np.fmin.reduce(ends[:, 0]), np.fmax.reduce(ends[:, 1])
        for at, (name, column) in enumerate(zip(rows.features, rows.values.T, strict=True)):
            found = out_of_place(column, lows[at], highs[at])
            marks[found, at] = ~np.isin(column[found], real.get(name, ()))
        return replace(rows, values=np.where(marks, np.nan, rows.values)) if marks.any() else rows, marks

    def serve(
        self, rows: Table, threads: int = 1, span: tuple[int, int] | None = None, coverage: float | None = None
    ) -> Array:
        """`predict_with_interval`, for callers that have no other way to tell of placeholders."""
        rows, marks = self.without_placeholders(rows)
        if marks.any():
            names = listing(repr(rows.features[position]) for position in np.flatnonzero(marks.any(axis=0)))
            message = f"{marks.sum()} values of {names} look like placeholders, such as -999, and were read as gaps."
            warnings.warn(message, DrolWarning, stacklevel=3)
        return self.predict_with_interval(rows, threads, span, coverage)

    def unfamiliar(self, rows: Table) -> Array:
        """(n, p) whether a value is a category that no fit saw, or lies far beyond the range of each."""
        size, designs = len(rows.features), [source.folds.design for source in self.sources]
        beyond, varies = np.ones((len(rows), size), bool), np.zeros(size, bool)
        for design in [self.shared.folds.design] if self.shared else designs:  # a shared model has seen them all
            beyond &= design.outside(rows, _FAR)
            varies |= (design.high > design.low)[:size] | np.isin(rows.features, list(design.levels))
        return beyond & varies

    def predict_table(self, rows: Table, threads: int = 1, *, held_out: bool = False) -> Array:
        """Predictions on the model's scale. `held_out` is for rows that the models may have learned from."""
        mixture, shared, weights = self.mixture, self.shared, self.mixture.weight_by_source
        values = rows.offset + mixture.intercept
        seen = shared.has_seen(rows) if shared and shared.detail else np.ones(len(rows), bool)
        for source in self.sources:
            predict = source.folds.predict_held_out if held_out else source.folds.predict
            values += mixture.scale * (1 - mixture.pooling) * weights[source.site] * predict(rows, threads)
            if mixture.detail and not held_out:
                detail = source.folds.predict_detail(rows.take(seen), threads)
                values[seen] += mixture.detail * weights[source.site] * detail
        if shared and mixture.placement:
            part = shared.predict(rows, mixture.placement, threads, detail=not held_out)
            values += mixture.scale * mixture.pooling * part
        return np.clip(values, 0, 1) if mixture.is_probability else values
