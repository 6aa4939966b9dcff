"""Checks on a served model: whether a site's labels still follow it, and whether its weights still hold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from drol.checks.findings import Finding, Trace
from drol.checks.observed import SiteSeries
from drol.checks.verdict import figure
from drol.checks.windows import MIN_ROWS, Departure, Measure, Windows, independent_rows
from drol.maths import Array
from drol.method.records import SourceModel
from drol.method.robust import RobustModel
from drol.rows.table import Table

_FALSE_ALERTS = 0.02
_ERROR_GROWTH = 2.0  # times the RMSE
_LINK_LOST = (0.5, 0.15)  # the correlation of labels and predictions falls from above the first to below the second
_PREDICTION_CHANGE = 0.5  # standard deviations of the predictions
_FEW_INDEPENDENT = 6
_ADVICE = "Check this site's labels and features; if they are right, retrain."


@dataclass(frozen=True, eq=False)
class Errors:
    """One model at one site, then and now. In its tables, the one value of a row is the prediction for it."""

    rows: SiteSeries
    model: RobustModel
    windows: Windows

    @cached_property
    def rmse(self) -> Measure:
        """Its logarithm, on the model's scale."""
        return self._measure(lambda rows: np.log(np.mean(_errors(rows) ** 2) + 1e-300) / 2)

    @cached_property
    def link(self) -> Measure:
        """Fisher's z of the correlation between labels and predictions."""

        def fisher(rows: Table) -> float:
            labels, predicted = rows.outcome - rows.outcome.mean(), rows.values[:, 0] - rows.values[:, 0].mean()
            return float(
                np.arctanh(0.999 * labels @ predicted / (np.sqrt((labels @ labels) * (predicted @ predicted)) or 1))
            )

        return self._measure(fisher)

    def in_own_units(self, rows: Table) -> Array:
        mixture = self.model.mixture
        return mixture.to_own_units(rows.values[:, 0]) - mixture.schema.to_own_units(rows.outcome)

    def sizes(self, since: float) -> pd.Series:
        return self.rows.column(lambda rows: np.abs(self.in_own_units(rows)), since)

    def window(self, position: int) -> Table:
        return self.rows.past.take(self.windows.earlier(self.rows.past)[position])

    def _measure(self, statistic: Callable[[Table], float]) -> Measure:
        past = self.rows.past
        parts = [self.rows.recent, *map(past.take, self.windows.earlier(past))]
        values = np.array([statistic(part) if len(part) >= MIN_ROWS else np.nan for part in parts])
        return Measure(float(values[0]), values[1:], self.windows.are_full(past))


def check_labels(check: str, own: Errors, sources: Sequence[Errors]) -> Finding:
    """The same model's error on the site's recent labels, against that on its earlier ones.

    Growth that the sources share is not blamed on a target. Nor is it on a source, unless a like season is known.
    """
    site, recent, is_source = own.rows.site, own.rows.recent, own.rows.is_source
    if len(recent) < MIN_ROWS:
        return Finding(site, check, "unknown", f"The fit is not checked: that takes {MIN_ROWS} recent labels.")

    def rmse(rows: Table) -> str:
        return figure(float(np.sqrt(np.mean(own.in_own_units(rows) ** 2))))

    def chance(found: Departure) -> float:
        return 1 / np.sqrt(independent_rows(_errors(recent), _errors(own.window(found.reference))))

    def alert(fault: str, found: Departure, text: str) -> Finding:
        since = own.windows.shown_since
        shown = [each.sizes(since) for each in (own, *sources)]
        usual = float(np.abs(own.in_own_units(own.window(found.reference))).mean())
        trace = Trace.of("Absolute error", shown[0], shown[1:], own.windows.start, dated=own.rows.dated, usual=usual)
        return Finding(site, check, "alert", f"Labels no longer follow the model: {text}. {_ADVICE}", "", fault, trace)

    growth = Departure.of(own.rmse, [source.rmse for source in sources], own.windows)
    if growth is None:
        message = f"RMSE {rmse(recent)} on {len(recent):,} labels. The site has too few earlier ones to compare with."
        return Finding(site, check, "unknown", message)
    if is_source and (growth.like or not own.rows.dated):
        growth = Departure.of(own.rmse, [], own.windows) or growth
    then = f"{rmse(own.window(growth.reference))} on this site's earlier labels"
    # One calm window is no yardstick, so the error must also be high for the months round it.
    overall = growth.own.now - np.nanmedian(growth.own.before[own.windows.around(growth.reference)])
    # Where errors last for weeks, a source's held-out rows lie so near fitted ones that its past flatters it.
    is_flattered = is_source and chance(growth) ** -2 < _FEW_INDEPENDENT
    is_material = not is_flattered or np.exp(growth.own.now) > own.rows.past.outcome.std()
    is_large = is_material and min(growth.excess, overall) > np.log(_ERROR_GROWTH)
    if is_large and growth.is_clear(0.7 * chance(growth), _FALSE_ALERTS):
        return alert("error", growth, f"its RMSE is {rmse(recent)}, against {then}")
    link = Departure.of(own.link, [] if is_source else [source.link for source in sources], own.windows)
    had, has = np.arctanh(_LINK_LOST)
    is_lost = link and link.usual > had and link.own.now < has and link.excess < has - had and overall > 0
    if link and is_lost and is_material and link.is_clear(chance(link), _FALSE_ALERTS):
        now, usual = np.tanh([link.own.now, link.usual])
        return alert("link", link, f"their correlation with its predictions is {now:.2f}, and was {usual:.2f}")
    return Finding(site, check, "ok", f"RMSE {rmse(recent)} on {len(recent):,} labels, against {then}.")


def _errors(rows: Table) -> Array:
    return rows.values[:, 0] - rows.outcome


def check_weights(
    site: str, served: RobustModel, fresh: RobustModel, sources: Sequence[SourceModel], recent: Table
) -> Finding:
    """Weights can swap between similar sources at no cost, so judge them by the change in predictions."""
    weights = fresh.mixture.weight_by_source
    reweighted = replace(served.mixture, weights=np.array([weights[name] for name in served.mixture.models]))
    moved = RobustModel(reweighted, tuple(source for source in sources if weights[source.site]), served.shared)
    before, after = served.predict_table(recent), moved.predict_table(recent)
    usual = np.sqrt(served.mixture.weights @ served.mixture.gamma_plugin @ served.mixture.weights)
    change = np.std(after - before) / (max(usual, before.std(), after.std()) or 1)
    if change <= _PREDICTION_CHANGE:
        return Finding(site, "weights", "ok", f"Fresh weights would move predictions by {change:.2f} of their spread.")
    old = served.mixture.weight_by_source
    source = max(old, key=lambda name: abs(weights[name] - old[name]))
    message = (
        f"Weights solved for the recent rows move predictions by {change:.2f} of their spread: {source} goes from "
        f"{old[source]:.2f} to {weights[source]:.2f}. Check the inputs, then fit this period with `drol run --period`."
    )
    return Finding(site, "weights", "alert", message)
