"""The sources' readings as a model uses them at serving time. `networking.py` learns how far to trust them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from drol.maths import Array
from drol.maths.readings import Agreement, Heard, Trust, nearest
from drol.method.design import Design
from drol.method.learners import FoldModels
from drol.rows.placeholders import out_of_place
from drol.rows.schema import Schema
from drol.rows.table import Table

_FARTHEST = 9.0  # squared standard deviations in one feature
_CELLS = 1_000_000  # rows times sources, at once


@dataclass(frozen=True, eq=False)
class Series:
    """One source's readings by time. Rows that share a time are averaged."""

    times: Array
    surprise: Array
    predicted: Array
    features: Array  # (n, d) standardised

    @classmethod
    def of(cls, rows: Table, model: FoldModels, design: Design, threads: int = 1) -> "Series":
        """Held out, so that a surprise is of the same size on the days of the fit as on later ones."""
        rows = rows.labelled()
        predicted, (times, starts, sizes) = (
            model.predict_held_out(rows, threads),
            np.unique(np.asarray(rows.time), return_index=True, return_counts=True),
        )
        columns = np.column_stack([rows.outcome - rows.offset - predicted, predicted, design.standardised(rows)])
        means = np.add.reduceat(columns, starts) / sizes[:, None] if len(times) < len(rows) else columns
        return cls(times, means[:, 0], means[:, 1], means[:, 2:])


def listen(
    series: Mapping[str, Series],
    levels: Mapping[str, float],
    step: int,
    time: Array,
    own: Array,
    features: Array,
) -> Heard:
    """`own` is the rows' prediction less their site's level, and `levels` has each source's."""
    (surprise, gap, distance), size = np.full((3, len(series), len(time)), np.nan), features.shape[1]
    for column, (site, source) in enumerate(series.items()):
        found = nearest(time, source.times, step)
        rows, found = np.flatnonzero(found >= 0), found[found >= 0]
        surprise[column, rows], gap[column, rows] = source.surprise[found], source.predicted[found] - levels[site]
        differences = features[rows] - source.features[found]
        distance[column, rows] = np.minimum(differences**2, _FARTHEST) @ np.full(size, 1 / max(size, 1))
    return Heard(surprise.T, (gap - own).T, distance.T)


@dataclass(frozen=True, eq=False)
class Network:
    """What sources that were left out in turn showed of each other's readings. It holds no row."""

    sites: tuple[str, ...]
    step: int  # seconds between a source's readings
    design: Design  # of all of them together, to measure distances in
    usual_distance: float
    outcome_range: tuple[float, float]  # in own units
    agreement: Agreement | None  # None for an outcome of zeros and ones, where no label is wild
    trust: Trust
    miss_quantiles: Array  # (sources, scores) with readings
    remaining: float  # the share of the squared error that they leave, level apart

    def encode(self, schema: Schema, clean: pd.DataFrame, outcome: Array, seconds: Array) -> Table:
        """The rows that can be readings: they have a time, and a label that is possible."""
        usable = np.isfinite(outcome) & ~np.isnan(seconds) & ~out_of_place(outcome, *self.outcome_range)
        usable &= (outcome >= 0) | (schema.transform == "none")
        usable &= np.isin(outcome, (0, 1)) | (self.agreement is not None)
        return schema.table(clean[usable], outcome[usable], seconds[usable].astype(np.int64))


@dataclass(frozen=True, eq=False)
class Link:
    """One target's place in the network."""

    network: Network
    levels: dict[str, float]  # each source's mean prediction, over the times that the target's level is of
    miss_quantiles: Array  # at the target, with the usual readings

    def correct(self, series: Mapping[str, Series], rows: Table, own: Array) -> Array:
        """(3, n): each row's correction, its share of the usual gain, and the number of readings behind it."""
        network, found = self.network, np.zeros((3, len(rows)))
        if not series or rows.time is None:
            return found
        for start in range(0, len(rows), size := max(1, _CELLS // len(series))):
            part = slice(start, start + size)
            features = network.design.standardised(rows.take(part))
            heard = listen(series, self.levels, network.step, rows.time[part], own[part], features)
            heard = heard.judged(network.usual_distance, network.agreement)
            correction, gain = network.trust.apply(heard)
            found[:, part] = correction, heard.discounted(gain, network.remaining), heard.counts
        return found

    def for_rows_of_unknown_time(self, series: Mapping[str, Series], target: Table) -> "Link":
        """A target's level is taken to be of the fit's days, unless its rows are far more like the readings' days.

        A season would otherwise count twice: in that level, and in the readings.
        """
        if not series:
            return self
        design = self.network.design
        numbers = slice(len(design.varying_numbers))  # their mean over the fit's rows is 0
        own = design.standardised(target).mean(axis=0)[numbers]
        now = np.vstack([source.features for source in series.values()]).mean(axis=0)[numbers]
        if 2 * np.linalg.norm(own - now) >= np.linalg.norm(own):
            return self
        return replace(self, levels={site: float(source.predicted.mean()) for site, source in series.items()})
