"""Checks on a site's features that stay quiet on weather and speak up on faults."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd

from drol.checks.findings import Finding, Trace
from drol.checks.observed import Observed, SiteSeries
from drol.checks.profiles import Column, Fault, Profile, View
from drol.checks.series import jump, stuck_since
from drol.checks.verdict import figure
from drol.checks.windows import Windows, reference_of
from drol.maths import Array
from drol.rows.table import Table

_FALSE_ALERTS = 0.05  # per site and run, shared among its features
_TAIL_CAUTION = 10  # a short window has heavier tails than its few independent rows suggest
_SPREAD_ROWS = 50  # in a tail
_JUMP_WINDOWS = 2  # before the present one, in which a jump still counts
_SHARED = {"level": 3.5, "spread": 8.0}  # beyond these, a change at most sources is no weather
_CATEGORIES = 20  # the commonest of a feature, whose shares are checked
_EFFECT_ROWS = 1_000

Predictor = Callable[[Table], Array]  # in the outcome's units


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
        self._profile = cache(partial(Profile, self.columns))

    def check(self, site: SiteSeries, predict: Predictor | None) -> list[Finding]:
        """One alert per faulty feature, the most harmful first."""
        windows = self.seen.windows(site)
        whole = self._profile(site, windows[0])
        references, like = reference_of(whole.measure("gaps", self.columns[0]), windows[0])
        if not len(references):
            return [Finding(site.site, "inputs", "unknown", "This site has no earlier rows to compare with.")]
        before, alerts = site.past.take(windows[0].earlier(site.past)[references[0]]), []
        for position, name in enumerate(self.features):
            by_kind: dict[str, Fault] = {}
            for fault in self._faults(site, windows, position):
                by_kind.setdefault(fault.kind, fault)
            if by_kind:
                fault, text = next(iter(by_kind.values())), ". It also ".join(each.text for each in by_kind.values())
                effect = _effect(predict, site.recent.sample(_EFFECT_ROWS), before, position) if predict else None
                harm = f"That moves predictions by about {figure(effect)}. " if effect else ""
                harm = "This model's predictions do not depend on it. " if effect == 0 else harm
                message = f"{name!r} {text}. {harm}Check the sensor and its units; if the change is real, retrain."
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

    def _faults(self, site: SiteSeries, windows: Sequence[Windows], position: int) -> Iterator[Fault]:
        """The surest first."""
        column, levels = Column(position), self.levels.get(self.features[position])
        views = [self._view(site, each, is_tail=each is not windows[0]) for each in windows]
        values, start = site.column(column.of).dropna(), windows[0].start

        def others() -> Iterator[pd.Series]:
            return (source.column(column.of).dropna() for source in self.sources if source is not site)

        for view in views:
            yield from view.gaps(column)
        stuck = stuck_since(values, others(), dated=site.dated)
        if stuck is not None and values.index[-1] > start:
            last = values.iloc[-1]
            value, shown = (repr(levels[int(last)]), Column(position, int(last))) if levels else (f"{last:.6g}", column)
            span = f"since {_day(stuck)}" if site.dated else f"for {np.sum(values.index >= stuck):,} rows"
            yield Fault("stuck", shown, f"has been stuck at {value} {span}")
            return  # it explains all else
        if levels is not None:
            shares = [other for other in self.columns if other.position == position and other != column]
            for view in views:
                yield from view.new_categories(column)
                yield from view.shares(shares, levels)
            return
        for view in views:
            yield from view.level(column)
        if site.dated and (step := jump(values, others(), start - _JUMP_WINDOWS * windows[0].length)):
            text = f"jumped by {step[1]:+.3g} on {_day(step[0])}, and has not come back"
            yield Fault("up" if step[1] > 0 else "down", column, text)
        for view in views:
            if view is views[0] or len(view.own.now) >= _SPREAD_ROWS:
                yield from view.spread(column)

    def _extreme(self, site: SiteSeries, windows: Windows, column: Column) -> Fault | None:
        view = replace(self._view(site, windows), sources=())
        _, like = reference_of(view.own.measure("level", column), windows)
        level = next(view.level(column, _SHARED["level"]), None) if like else None
        if level and level.usual is not None:  # a fault sets in at once, and a wet year in a running mean does not
            largest_step = site.column(column.of).dropna().diff().abs().max()
            if largest_step > abs(view.own.measure("level", column).now - level.usual) / 2:
                return level
        return next(view.spread(column, _SHARED["spread"]), None)

    def _view(self, site: SiteSeries, windows: Windows, *, is_tail: bool = False) -> View:
        others = [self._profile(source, windows) for source in self.sources if source is not site]
        own = self._profile(site, windows)
        rows = f"the last {len(own.now):,} rows" if is_tail else "the recent rows"
        return View(own, others, rows, _FALSE_ALERTS / len(self.features) / (_TAIL_CAUTION if is_tail else 1))

    def _trace(self, site: SiteSeries, windows: Windows, fault: Fault) -> Trace:
        since, shown = windows.shown_since, fault.shown or fault.column.of
        others = [source.column(shown, since) for source in self.sources if source is not site]
        label = fault.label.replace("{feature}", self.features[fault.column.position], 1)
        label = label or self.features[fault.column.position]
        return Trace.of(label, site.column(shown, since), others, windows.start, dated=site.dated, usual=fault.usual)


def _day(time: int) -> str:
    return f"{pd.Timestamp(time, unit='s'):%Y-%m-%d}"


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
