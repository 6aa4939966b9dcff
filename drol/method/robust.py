"""The model that is served."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from drol.errors import DrolWarning, listing
from drol.fingerprint import fingerprint
from drol.maths import Array
from drol.method.calendar import stand_in_times
from drol.method.design import Design
from drol.method.readings import Series
from drol.method.records import Mixture, SourceModel
from drol.method.shared import SharedModel
from drol.names import key
from drol.parallel import thread_pool
from drol.rows.placeholders import out_of_place
from drol.rows.table import Table

_PIECE_ROWS = 16_384
_FAR = 0.5  # of a feature's range
_STRANGE = 1.5  # times the usual interval
# Trust in readings is learned without the detail trees. Where those apply, the model knows some of what they say.
_BESIDE_DETAIL = 0.9


@dataclass(frozen=True)
class Predicted:
    values: Array  # (n,) in the outcome's own units
    scaled: Array  # (n,) on the model's scale
    bounds: Array  # (n, 2) in own units; NaN unless asked for
    readings: Array  # (n,) how many sources' readings each row used

    @property
    def columns(self) -> Array:
        return np.column_stack([self.values, self.bounds, self.readings])


@dataclass(frozen=True, eq=False)
class RobustModel:
    """intercept + scale·Σ q_l ((1 − pooling)·f_l + pooling·g), and what any readings add."""

    mixture: Mixture
    known: tuple[SourceModel, ...]  # at least those that have weight, or whose readings count
    shared: SharedModel | None = None
    readings: Mapping[str, Series] = field(default_factory=dict)
    memo: dict[object, Array] | None = None  # lets mixtures of the same models share their work on the same rows

    @classmethod
    def load(cls, mixture: Mixture, read: Callable[[str, type], Any]) -> "RobustModel":
        """`read` gives the model that has a fingerprint and a type."""
        sources = tuple(read(name, SourceModel) for name in mixture.needed_models if name != mixture.shared)
        return cls(mixture, sources, read(mixture.shared, SharedModel) if mixture.shared else None)

    @property
    def sources(self) -> list[SourceModel]:
        """Those that have weight."""
        weights = self.mixture.weight_by_source
        return [source for source in self.known if weights[source.site]]

    @property
    def designs(self) -> list[Design]:
        return [model.folds.design for model in (*self.sources, self.shared) if model]

    @property
    def calendar(self) -> tuple[str, ...]:
        """The parts of a row's time that it has learned from."""
        return tuple(dict.fromkeys(part for design in self.designs for part in design.calendar))

    @property
    def reads_time(self) -> bool:
        return bool(self.calendar or self.mixture.link or (self.shared and self.shared.detail))

    def with_readings(self, rows: Mapping[str, Table], threads: int = 1) -> "RobustModel":
        """`rows` are by site. Only sound sources are heard, and only if left-out ones showed that they help."""
        if not self.mixture.link:
            return self
        network, given = self.mixture.link.network, {key(site): _by_time(own) for site, own in rows.items() if len(own)}
        heard = [source for source in self.known if source.site in network.sites and key(source.site) in given]
        return replace(
            self, readings={s.site: Series.of(given[key(s.site)], s.folds, network.design, threads) for s in heard}
        )

    def predict(self, rows: Table, threads: int = 1, span: tuple[int, int] | None = None) -> Array:
        """Predictions in the outcome's own units."""
        return self.predict_fully(rows, threads, span).values

    def predict_fully(
        self,
        rows: Table,
        threads: int = 1,
        span: tuple[int, int] | None = None,
        coverage: float | None = None,
        unfamiliar: Array | None = None,
    ) -> Predicted:
        """Rows that need a time and have none get their mean over `span`. `unfamiliar` spares working that out."""
        if len(rows) <= _PIECE_ROWS:
            return self._predict_piece(rows, threads, span, coverage, unfamiliar)
        # Trees are walked up to twice as fast when like rows follow each other, and small pieces stay in the cache.
        pieces = np.array_split(rows.alike_order(), -(-len(rows) // _PIECE_ROWS))

        def predict(piece: Array) -> list[Array]:
            marks = None if unfamiliar is None else unfamiliar[piece]
            return list(
                vars(replace(self, memo=None)._predict_piece(rows.take(piece), 1, span, coverage, marks)).values()
            )

        with thread_pool(threads) as pool:
            parts = list(pool.map(predict, pieces))
        back = np.empty(len(rows), np.intp)
        back[np.concatenate(pieces)] = np.arange(len(rows))
        return Predicted(*(np.concatenate(part)[back] for part in zip(*parts, strict=True)))

    def _predict_piece(
        self, rows: Table, threads: int, span: tuple[int, int] | None, coverage: float | None, unfamiliar: Array | None
    ) -> Predicted:
        mixture = self.mixture
        hours, tables = next((design.hours for design in self.designs if design.hours is not None), None), [rows]
        if rows.time is None and span and hours is not None:
            tables = [replace(rows, time=np.full(len(rows), time)) for time in stand_in_times(span, hours)]
        scaled = np.array([self.predict_table(each, threads) for each in tables])
        gain, counts, bounds = np.zeros(len(rows)), np.zeros(len(rows)), np.full((len(rows), 2), np.nan)
        if self.readings and mixture.link:
            correction, gain, counts = mixture.link.correct(
                self.readings, rows, scaled[0] - rows.offset - mixture.level
            )
            scaled += correction * np.where(self._remembers(rows), _BESIDE_DETAIL, 1)
            scaled = scaled.clip(0, 1) if mixture.is_probability else scaled
        if coverage is not None:
            strange = (self.unfamiliar(rows) if unfamiliar is None else unfamiliar).any(axis=1)
            bounds = mixture.interval(scaled.mean(axis=0), coverage, np.where(strange, _STRANGE, 1), gain)
        return Predicted(mixture.to_own_units(scaled, gain).mean(axis=0), scaled.mean(axis=0), bounds, counts)

    def _remembers(self, rows: Table) -> Array | bool:
        placement = self.mixture.placement
        return self.shared.has_seen(rows) if self.shared and placement and placement.detail else False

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
    ) -> Predicted:
        """`predict_fully`, for callers that have no other way to tell of placeholders."""
        rows, marks = self.without_placeholders(rows)
        if marks.any():
            names = listing(repr(rows.features[position]) for position in np.flatnonzero(marks.any(axis=0)))
            message = f"{marks.sum()} values of {names} look like placeholders, such as -999, and were read as gaps."
            warnings.warn(message, DrolWarning, stacklevel=3)
        return self.predict_fully(rows, threads, span, coverage)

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
            values += mixture.scale * (1 - mixture.pooling) * weights[source.site] * self._once(predict, rows, threads)
            if mixture.detail and not held_out:
                detail = source.folds.predict_detail(rows.take(seen), threads)
                values[seen] += mixture.detail * weights[source.site] * detail
        if shared and mixture.placement:
            part = self._once(shared.predict, rows, mixture.placement, threads, detail=not held_out)
            values += mixture.scale * mixture.pooling * part
        return np.clip(values, 0, 1) if mixture.is_probability else values

    def _once(self, predict: Callable[..., Array], *arguments: Any, **options: Any) -> Array:
        if self.memo is None:
            return predict(*arguments, **options)
        call = predict, arguments[0], fingerprint(arguments[1:], options)
        if call not in self.memo:
            self.memo[call] = predict(*arguments, **options)
        return self.memo[call]


def _by_time(rows: Table) -> Table:
    """Where folds go by group or position, a reading's goes by its time, so that the other rows given cannot matter."""
    return replace(rows, group=np.asarray(rows.time), grouped=True)
