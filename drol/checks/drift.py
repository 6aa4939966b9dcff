"""Checks on a site's features that stay quiet on weather and speak up on faults."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pandas as pd

from drol.checks.findings import Finding, Trace
from drol.checks.observed import Observed, SiteSeries
from drol.checks.series import jump, runs, stuck_since
from drol.checks.verdict import figure
from drol.checks.windows import MIN_ROWS, Departure, Measure, Windows, independent_rows, reference_of, times_of
from drol.maths import Array
from drol.maths.folds import WEEK
from drol.rows.table import Table

_FALSE_ALERTS = 0.05  # per site and run, shared among its features
_TAIL_CAUTION = 10  # a short window has heavier tails than its few independent rows suggest
_SHIFT = 1.5  # standard deviations
_SHIFT_UNEXPLAINED = 2.5  # with neither an earlier year nor a source to tell what the season does
_SPREAD = 3.0  # times wider or narrower
_SPREAD_ROWS = 50  # in a tail
_JUMP_WINDOWS = 2  # before the present one, in which a jump still counts
_SHARE = 0.35
_SHARED = {"level": 3.5, "spread": 8.0}  # beyond these, a change at most sources is no weather
_CATEGORIES = 20  # the commonest of a feature, whose shares are checked
_QUANTILES = np.linspace(0.05, 0.95, 19)
_SHOWN_WINDOWS = 3
_EFFECT_ROWS = 1_000

Predictor = Callable[[Table], Array]  # in the outcome's units


@dataclass(frozen=True)
class Column:
    """A feature or, as ones and zeros, one of its categories."""

    position: int
    category: int | None = None

    def of(self, rows: Table) -> Array:
        values = rows.values[:, self.position]
        return values if self.category is None else np.where(np.isnan(values), np.nan, values == self.category)


@dataclass(frozen=True)
class _Fault:
    kind: str
    column: Column
    text: str
    usual: float | None = None
    shown: Callable[[Table], Array] | None = None  # what to draw, if not the column
    label: str = ""


class Inputs:
    """The checks on one run's sites, of which there is at least one."""

    def __init__(self, seen: Observed) -> None:
        self.seen, self.sources, sites = seen, seen.sources, list(seen.sites.values())
        first = sites[0].recent
        self.features, self.levels = first.features, first.levels
        self.columns = [Column(at) for at in range(len(self.features))]
        for name, levels in self.levels.items():
            at = self.features.index(name)
            codes = np.concatenate([rows.values[:, at] for site in sites for rows in (site.past, site.recent)])
            counts = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=len(levels))
            self.columns += [Column(at, int(code)) for code in np.argsort(-counts, kind="stable")[:_CATEGORIES]]
        self._profile = cache(partial(_Profile, self.columns))

    def check(self, site: SiteSeries, predict: Predictor | None) -> list[Finding]:
        """One alert per faulty feature, the most harmful first."""
        windows = self.seen.windows(site)
        whole = self._profile(site, windows[0])
        references, like = reference_of(whole.measure("gaps", self.columns[0]), windows[0])
        if not len(references):
            return [Finding(site.site, "inputs", "unknown", "This site has no earlier rows to compare with.")]
        before, alerts = site.past.take(windows[0].earlier(site.past)[references[0]]), []
        for position, name in enumerate(self.features):
            if fault := next(self._faults(site, windows, position), None):
                effect = _effect(predict, site.recent.sample(_EFFECT_ROWS), before, position) if predict else None
                harm = f"That moves predictions by about {figure(effect)}. " if effect else ""
                harm = "This model's predictions do not depend on it. " if effect == 0 else harm
                message = (
                    f"{name!r} {fault.text}. {harm}Check the sensor and its units; if the change is real, retrain."
                )
                trace = self._trace(site, windows[0], fault)
                alerts.append((effect or 0.0, Finding(site.site, "inputs", "alert", message, name, fault.kind, trace)))
        against = "the same time of earlier years" if like else "its earlier rows"
        fine = Finding(site.site, "inputs", "ok", f"{len(site.recent):,} recent rows are in line with {against}.")
        return [finding for _, finding in sorted(alerts, key=lambda alert: -alert[0])] or [fine]

    def check_network(self) -> list[Finding]:
        """A change at most sources excuses every site, so one that no weather could make is told once, for all."""
        alerts, windows = [], self.seen.windows()[0]
        for position, name in enumerate(self.features if len(self.sources) > 1 else ()):
            found = [(site, self._extreme(site, windows, Column(position))) for site in self.sources]
            faulty = [(site, fault) for site, fault in found if fault and name not in self.levels]
            if 2 * len(faulty) > len(found):
                site, fault = faulty[0]
                message = (
                    f"{name!r} has changed at {len(faulty)} of {len(found)} sources, by more than weather could. "
                    f"At {site.site} it {fault.text}. Check the feed and its units; if the change is real, retrain."
                )
                trace = self._trace(site, windows, replace(fault, label=f"{name} at {site.site}"))
                alerts.append(Finding("", "inputs", "alert", message, name, fault.kind, trace))
        return alerts

    def _faults(self, site: SiteSeries, windows: Sequence[Windows], position: int) -> Iterator[_Fault]:
        """The surest first."""
        column, levels = Column(position), self.levels.get(self.features[position])
        views, values = (
            [self._view(site, each, is_tail=each is not windows[0]) for each in windows],
            self._series(site, column),
        )

        def others() -> Iterator[pd.Series]:
            return (self._series(source, column) for source in self.sources if source is not site)

        for view in views:
            yield from view.gaps(column)
        if (stuck := stuck_since(values, others(), dated=site.dated)) is not None and values.index[-1] > windows[
            0
        ].start:
            last = values.iloc[-1]
            value, shown = (repr(levels[int(last)]), Column(position, int(last))) if levels else (f"{last:.6g}", column)
            span = f"since {_day(stuck)}" if site.dated else f"for {np.sum(values.index >= stuck):,} rows"
            yield _Fault("stuck", shown, f"has been stuck at {value} {span}")
        if levels is not None:
            shares = [other for other in self.columns if other.position == position and other != column]
            for view in views:
                yield from view.new_categories(column)
                yield from view.shares(shares, levels)
            return
        for view in views:
            yield from view.level(column)
        if site.dated and (step := jump(values, others(), windows[0].start - _JUMP_WINDOWS * windows[0].length)):
            yield _Fault(
                "up" if step[1] > 0 else "down",
                column,
                f"jumped by {step[1]:+.3g} on {_day(step[0])}, and has not come back",
            )
        for view in views:
            if view is views[0] or len(view.own.now) >= _SPREAD_ROWS:
                yield from view.spread(column)

    @staticmethod
    def _series(site: SiteSeries, column: Column) -> pd.Series:
        return site.column(column.of).dropna()

    def _extreme(self, site: SiteSeries, windows: Windows, column: Column) -> _Fault | None:
        view = replace(self._view(site, windows), sources=())
        _, like = reference_of(view.own.measure("level", column), windows)
        level = view.level(column, _SHARED["level"]) if like else iter(())
        return next(level, None) or next(view.spread(column, _SHARED["spread"]), None)

    def _view(self, site: SiteSeries, windows: Windows, *, is_tail: bool = False) -> "_View":
        others = [self._profile(source, windows) for source in self.sources if source is not site]
        own = self._profile(site, windows)
        rows = f"the last {len(own.now):,} rows" if is_tail else "the recent rows"
        return _View(own, others, rows, _FALSE_ALERTS / len(self.features) / (_TAIL_CAUTION if is_tail else 1))

    def _trace(self, site: SiteSeries, windows: Windows, fault: _Fault) -> Trace:
        since, shown = windows.start - _SHOWN_WINDOWS * windows.length, fault.shown or fault.column.of
        others = [source.column(shown, since) for source in self.sources if source is not site]
        label = fault.label.replace("{feature}", self.features[fault.column.position], 1)
        label = label or self.features[fault.column.position]
        return Trace.of(label, site.column(shown, since), others, windows.start, dated=site.dated, usual=fault.usual)


class _Profile:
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
    ordered, blank = (
        np.sort(np.vstack([values, np.full(values.shape[1], np.nan)]), axis=0),
        np.full(values.shape[1], np.nan),
    )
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
class _View:
    """One site and the other sources, in one set of windows."""

    own: _Profile
    sources: Sequence[_Profile]
    rows: str  # what messages call the present window
    alpha: float

    def gaps(self, column: Column) -> Iterator[_Fault]:
        gaps = self.own.measure("gaps", column)
        references, _ = reference_of(gaps, self.own.windows)
        usual = float(np.median(gaps.before[references])) if len(references) else np.nan
        if gaps.now > (1 + usual) / 2 and usual < 0.75:
            text = f"is missing in {gaps.now:.0%} of {self.rows} (usually {usual:.0%})"
            yield _Fault(
                "missing",
                column,
                text,
                usual,
                lambda rows: np.isnan(column.of(rows)),
                "Share of {feature} that is missing",
            )

    def level(self, column: Column, least: float | None = None) -> Iterator[_Fault]:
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
                yield _Fault("up" if found.excess > 0 else "down", column, text, usual)

    def spread(self, column: Column, least: float = _SPREAD) -> Iterator[_Fault]:
        tied = self.own.measure("tied", column)
        if np.nanmean([0, *tied.before]) > 0.3:  # the spread of rain, or of a flag, comes and goes
            return
        found = self._departure("spread", column, _logarithm)
        if found and abs(found.excess) > np.log(least):
            chance = np.sqrt(0.5 / self.own.independent(column, found.reference))
            if found.is_clear(chance, self.alpha):
                now, usual = np.exp([found.own.now, found.usual])
                text = f"has a standard deviation of {now:.3g} in {self.rows}, against {usual:.3g} {_when(found)}"
                yield _Fault("wider" if found.excess > 0 else "narrower", column, text)

    def shares(self, columns: Sequence[Column], names: Sequence[str]) -> Iterator[_Fault]:
        departures = [(found, column) for column in columns if (found := self._departure("mean", column))]
        for found, column in sorted(departures, key=lambda pair: -pair[0].excess):
            if abs(found.excess) > _SHARE and column.category is not None:
                share, name = (found.own.now + found.usual) / 2, names[column.category]
                if found.is_clear(
                    np.sqrt(share * (1 - share) / self.own.independent(column, found.reference)), self.alpha
                ):
                    text = (
                        f"is {name!r} in {found.own.now:.0%} of {self.rows}, against {found.usual:.0%} {_when(found)}"
                    )
                    yield _Fault("shares", column, text, found.usual, label=f"Share of {{feature}} that is {name!r}")

    def new_categories(self, column: Column) -> Iterator[_Fault]:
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
            yield _Fault("new", column, text, 0.0, is_new, "Share of {feature} that is new")

    def _departure(
        self, statistic: str, column: Column, scale: Callable[[Measure], Measure] = lambda measure: measure
    ) -> Departure | None:
        own, *others = (scale(profile.measure(statistic, column)) for profile in (self.own, *self.sources))
        return Departure.of(own, others, self.own.windows)


def _day(time: int) -> str:
    return f"{pd.Timestamp(time, unit='s'):%Y-%m-%d}"


def _when(departure: Departure) -> str:
    return "at this time of an earlier year" if departure.like else "before"


def _logarithm(spread: Measure) -> Measure:
    floor = 1e-4 * np.nanmax([1e-300, spread.now, *spread.before])
    return Measure(float(np.log(spread.now + floor)), np.log(spread.before + floor), spread.is_full)


def _effect(predict: Predictor, recent: Table, reference: Table, position: int) -> float | None:
    """How far predictions move when the feature gets back its usual values, in the order of its present ones."""
    usual = np.sort(reference.values[:, position][~np.isnan(reference.values[:, position])])
    if not len(usual):
        return None
    ranks = np.argsort(np.argsort(recent.values[:, position], kind="stable"))
    values = recent.values.copy()
    values[:, position] = usual[ranks * len(usual) // len(ranks)]
    before = predict(recent)
    effect = float(np.sqrt(np.mean((before - predict(replace(recent, values=values))) ** 2)))
    return effect if effect > 1e-9 * np.abs(before).max() else 0.0
