"""Numbers such as −999 that stand for "not measured"."""

from collections.abc import Iterable

import numpy as np

from drol.maths import Array

_NINES = [f"{sign}{'9' * whole}.{'9' * part}" for sign in "-+" for whole in range(2, 8) for part in range(4)]
_CODES = np.array([*_NINES, -666, -777, -888, -7777, -8888, -32768, -32767, 32767, 65535], float)
_REPEATED = 3  # rows
_ENOUGH = 20  # other rows, to show what a real value is
_VARIED = 10  # different values, among which an unusual one can be told to be out of place


def is_code(values: Array) -> Array:
    """Whether each value is one of the usual placeholders: ±99, ±999.9 and the like."""
    return is_among(values, _CODES)


def is_among(values: Array, numbers: Iterable[float]) -> Array:
    exact = np.fromiter(numbers, float)
    with np.errstate(over="ignore"):
        nearly = exact.astype(np.float32)  # all that a float32 column can hold of -999.9
    return np.isin(values, [*exact, *nearly[np.isfinite(nearly)]])


def find_placeholders(values: Array, *, only_codes: bool = False) -> dict[float, int]:
    """Those among one site's values of one column, with their counts. 999 hPa is none, and 0 never is."""
    values = values[np.isfinite(values)]
    if not len(values):
        return {}
    ends = np.array([values.min(), values.max()])
    if not is_code(ends).any() and (only_codes or all(not end or np.sum(values == end) < _REPEATED for end in ends)):
        return {}
    distinct, counts = np.unique(values, return_counts=True)
    usual = is_code(distinct)
    suspect = usual | (np.isin(distinct, ends) & (distinct != 0) & (counts >= _REPEATED) & (not only_codes))
    found = {}
    for position in np.flatnonzero(suspect):
        value, others = distinct[position], ~usual & (distinct != distinct[position])
        if _is_placeholder(value, counts[position], distinct[others], counts[others]):
            found[float(str(_narrowest(value)))] = int(counts[position])
    return found


def _is_placeholder(value: float, count: int, real: Array, real_counts: Array) -> bool:
    """`real` are the other values, in order."""
    is_usual = bool(is_code(np.array(value)))
    if real_counts.sum() < _ENOUGH:  # a dead sensor, or a handful of rows
        return (
            is_usual
            and (value <= -666 or value >= 9999)
            and bool((np.abs(real) < abs(value) / 3).all() or value < 0 <= real[0])
        )
    middle = real[np.searchsorted(np.cumsum(real_counts), real_counts.sum() / 2)]
    side = max(real[-1] - middle if value > middle else middle - real[0], (real[-1] - real[0]) / 4)
    times = abs(value - middle) / side if side else np.inf  # as far from the middle as any real value
    only_negative = value <= -9 and real[0] >= 0
    if abs(value - middle) <= abs(middle):  # of the others' own size
        return False
    if is_usual:
        return bool(only_negative or times > (2 if value < 0 else 3 if count >= _REPEATED else 10))
    # A day's rain may repeat in each of its hours, so an unusual value must also look chosen.
    looks_chosen = value % 1 == 0 and (only_negative or (value < 0 and times > 5) or (value >= 1000 and times > 10))
    return bool(len(real) >= _VARIED and (times > 100 or looks_chosen))


def out_of_place(values: Array, low: float, high: float) -> Array:
    """Whether each value is a usual placeholder, far outside a column's usual range."""
    middle = (low + high) / 2
    far = np.abs(values - middle) > max(1.5 * (high - low), abs(middle))
    far |= (values < 0) & (low >= 0)
    far[far] = is_code(values[far])
    return far


def _narrowest(value: float) -> np.floating:
    """As a float32 if it is one, so that it prints as it was typed."""
    return np.float32(value) if abs(value) < 1e38 and np.float32(value) == value else np.float64(value)
