"""What the sources' models, the target's summary and the corrections say of the target's level."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from drol.maths import Array
from drol.maths.level import Level, Sites, learn_level
from drol.method.design import site_positions
from drol.method.records import Correction, SourceModel, TargetSummary

_QUIRK_REACH = 6.0  # times the spread of the sources' mean features
_BY_CHANCE = 2.5  # times the variance that sampling alone gives a mean
# That the level follows some feature that is constant within each site, and that it follows the mean of some other.
_ODDS = (1.0, 0.05)


def guess_level(
    models: Sequence[SourceModel], summary: TargetSummary, columns: Sequence[Correction], share: Array | None
) -> Level:
    """`share` weighs the sources, if the prior does. Those that sent no correction have no say."""
    at_target, heard = summary.means[: len(models)], [column.means is not None for column in columns]
    if sum(heard) < 2 or (share is not None and not share[heard].any()):
        return Level(float(np.average(at_target, weights=share)), float(at_target.var()))
    means = np.array([column.means for column in compress(columns, heard)])
    everywhere, in_weeks = means[:, :, : len(models)].mean(axis=2).T
    observed = np.array([model.outcome_mean for model in compress(models, heard)])
    traits = _traits(list(compress(models, heard)), summary)
    sites = Sites(np.append(everywhere, at_target.mean()), *traits, all(model.folds.is_probability for model in models))
    season = float(np.mean(in_weeks - everywhere))
    return learn_level(observed, sites, None if share is None else share[heard], season, _doubt(models, summary))


def _traits(models: Sequence[SourceModel], summary: TargetSummary) -> tuple[Array, Array]:
    """Each site's mean numbers, and the categories that are constant within sites, with the odds that each matters."""
    designs = [model.folds.design for model in models]
    if summary.typical is None:
        return np.empty((len(designs) + 1, 0)), np.empty(0)
    features, fixed = designs[0].features, np.mean([design.constant for design in designs], axis=0) > 0.5
    by_chance = _BY_CHANCE * np.mean([model.folds.design.scale**2 / model.rows for model in models], axis=0)
    differs = np.var([design.mean for design in designs], axis=0) > by_chance
    columns: list[tuple[bool, Sequence[object]]] = []
    for position, name in enumerate(features):
        own = summary.typical.get(name)
        if name not in designs[0].levels:
            if own is not None and differs[position] and not any(np.isnan(d.low[position]) for d in designs):
                columns.append((fixed[position], [*(design.mean[position] for design in designs), own]))
        elif fixed[position] and own in (kinds := [next(iter(design.levels[name]), "") for design in designs]):
            columns += [(True, [kind == level for kind in (*kinds, own)]) for level in sorted(set(kinds))]
    is_fixed = np.array([is_fixed for is_fixed, _ in columns], bool)
    odds = np.where(is_fixed, _ODDS[0] / max(is_fixed.sum(), 1), _ODDS[1] / max((~is_fixed).sum(), 1))
    return np.array([values for _, values in columns], float).reshape(-1, len(designs) + 1).T, odds


def _doubt(models: Sequence[SourceModel], summary: TargetSummary) -> float:
    """Sites have quirks only as far as the sources' features differ. A far larger shift is a real one."""
    designs = [model.folds.design for model in models]
    chance = _BY_CHANCE * np.mean([1 / model.rows for model in models])
    between_sources = max(0.0, np.sum(site_positions(designs).var(axis=0) - chance))
    numbers = [moments[: len(design.varying_numbers)] for design, moments in zip(designs, summary.moments, strict=True)]
    to_target = np.mean([moments @ moments for moments in numbers])
    return float(min(1, _QUIRK_REACH * np.sqrt(between_sources / to_target))) if to_target else 0.0
