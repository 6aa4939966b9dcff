"""Which sources are plainly broken. They get no weight, and no say in the shared model or the level."""

from collections.abc import Iterator, Sequence

import numpy as np

from drol.maths import Array
from drol.maths.outliers import gaps_from_core
from drol.method.design import site_positions
from drol.method.notes import Note
from drol.method.records import SourceModel
from drol.method.settings import Settings
from drol.names import key

_OTHER_SCALE = 25.0  # times the sources' median standard deviation
_OTHER_LEVEL = 3.0  # of those standard deviations, beyond what the features could explain
_SKILL = (0.02, 0.15)  # a held-out R² below the first, where the others' is above the second
_CLEARLY = 3.0  # standard errors


def broken_sources(models: Sequence[SourceModel]) -> dict[str, str]:
    """The reason, by site. Some source is always left."""
    broken: dict[str, str] = {}
    for check in (_constant, _other_scale, _other_level, _unrelated):
        rest = [model for model in models if model.site not in broken]
        found = {rest[position].site: reason for position, reason in check(rest)}
        broken |= found if len(found) < len(rest) else {}
    return broken


def broken_notes(models: Sequence[SourceModel], settings: Settings) -> tuple[Note, ...]:
    """One for each broken source, unless the prior asks for it by name."""
    return tuple(
        Note("broken", f"Source {site} gets no weight: {reason}. Check its labels.", site)
        for site, reason in broken_sources(models).items()
        if key(site) not in settings.named_sources
    )


def _constant(models: Sequence[SourceModel]) -> Iterator[tuple[int, str]]:
    return ((at, "its outcome is constant") for at, model in enumerate(models) if not model.outcome_variance)


def _other_scale(models: Sequence[SourceModel]) -> Iterator[tuple[int, str]]:
    spreads = np.sqrt([model.outcome_variance for model in models])
    if spreads.all():
        for at in set(_apart(np.log(spreads), np.log(_OTHER_SCALE), strictness=0.3)) - set(_unlike_the_rest(models)):
            figures = f"{spreads[at]:.3g}, against {np.median(spreads):.3g}"
            yield at, f"its labels seem to be in other units (their standard deviation is {figures})"


def _other_level(models: Sequence[SourceModel]) -> Iterator[tuple[int, str]]:
    levels = np.array([model.outcome_mean for model in models])
    # A level that lies k standard deviations off is no surprise where the features do too.
    distance = np.linalg.norm(site_positions([model.folds.design for model in models]), axis=1)
    distance[_unlike_the_rest(models)] = np.inf
    spread = np.sqrt(np.median([model.outcome_variance for model in models]))
    for at in _apart(levels, (_OTHER_LEVEL + distance) * spread) if spread else ():
        figures = f"{levels[at]:.3g}, against {np.median(levels):.3g}"
        yield at, f"its labels seem to be in other units (their mean is {figures})"


def _unrelated(models: Sequence[SourceModel]) -> Iterator[tuple[int, str]]:
    skill = np.nan_to_num([model.held_out_r2 for model in models])
    for at, model in enumerate(models if len(models) > 1 else ()):
        usual = np.median(np.delete(skill, at))
        if skill[at] < _SKILL[0] and usual > max(_SKILL[1], _CLEARLY * 2 / np.sqrt(model.rows)):
            yield at, f"its labels do not follow the features (held-out R² is {skill[at]:.2f}, against {usual:.2f})"


def _unlike_the_rest(models: Sequence[SourceModel]) -> list[int]:
    """Sites that stand apart on a number that is constant within each, as a huge store does on its floor area."""
    designs = [model.folds.design for model in models]
    fixed = np.array([design.mean for design in designs])[:, np.all([design.constant for design in designs], axis=0)]
    return [at for trait in fixed.T if gaps_from_core(trait)[1] for at in _apart(trait, 0.0, strictness=0.5)]


def _apart(values: Array, least: Array | float, strictness: float = 1.0) -> list[int]:
    """Values over `least` from the median, and far beyond most others. Few values say little about what is usual."""
    if len(values) < 3:
        return []
    gaps, core = gaps_from_core(values)
    return np.flatnonzero((gaps > least) & (gaps > strictness * (8 + 40 / (len(values) - 2) ** 2) * core)).tolist()
