"""Measures a candidate's error against the incumbent's, level included, on rows like those to be served."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from drol.maths import Array
from drol.maths.reward import block_standard_error
from drol.method.ratios import estimate_ratio
from drol.method.records import Mixture, SourceModel
from drol.method.robust import RobustModel
from drol.method.settings import Settings
from drol.rows.table import Table

ROWS = 3_000  # per source: enough to see an RMSE that is a quarter higher
_MOST_SOURCES = 11  # enough for a median


@dataclass(frozen=True)
class Errors:
    candidate: float  # RMSEs, on the candidate's scale
    incumbent: float
    standard_errors_worse: float  # the rise in mean squared error, over its standard error


@dataclass(frozen=True)
class Contest:
    explained: tuple[float, float]  # the median source's held-out R², in the candidate and in the incumbent
    errors: Errors | None = None  # None where no rows are at hand


def explained(mixture: Mixture) -> float:
    return float(np.median(np.nan_to_num(mixture.by_source["held_out_r2"])))


def errors_on_labels(candidate: RobustModel, incumbent: RobustModel, labels: Table) -> Errors:
    """Labels that the user gave to the fit are the best guide: the target's level may be no source's."""
    new, old = (labels.outcome - _predict(model, candidate, labels, held_out=False) for model in (candidate, incumbent))
    return _errors(new**2, old**2, candidate.sources[0].folds.plan.blocks(labels.time, labels.group))


def errors_on_sources(
    candidate: RobustModel,
    incumbent: RobustModel,
    sources: Sequence[tuple[SourceModel, Table]],
    target: Table,
    settings: Settings,
) -> Errors:
    """The errors at the median source, on its rows reweighted to the target.

    Not at the worst one: a broken source is where a model that it has spoiled looks best. Sources count as the
    prior's centre weighs them. Each row is predicted by fold models that held out its time block or group. Rows
    with neither move to other folds as the data change, so then both models predict with all their folds.
    """
    mixture, by_site = candidate.mixture, {model.site: (model.folds, rows) for model, rows in sources}
    by_time = all(source.folds.plan.block_seconds for source in (*candidate.sources, *incumbent.sources))
    heard = np.flatnonzero(mixture.prior_center)
    if len(heard) > _MOST_SOURCES:
        chances = mixture.prior_center[heard] / mixture.prior_center[heard].sum()
        heard = np.random.default_rng(0).choice(heard, _MOST_SOURCES, replace=False, p=chances)
    found, shares = [], mixture.prior_center[heard]
    for site in np.array(list(mixture.models))[heard]:
        folds, rows = by_site[site]
        moments = folds.design.standardised(target).mean(axis=0)
        ratio = estimate_ratio(folds, rows, folds.design.standardised(rows), target, moments, settings)
        weight = 1.0 if ratio is None else ratio.values
        outcome = rows.outcome - _usual_offset(site, mixture, incumbent.mixture)
        held_out = by_time or rows.grouped
        new, old = (outcome - _predict(model, candidate, rows, held_out=held_out) for model in (candidate, incumbent))
        found.append(_errors(weight * new**2, weight * old**2, folds.plan.blocks(rows.time, rows.group)))
    order = np.argsort([np.arctan2(errors.candidate, errors.incumbent) for errors in found])  # by their ratio
    reached = np.cumsum(shares[order]) / shares.sum()
    low, high = (found[order[np.searchsorted(reached, half)]] for half in (0.5 - 1e-9, 0.5 + 1e-9))
    return replace(
        high,
        candidate=float(np.sqrt(low.candidate * high.candidate)),
        incumbent=float(np.sqrt(low.incumbent * high.incumbent)),
    )


def _usual_offset(site: str, candidate: Mixture, incumbent: Mixture) -> float:
    """How far the source lies from the sources' mean level, as far as both fits agree. That is no model's error."""
    scales = [(mixture.schema.transform, mixture.schema.anchor) for mixture in (candidate, incumbent)]
    if site not in incumbent.models or scales[0] != scales[1]:
        return 0.0
    offsets = [
        mixture.by_source["level"][list(mixture.models).index(site)]
        - mixture.by_source["level"][mixture.prior_center > 0].mean()
        for mixture in (candidate, incumbent)
    ]
    return float(np.median([*offsets, 0.0]))


def _predict(model: RobustModel, candidate: RobustModel, rows: Table, *, held_out: bool) -> Array:
    """`rows` are in the candidate's schema, and the predictions on its scale."""
    own, common = model.mixture.schema, candidate.mixture.schema
    return common.rescale(model.predict_table(own.adopt(rows, common), held_out=held_out), own)


def _errors(new: Array, old: Array, blocks: Array) -> Errors:
    rise, noise = float(np.mean(new - old)), block_standard_error(new - old, blocks)
    return Errors(float(np.sqrt(new.mean())), float(np.sqrt(old.mean())), rise / (noise or np.finfo(float).eps))
