"""The model that the sources share, as it is stored and served. `pooling.py` fits it."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.distance import pdist, squareform

from drol.maths import Array
from drol.maths.folds import DAY, WEEK
from drol.method.learners import FoldModels
from drol.rows.table import Table

_NEAR = 0.3  # a squared distance between sites' mean features, in variances, that hardly matters


@dataclass(frozen=True, eq=False)
class Relative:
    """Features on which the sites differ, taken again with each site's own offset removed.

    Pressure at a mountain station, or volume in a large market, then reads like that of any other site.
    """

    positions: Array  # (r,) among the features
    reach: Array  # (r,) the largest offset that is believed: beyond it, a site's rows really are different
    weeks: Array  # (W,)
    sums: Array  # (W, r) of the sources' values in each week, less their offsets
    counts: Array  # (W, r)

    def offsets(self, rows: Table) -> Array:
        """A site is compared with the sources over the same weeks, so that a summer's rows show no warm site."""
        if not len(self.positions):
            return np.empty(0)
        covered = np.ones(len(self.weeks), bool)
        if rows.time is not None and (within := _between(self.weeks, rows.time // WEEK)).any():
            covered = within
        values = rows.values[:, self.positions]
        usual = self.sums[covered].sum(axis=0) / np.maximum(self.counts[covered].sum(axis=0), 1)
        offsets = np.nansum(values - usual, axis=0) / np.maximum(np.sum(~np.isnan(values), axis=0), 1)
        return np.clip(offsets, -self.reach, self.reach)

    def widen(self, rows: Table, offsets: Array) -> Table:
        names = tuple(f"{rows.features[position]}, relative" for position in self.positions)
        values = np.hstack([rows.values, rows.values[:, self.positions] - offsets])
        return replace(rows, features=rows.features + names, values=values)


@dataclass(frozen=True, eq=False)
class Placement:
    """Where one target stands among the sources."""

    offsets: Array  # of its relative features
    detail: float  # how much of the detail trees it gets


@dataclass(frozen=True, eq=False)
class SharedModel:
    """g: fitted to all sound sources at once, in folds that each leave some of them out. Its level means nothing."""

    fingerprint: str
    folds: FoldModels
    relative: Relative
    sites: tuple[str, ...]  # the k-th was left out of fold k mod K
    left_out_r2: float
    share: float  # of the prediction; 0 where the sources conflict
    scale: float  # how much of g held at the left-out sources
    detail: float  # and how much of its detail trees
    days: Array  # on which those trees apply
    positions: Array  # (L, d) each source's mean standardised features

    def place(self, rows: Table) -> Placement:
        """The detail trees held between the sources. A target that is farther from them all gets less."""
        if not self.detail:
            return Placement(self.relative.offsets(rows), 0.0)
        own = self.folds.design.standardised(self.relative.widen(rows, np.zeros(len(self.relative.positions))))
        distances = squareform(pdist(np.vstack([self.positions, own.mean(axis=0)]), "sqeuclidean"))
        np.fill_diagonal(distances, np.inf)
        familiarity = min(1, (_NEAR + distances[:-1, :-1].min(axis=1).max()) / (_NEAR + distances[-1].min()))
        return Placement(self.relative.offsets(rows), float(self.detail * familiarity))

    def predict(self, rows: Table, place: Placement, threads: int = 1, *, detail: bool = False) -> Array:
        """The detail trees remember the sources' days, so a row that is known to be of another day gets none."""
        wide = self.relative.widen(rows, place.offsets)
        values = self.scale * self.folds.predict(wide, threads)
        if detail and place.detail:
            seen = self.has_seen(rows)
            values[seen] += place.detail * self.folds.predict_detail(wide.take(seen), threads)
        return values

    def predict_left_out(self, site: str, rows: Table) -> Array:
        """At a source, from the fold that never saw it."""
        wide = self.relative.widen(rows, self.relative.offsets(rows))
        if site not in self.sites:
            return self.scale * self.folds.predict(wide)
        return self.scale * self.folds.predict_fold(wide, self.sites.index(site) % self.folds.plan.count)

    def has_seen(self, rows: Table) -> Array:
        return np.ones(len(rows), bool) if rows.time is None else np.isin(rows.time // DAY, self.days)


def _between(values: Array, others: Array) -> Array:
    return (values >= others.min()) & (values <= others.max())
