"""Each column's statistics by window, and the faults that a departure in one of them stands for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from drol.checks.observed import SiteSeries
from drol.checks.series import runs
from drol.checks.windows import MIN_ROWS, Departure, Measure, Windows, independent_rows, reference_of, times_of
from drol.maths import Array
from drol.maths.folds import WEEK
from drol.rows.table import Table

_SHIFT = 1.5  # standard deviations
_SHIFT_UNEXPLAINED = 2.5  # with neither an earlier year nor a source to tell what the season does
_SPREAD = 3.0  # times wider or narrower
_SHARE = 0.35
_QUANTILES = np.linspace(0.05, 0.95, 19)


@dataclass(frozen=True)
class Column:
    """A feature or, as ones and zeros, one of its categories."""

    position: int
    category: int | None = None

    def of(self, rows: Table) -> Array:
        values = rows.values[:, self.position]
        return values if self.category is None else np.where(np.isnan(values), np.nan, values == self.category)


@dataclass(frozen=True)
class Fault:
    kind: str
    column: Column
    text: str
    usual: float | None = None
    shown: Callable[[Table], Array] | None = None  # what to draw, if not the column
    label: str = ""


class Profile:
    """Every column's statistics at one site, in each window."""

    def __init__(self, columns: Sequence[Column], site: SiteSeries, windows: Windows) -> None:
        self.site, self.windows, self._at = site, windows, {column: at for at, column in enumerate(columns)}
        self.now, self.earlier = site.recent.take(windows.present(site.recent)), windows.earlier(site.past)
        now, past = (np.column_stack([column.of(rows) for column in columns]) for rows in (self.now, site.past))
        described = [_describe(now), *(_describe(past[part]) for part in self.earlier)]
        self._values = {name: np.array([each[name] for each in described]) for name in described[0]}
        self._is_full = windows.are_full(site.past)

    def measure(self, statistic: str, column: Column) -> Measure:
        values = self._values[statistic][:, self._at[column]]
        return Measure(float(values[0]), values[1:], self._is_full)

    def independent(self, column: Column, window: int) -> float:
        return independent_rows(column.of(self.now), column.of(self.site.past.take(self.earlier[window])))


def _describe(values: Array) -> dict[str, Array]:
    """Of each column. The level and the spread rest on quantiles, so one storm moves neither."""
    blank = np.full(values.shape[1], np.nan)
    ordered = np.sort(np.vstack([values, blank]), axis=0)
    count = (~np.isnan(ordered)).sum(axis=0)
    quantiles = np.take_along_axis(ordered, (_QUANTILES[:, None] * count).astype(int), axis=0)
    quantiles = np.where(count >= MIN_ROWS, quantiles, np.nan)
    tied = np.mean(np.diff(quantiles, axis=0) == 0, axis=0)
    return {
        "gaps": 1 - count / len(values) if len(values) >= MIN_ROWS else blank,
        "mean": np.where(count >= MIN_ROWS, np.nansum(values, axis=0) / np.maximum(count, 1), np.nan),
        "level": quantiles[4:-4].mean(axis=0),
        "spread": quantiles.std(axis=0) / 0.87,  # of a normal distribution, its standard deviation
        "tied": np.where(count >= MIN_ROWS, tied, np.nan),
    }


@dataclass(frozen=True, eq=False)
class View:
    """One site and the other sources, in one set of windows."""

    own: Profile
    sources: Sequence[Profile]
    rows: str  # what messages call the present window
    alpha: float

    def gaps(self, column: Column) -> Iterator[Fault]:
        gaps = self.own.measure("gaps", column)
        references, _ = reference_of(gaps, self.own.windows)
        usual = float(np.median(gaps.before[references])) if len(references) else np.nan
        if gaps.now > (1 + usual) / 2 and usual < 0.75:
            text = f"is missing in {gaps.now:.0%} of {self.rows} (usually {usual:.0%})"
            label = "Share of {feature} that is missing"
            yield Fault("missing", column, text, usual, lambda rows: np.isnan(column.of(rows)), label)

    def level(self, column: Column, least: float | None = None) -> Iterator[Fault]:
        if not (found := self._departure("level", column)):
            return
        spread = self.own.measure("spread", column)
        deviation = np.sqrt(np.mean([spread.now**2, spread.before[found.reference] ** 2]))
        explained = found.like or any(not np.isnan(source.now) for source in found.sources) or not self.own.site.dated
        least = least or (_SHIFT if explained else _SHIFT_UNEXPLAINED)
        if abs(found.excess) > least * deviation + 1e-9 * abs(found.usual):
            chance = deviation / np.sqrt(self.own.independent(column, found.reference))
            if found.is_clear(chance, self.alpha):
                now, usual = found.own.now, found.usual
                shared = (
                    f", while the sources moved by {found.shared:+.3g}" if abs(found.shared) > deviation / 2 else ""
                )
                text = f"is typically {now:.4g} in {self.rows}, against {usual:.4g} {_when(found)}{shared}"
                yield Fault("up" if found.excess > 0 else "down", column, text, usual)

    def spread(self, column: Column, least: float = _SPREAD) -> Iterator[Fault]:
        tied = self.own.measure("tied", column)
        if np.nanmean([0, *tied.before]) > 0.3:  # the spread of rain, or of a flag, comes and goes
            return
        found = self._departure("spread", column, _logarithm)
        if found and abs(found.excess) > np.log(least):
            chance = np.sqrt(0.5 / self.own.independent(column, found.reference))
            if found.is_clear(chance, self.alpha):
                now, usual = np.exp([found.own.now, found.usual])
                text = f"has a standard deviation of {now:.3g} in {self.rows}, against {usual:.3g} {_when(found)}"
                yield Fault("wider" if found.excess > 0 else "narrower", column, text)

    def shares(self, columns: Sequence[Column], names: Sequence[str]) -> Iterator[Fault]:
        departures = [(found, column) for column in columns if (found := self._departure("mean", column))]
        for found, column in sorted(departures, key=lambda pair: -pair[0].excess):
            if abs(found.excess) > _SHARE and column.category is not None:
                share, name = (found.own.now + found.usual) / 2, names[column.category]
                chance = np.sqrt(share * (1 - share) / self.own.independent(column, found.reference))
                text = f"is {name!r} in {found.own.now:.0%} of {self.rows}, against {found.usual:.0%} {_when(found)}"
                if found.is_clear(chance, self.alpha):
                    yield Fault("shares", column, text, found.usual, label=f"Share of {{feature}} that is {name!r}")

    def new_categories(self, column: Column) -> Iterator[Fault]:
        past = self.own.site.past
        now, before = (values[~np.isnan(values)] for values in (column.of(self.own.now), column.of(past)))
        if len(now) < MIN_ROWS or len(before) < MIN_ROWS:
            return
        known = np.unique(before)
        # A month's name is new each month of the first year, and so is one of many IDs at any time.
        if self.own.site.dated and len(known) > 1 and np.ptp(times_of(past)) / len(runs(before)) > 3 * WEEK:
            return
        usual = np.mean(~np.isin(before[len(before) // 2 :], before[: len(before) // 2]))
        if (new := np.mean(~np.isin(now, known))) > min(0.3 + usual, 0.9):

            def is_new(rows: Table) -> Array:
                return np.where(np.isnan(column.of(rows)), np.nan, ~np.isin(column.of(rows), known))

            text = f"has categories never seen here before in {new:.0%} of {self.rows}"
            yield Fault("new", column, text, 0.0, is_new, "Share of {feature} that is new")

    def _departure(
        self, statistic: str, column: Column, scale: Callable[[Measure], Measure] = lambda measure: measure
    ) -> Departure | None:
        own, *others = (scale(profile.measure(statistic, column)) for profile in (self.own, *self.sources))
        return Departure.of(own, others, self.own.windows)


def _when(departure: Departure) -> str:
    return "at this time of an earlier year" if departure.like else "before"


def _logarithm(spread: Measure) -> Measure:
    floor = 1e-4 * np.nanmax([1e-300, spread.now, *spread.before])
    return Measure(float(np.log(spread.now + floor)), np.log(spread.before + floor), spread.is_full)
