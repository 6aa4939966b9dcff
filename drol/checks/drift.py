"""Drift checks that stay quiet on weather and speak up on faults.

A change must be both large in the data's own spread and beyond what their dependence over time explains.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from drol.checks.evaluation import row_rewards
from drol.maths import Array
from drol.maths.dependence import rows_per_independent_value
from drol.maths.folds import DAY, YEAR
from drol.method.design import robust_range, widen
from drol.method.records import RobustModel
from drol.rows.table import Table, stack

MIN_ROWS = 10
_FALSE_ALERTS = 0.02  # per site and run, shared among its features
_SHIFT = 1.75  # standard deviations; more when there is no like season to compare with
_SHIFT_UNLIKE = 2.25
_LAST_WEEK = 7 * DAY  # a fresh fault is diluted in the whole window, so this tail is checked as well
_CURVE_ROWS = 500  # a seasonal curve fitted to fewer rows, or days, would mostly follow the weather
_CURVE_DAYS = (45, 240)
_STUCK_ROWS = 24
_ERROR_GROWTH = 4.0
_PREDICTION_CHANGE = 0.5  # standard deviations of the predictions


@dataclass(frozen=True)
class Finding:
    site: str
    check: str
    status: str  # "ok", "alert" or "unknown"
    message: str
    subject: str = ""  # the feature, where there is one

    def row(self) -> dict[str, str]:
        return {"site": self.site, "check": self.check, "status": self.status, "message": self.message}


def check_inputs(site: str, recent: Table, reference: Table, model: RobustModel | None, *, like: bool) -> list[Finding]:
    """One alert per broken or shifted feature, the most harmful first. Both tables are in time order.

    `like` says whether the reference comes from the same time of year.
    """
    both = stack([recent, reference]) if reference.time is not None else stack([replace(recent, time=None), reference])
    recent, reference = both.take(slice(len(recent))), both.take(slice(len(recent), None))
    tail = int(np.sum(recent.time > recent.time[-1] - _LAST_WEEK)) if recent.time is not None else len(recent)
    alerts = []
    for position, name in enumerate(recent.features):
        now, before = _series(recent, reference, position, seasonal=like and name not in recent.levels)
        faults = _faults(now, before, tail, name in recent.levels, _FALSE_ALERTS / len(recent.features), like)
        if fault := next(faults, None):
            effect = _effect(model, recent, reference, position) if model else 0.0
            harm = f", which moves predictions by {effect:.2f} of their usual spread" if model else ""
            message = f"{name!r} {fault}{harm}. Check the sensor and its units; if the change is real, retrain."
            alerts.append((effect, Finding(site, "inputs", "alert", message, name)))
    ranked = [finding for _, finding in sorted(alerts, key=lambda alert: -alert[0])]
    against = "the same time of earlier years" if like else "the latest fitted rows"
    return ranked or [Finding(site, "inputs", "ok", f"{len(recent)} recent rows are in line with {against}.")]


def check_labels(
    site: str, check: str, model: RobustModel, recent: Table, prediction: Array, usual_error: float
) -> Finding:
    """Alert when labels no longer follow the model: its reward is gone, or its error has multiplied."""
    rewards = row_rewards(model.mixture, recent, prediction)
    errors = (recent.outcome - prediction) ** 2
    advice = "Check this site's labels; if they are right, retrain."
    if errors.mean() > _ERROR_GROWTH * usual_error and errors.mean() - 2 * _standard_error(errors) > usual_error:
        growth = f"its RMSE rose from {np.sqrt(usual_error):.3g} to {np.sqrt(errors.mean()):.3g} on the model's scale"
        return Finding(site, check, "alert", f"Labels no longer follow the model: {growth}. {advice}")
    expected = model.mixture.worst_case_reward
    if rewards.mean() < 0 < expected and rewards.mean() + 3 * _standard_error(rewards) < expected:
        fall = f"its reward is {rewards.mean():.3g}, worse than a constant, where {expected:.3g} was expected"
        return Finding(site, check, "alert", f"Labels no longer follow the model: {fall}. {advice}")
    return Finding(
        site, check, "ok", f"Reward {rewards.mean():.3g} on {len(recent)} labels; {expected:.3g} was expected."
    )


def check_weights(site: str, served: RobustModel, fresh: RobustModel, recent: Table) -> Finding:
    """Weights can swap between similar sources at no cost, so judge them by the change in predictions."""
    before, after = served.predict_table(recent), fresh.predict_table(recent)
    usual = np.sqrt(served.mixture.weights @ served.mixture.gamma_plugin @ served.mixture.weights)
    change = np.std(after - before) / (max(usual, before.std(), after.std()) or 1)
    if change <= _PREDICTION_CHANGE:
        return Finding(site, "weights", "ok", f"Fresh weights would move predictions by {change:.2f} of their spread.")
    old, new = (Counter(dict(zip(m.models, m.weights, strict=True))) for m in (served.mixture, fresh.mixture))
    source = max(sorted({*old, *new}), key=lambda name: abs(new[name] - old[name]))
    message = (
        f"Weights solved for the recent rows move predictions by {change:.2f} of their spread: {source} goes from "
        f"{old[source]:.2f} to {new[source]:.2f}. Check the inputs, then fit this period with `drol run --period`."
    )
    return Finding(site, "weights", "alert", message)


@dataclass(frozen=True)
class _Series:
    values: Array
    curve: Array  # what the time of year alone would give

    def __getitem__(self, rows: Array | slice) -> "_Series":
        return _Series(self.values[rows], self.curve[rows])

    def known(self) -> "_Series":
        return self[~np.isnan(self.values)]


def _series(recent: Table, reference: Table, position: int, *, seasonal: bool) -> tuple[_Series, _Series]:
    """One feature in both tables. Spring's warming is no noise, and must not hide a fault, so it is modelled."""
    now, before = (_Series(table.values[:, position], np.zeros(len(table))) for table in (recent, reference))
    known = ~np.isnan(before.values)
    if not seasonal or recent.time is None or reference.time is None or known.sum() < _CURVE_ROWS:
        return now, before
    day_now, day_before = ((time - recent.time[0] + YEAR // 6) % YEAR / DAY for time in (recent.time, reference.time))
    first, last = day_before[known].min(), day_before[known].max()
    if not _CURVE_DAYS[0] <= last - first <= _CURVE_DAYS[1] or len(np.unique(day_before[known].round())) < MIN_ROWS:
        return now, before
    tamed = np.clip(before.values[known], *robust_range(before.values[known], 1))
    curve = np.polynomial.Polynomial.fit(day_before[known], tamed, 2)
    return _Series(now.values, curve(np.clip(day_now, first, last))), _Series(before.values, curve(day_before))


def _faults(now: _Series, before: _Series, tail: int, categorical: bool, alpha: float, like: bool) -> Iterator[str]:
    windows = {"the recent rows": now}
    if MIN_ROWS <= tail < len(now.values):
        windows["the last week's rows"] = now[-tail:]
    usual_gaps = np.isnan(before.values).mean()
    for label, window in windows.items():
        gaps = np.isnan(window.values).mean()
        if gaps > (1 + usual_gaps) / 2 and usual_gaps < 0.75:
            yield f"is missing in {gaps:.0%} of {label} (usually {usual_gaps:.0%})"
    seen, known = now.known().values, before.known().values
    if len(known) < MIN_ROWS or len(seen) < MIN_ROWS:
        return
    run = _runs(seen)[-1]
    varied = np.unique(known, return_counts=True)[1].max() < len(known) / 2  # rain, for one, is mostly 0
    if varied and run >= min(_STUCK_ROWS, len(seen)) and run > 4 * _runs(known).max():
        yield f"has been stuck at {'one category' if categorical else f'{seen[-1]:.6g}'} for the last {run} rows"
    for label, window in windows.items():
        window = window.known()
        if len(window.values) < MIN_ROWS:
            continue
        if not categorical:
            yield from _shift(window, before.known(), label, alpha / len(windows), like)
        elif like and (new := np.mean(~np.isin(window.values, known))) > 0.5:
            yield f"has categories never seen before in {new:.0%} of {label}"


def _shift(now: _Series, before: _Series, label: str, alpha: float, like: bool) -> Iterator[str]:
    low, high = robust_range(before.values, 1)
    if low == high:
        if like and np.mean(now.values != low) > 0.9:
            yield f"was always {low:.6g} and now averages {now.values.mean():.6g} in {label}"
        return
    tamed = np.clip(now.values, *widen(low, high, 3))
    if (far := np.mean(tamed != now.values)) > 0.2:
        yield f"lies far outside its usual {low:.4g} to {high:.4g} in {far:.0%} of {label}"
    window, known = tamed - now.curve, np.clip(before.values, low, high) - before.curve
    # The floor is for a feature that is the calendar itself, which the curve explains almost fully.
    floor = (high - low) / 12 if before.curve.any() else 0.0
    spread = max(known.std(), floor if like else window.std())
    shift = (window.mean() - known.mean()) / spread
    # Medians must move too: one storm shifts the mean of rain by many of a dry season's deviations.
    if min(abs(shift), 1.5 * abs(np.median(window) - np.median(known)) / spread) < (_SHIFT if like else _SHIFT_UNLIKE):
        return
    # A short reference understates both its spread and its dependence, so the window may raise either, up to double.
    factor = rows_per_independent_value(known)
    factor = np.clip(rows_per_independent_value(window), factor, 2 * factor)
    independent = np.maximum(np.array([len(known), len(window)]) / factor, 1)
    noise = np.sqrt(np.sum(1 / independent)) * np.clip(window.std() / spread, 1, 2)
    if abs(shift) > noise * stats.t.isf(alpha / 2, independent.sum() + 1):
        usual = now.curve.mean() + known.mean()
        yield f"averages {now.values.mean():.4g} in {label} against a usual {usual:.4g} ({shift:+.1f} SD)"


def _runs(values: Array) -> Array:
    """Lengths of the stretches of equal values, in order."""
    return np.diff(np.concatenate([[0], np.flatnonzero(np.diff(values)) + 1, [len(values)]]))


def _effect(model: RobustModel, recent: Table, reference: Table, position: int) -> float:
    """How far predictions move when the feature gets back its usual values, in the order of its present ones."""
    usual = np.sort(reference.values[:, position][~np.isnan(reference.values[:, position])])
    if not len(usual):
        return 0.0
    ranks = np.argsort(np.argsort(recent.values[:, position], kind="stable"))
    values = recent.values.copy()
    values[:, position] = usual[ranks * len(usual) // len(ranks)]
    change = model.predict_table(recent) - model.predict_table(replace(recent, values=values))
    return float(np.sqrt(np.mean(change**2)) / (model.predict_table(reference).std() or 1))


def _standard_error(terms: Array) -> float:
    return float(terms.std() * np.sqrt(rows_per_independent_value(terms) / len(terms)))
