"""What the four stages hand to each other. None of these holds a row."""

from dataclasses import dataclass, field
from numbers import Real

import numpy as np
import pandas as pd

from drol.errors import ConfigError
from drol.maths import Array, spread
from drol.maths.labels import LabelSummary
from drol.maths.retransform import MeanCurve
from drol.method.learners import FoldModels
from drol.method.notes import Note
from drol.method.overlap import Overlap
from drol.method.readings import Link
from drol.method.shared import Placement
from drol.rows.schema import Schema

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
    link: Link | None = None  # if the sources' readings help

    @property
    def weight_by_source(self) -> dict[str, float]:
        return dict(zip(self.models, self.weights.tolist(), strict=True))

    @property
    def needed_models(self) -> list[str]:
        """Fingerprints of the models that serving needs: those with weight, and those that judge readings."""
        weights, heard = self.weight_by_source, self.link.network.sites if self.link else ()
        sources = [model for site, model in self.models.items() if weights[site] or site in heard]
        return [*sources, self.shared] if self.shared else sources

    def to_own_units(self, prediction: Array, gain: Array | float = 0.0) -> Array:
        """The outcome's mean, from a prediction on the model's scale and its share of the usual gain from readings."""
        if self.schema.transform == "none":
            return prediction
        unexplained = 1 - gain * (1 - self.link.network.remaining) if self.link else 1.0
        return self.schema.to_own_units(prediction + unexplained * (self.mean_curve(prediction) - prediction))

    def interval(self, prediction: Array, coverage: float, stretch: Array, gain: Array) -> Array:
        """(n, 2) in own units, round predictions on the model's scale. NaN if no source could tell their errors."""
        if not (isinstance(coverage, Real) and 0 < coverage < 1):
            raise ConfigError(f"An interval's coverage must lie between 0 and 1, such as 0.9, not {coverage!r}.")
        if self.miss_quantiles is None:
            return np.full((len(prediction), 2), np.nan)
        if self.is_probability:  # the outcomes that are not too unlikely
            sure = max(coverage, 0.5)
            return np.column_stack([prediction > sure, prediction > 1 - sure]).astype(float)
        ends = spread.offsets(self.miss_quantiles, coverage)
        if self.link and gain.any():
            ends = spread.between(ends, spread.offsets(self.link.miss_quantiles, coverage), gain)
        return self.schema.to_own_units(prediction[:, None] + ends * stretch[:, None])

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
