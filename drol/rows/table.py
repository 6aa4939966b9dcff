"""One site's rows, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from drol.fingerprint import fingerprint
from drol.maths import Array

_ORDER_BITS = 62
_CACHED_ROWS = 8192  # a piece this long stays in the processor's cache


@dataclass(frozen=True, eq=False)
class Table:
    features: tuple[str, ...]
    values: Array  # (n, p); a category is its position in `levels`; NaN is a gap
    levels: dict[str, tuple[str, ...]]
    outcome: Array  # (n,) on the model's scale; NaN where unknown
    offset: Array  # (n,) the anchor model's prediction, or zeros
    group: Array  # (n,) a hash of the row's group, or the row's position when there are no groups
    grouped: bool = False
    time: Array | None = None  # (n,) seconds on the local clock
    weight: Array | None = None  # (n,) how much each of a source's rows counts; None if all alike

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def covariate_fingerprint(self) -> str:
        """Blind to labels, so that a target's labels cannot reach its model even through a cache key."""
        return fingerprint(self.features, self.values, self.levels, self.offset, self.group, self.time)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.covariate_fingerprint, self.outcome, *([] if self.weight is None else [self.weight]))

    def take(self, rows: Array | slice) -> "Table":
        return replace(
            self,
            values=self.values[rows],
            outcome=self.outcome[rows],
            offset=self.offset[rows],
            group=self.group[rows],
            time=None if self.time is None else self.time[rows],
            weight=None if self.weight is None else self.weight[rows],
        )

    def weighted(self, weight: Array) -> "Table":
        """Only their proportions matter."""
        return replace(self, weight=weight / weight.mean()) if len(weight) and np.ptp(weight) else self

    @property
    def weights(self) -> Array:
        return np.ones(len(self)) if self.weight is None else self.weight

    def average(self, values: Array) -> Array:
        """Of one value, or one row of them, per row."""
        return np.average(values, axis=0, weights=self.weight)

    def labelled(self) -> "Table":
        """The rows that have an outcome, in canonical order."""
        known = ~np.isnan(self.outcome)
        return (self if known.all() else self.take(known)).canonical()

    def sample(self, most: int) -> "Table":
        return self if len(self) <= most else self.take(sample_positions(len(self), most))

    def without(self, other: "Table") -> "Table":
        """The rows whose time and features are not those of any row in `other`."""
        both = stack([self, other])
        identity = both.row_hashes() + (0 if both.time is None else both.time.astype(np.uint64))
        return self.take(~np.isin(identity[: len(self)], identity[len(self) :]))

    def at(self, time: Array) -> "Table":
        """With these local datetimes."""
        return replace(self, time=time.astype("datetime64[s]").astype(np.int64))

    def unlabelled(self) -> "Table":
        return replace(self, outcome=np.full(len(self), np.nan))

    def codes(self, feature: str, levels: Sequence[str]) -> Array:
        """A categorical column as positions in `levels`, and NaN for a gap or any other category."""
        positions = {level: position for position, level in enumerate(levels)}
        lookup = np.array([*(positions.get(level, np.nan) for level in self.levels[feature]), np.nan])
        return lookup[np.fmax(self.values[:, self.features.index(feature)], -1).astype(np.intp)]

    def with_levels(self, levels: dict[str, tuple[str, ...]]) -> "Table":
        if levels == self.levels:
            return self
        values = self.values.copy()
        for feature, names in levels.items():
            values[:, self.features.index(feature)] = self.codes(feature, names)
        return replace(self, values=values, levels=levels)

    def canonical(self) -> "Table":
        """The same rows in an order, and with category codes, that depend on their content alone."""
        if "_is_canonical" in self.__dict__:
            return self
        present = {}
        for feature, names in self.levels.items():
            codes = np.unique(self.values[:, self.features.index(feature)])
            present[feature] = tuple(names[int(code)] for code in codes[~np.isnan(codes)])
        table = self.with_levels(present)
        table = table.take(table._content_order())
        table = table if self.grouped else replace(table, group=np.arange(len(table)))
        table.__dict__["_is_canonical"] = True
        return table

    def row_hashes(self) -> Array:
        """A hash of each row's features and group."""
        odd = np.random.default_rng(0).integers(2**63, size=len(self.features), dtype=np.uint64) * 2 + 1
        content = np.empty(len(self), np.uint64)
        for start in range(0, len(self), _CACHED_ROWS):
            bits = np.ascontiguousarray(self.values[start : start + _CACHED_ROWS]).view(np.uint64)
            content[start : start + _CACHED_ROWS] = (bits ^ (bits >> 31)) @ odd
        return pd.util.hash_array(content + self.group.astype(np.uint64) if self.grouped else content)

    def _content_order(self) -> Array:
        """By time, then a hash of the covariates; labels only order rows that are otherwise the same."""
        content = self.row_hashes()
        order = np.argsort(content)
        if (np.diff(content[order]) == 0).any():
            order = np.lexsort((self.outcome, content))
        return order if self.time is None else order[np.argsort(self.time[order], kind="stable")]

    def alike_order(self) -> Array:
        """An order in which rows with like features are neighbours: by the interleaved bits of their quantiles."""
        columns, place = self.values.T[:_ORDER_BITS], np.zeros(len(self), np.int64)
        bits = min(5, _ORDER_BITS // len(columns))
        interleaved = sum((np.arange(2**bits) >> bit & 1) << bit * len(columns) for bit in range(bits))
        for position, column in enumerate(columns):
            sample = np.sort(column[:: 1 + len(column) // 2048])
            edges = sample[np.arange(1, 2**bits) * len(sample) // 2**bits]
            place |= np.take(interleaved, np.searchsorted(edges, column)) << position
        return np.argsort(place)

    def frame(self) -> pd.DataFrame:
        """The features, with categories as text."""
        columns = dict(zip(self.features, self.values.T, strict=True))
        for feature, names in self.levels.items():
            columns[feature] = np.array([*names, np.nan], object)[np.nan_to_num(columns[feature], nan=-1).astype(int)]
        return pd.DataFrame(columns)


def sample_positions(length: int, most: int) -> Array:
    """At most `most` ascending positions, the same for every table of this length."""
    if length <= most:
        return np.arange(length)
    return np.sort(np.random.default_rng(0).choice(length, most, replace=False))


def stack(tables: Sequence[Table]) -> Table:
    """The rows of several tables, in the order given."""
    first = tables[0]
    if len(tables) == 1:
        return first
    levels = {name: tuple(sorted({level for table in tables for level in table.levels[name]})) for name in first.levels}
    return replace(
        first,
        values=np.concatenate([table.with_levels(levels).values for table in tables]),
        levels=levels,
        outcome=np.concatenate([table.outcome for table in tables]),
        offset=np.concatenate([table.offset for table in tables]),
        group=np.concatenate([table.group for table in tables]),
        time=None if first.time is None else np.concatenate([np.asarray(table.time) for table in tables]),
        weight=None if all(t.weight is None for t in tables) else np.concatenate([t.weights for t in tables]),
    )
