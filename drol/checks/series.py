"""Whether a series has stopped changing, or has jumped. Each series has no gaps, and is indexed by time."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from drol.checks.windows import MIN_ROWS
from drol.maths import Array
from drol.maths.folds import DAY

_FEWEST_ROWS = 7
_CHANCE = 1e-6
_RESTING = 0.25  # a value that holds this share of the rows is a state of rest, such as no rain
_CHANCE_OF_REST = 2e-3
_JUMP = 2.0  # times the largest earlier step
_FEWEST_STEPS = 40


def runs(values: Array) -> Array:
    """Lengths of the stretches of equal values, in order."""
    return np.diff(np.concatenate([[0], np.flatnonzero(np.diff(values)) + 1, [len(values)]]))


def stuck_since(series: pd.Series, sources: Iterable[pd.Series], *, dated: bool) -> int | None:
    """When the last run of one value began, if neither the runs before it nor the sources' make it likely."""
    values, time, lengths = series.to_numpy(), series.index.to_numpy(), runs(series.to_numpy())
    if len(values) - lengths[-1] < MIN_ROWS or lengths[-1] < _FEWEST_ROWS:
        return None
    ends, before, start = np.cumsum(lengths), series.iloc[: -lengths[-1]], int(time[-lengths[-1]])
    lasted, shares = time[ends - 1] - time[ends - lengths], before.value_counts(normalize=True)
    resting = shares.index[shares > _RESTING]
    rivals = np.flatnonzero(~np.isin(values[ends[:-1] - 1], resting) | (values[-1] in resting))
    repeats = 1 - (len(rivals) + 1) / (lengths[rivals].sum() + 2)
    longer = 4 if values[-1] == before.min() else 2  # a drought stays at its floor
    if len(rivals) and lasted[-1] > longer * lasted[rivals].max() and repeats ** (lengths[-1] - 1) < _CHANCE:
        return start
    return start if dated and values[-1] in resting and _missed_events(series, sources, start) else None


def jump(series: pd.Series, sources: Iterable[pd.Series], since: float) -> tuple[int, float] | None:
    """The time and size of a lasting step after `since` that dwarfs all before it, and that no source took.

    A slow series, such as a running mean, differs too much between years for its level to show an offset.
    """
    values, time = series.to_numpy(), series.index.to_numpy()
    gaps = np.diff(time)
    if len(gaps) < _FEWEST_STEPS + MIN_ROWS or not gaps.all():
        return None
    steps = np.where(gaps < 1.5 * np.median(gaps), np.diff(values), 0)
    at = _FEWEST_STEPS + int(np.argmax((np.abs(steps) * (time[1:] > since))[_FEWEST_STEPS:]))
    step, earlier, after = steps[at], np.abs(steps[:at]), values[at + 1 :]
    # Where large steps are rare, as with storms, a still larger one is no surprise.
    surprise = earlier.max() / (np.quantile(earlier, 0.9) or np.nan)
    if (
        not abs(step) > earlier.max() * max(_JUMP, surprise / 2)
        or np.isnan(surprise)
        or len(after) < MIN_ROWS
        or time[at + 1] <= since
    ):
        return None
    if np.min((after[:MIN_ROWS, None] - values[at - 2 : at + 1]) / step) < 0.3 or np.min(steps[at:] / step) < -0.7:
        return None
    theirs = [np.diff(source.groupby(level=0).mean().reindex(time[at : at + 2])).item() / step for source in sources]
    return None if np.any(np.array(theirs) > 0.5) else (int(time[at + 1]), float(step))


def _missed_events(series: pd.Series, sources: Iterable[pd.Series], start: int) -> bool:
    """Whether it rested through days on which most sources moved, as a blocked rain gauge does."""

    def moved(values: pd.Series) -> pd.Series:
        return (values != series.iloc[-1]).groupby(values.index // DAY).any().astype(float)

    own, theirs = moved(series), pd.DataFrame(list(map(moved, sources))).mean()
    joined = own[own.index.isin(theirs.index[theirs > 0.6])]
    before, since = joined[joined.index < start // DAY], joined[joined.index > start // DAY]
    # One weather system lasts for days, so only days that do not follow each other count in full.
    events = (len(since) + np.sum(np.diff(since.index, prepend=-2) > 1)) / 2
    return bool((1 - before.sum() / (len(before) + 2)) ** events < _CHANCE_OF_REST)
