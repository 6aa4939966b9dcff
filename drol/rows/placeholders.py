"""Numbers such as −999 that stand for "not measured"."""

from collections.abc import Iterable

import numpy as np

from drol.maths import Array

_NINES = [f"{sign}{'9' * whole}.{'9' * part}" for sign in "-+" for whole in range(2, 8) for part in range(4)]
_CODES = np.array([*_NINES, -666, -777, -888, -7777, -8888, -32768, -32767, 32767, 65535], float)
_REPEATED = 3  # rows
_VARIED = 10  # different values, among which one can be told to be out of place
# How many times farther from the middle than any real value a placeholder lies: a usual one below them, one above them
# that repeats, and anything else.
_BELOW, _ABOVE, _FAR = 2.0, 3.0, 10.0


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
        value, count, others = distinct[position], counts[position], ~usual & (distinct != distinct[position])
        if not others.any():  # a dead sensor
            is_placeholder = usual[position] and (value <= -999 or value >= 9999)
        else:
            real = distinct[others]
            middle = real[np.searchsorted(np.cumsum(counts[others]), counts[others].sum() / 2)]
            far = _reach(value, real[0], middle, real[-1])
            if usual[position]:
                is_placeholder = far > (_BELOW if value < 0 else _ABOVE if count >= _REPEATED else _FAR)
                is_placeholder = (is_placeholder and abs(value - middle) > abs(middle)) or value < 0 <= real[0]
            else:
                is_placeholder = far > _FAR and len(real) >= _VARIED
        if is_placeholder:
            found[float(str(_narrowest(value)))] = int(count)
    return found


def out_of_place(values: Array, low: float, high: float) -> Array:
    """Whether each value is a usual placeholder, far outside a column's usual range."""
    middle = (low + high) / 2
    far = np.abs(values - middle) > max(1.5 * (high - low), abs(middle))
    far |= (values < 0) & (low >= 0)
    far[far] = is_code(values[far])
    return far


def _reach(value: float, low: float, middle: float, high: float) -> float:
    side = max(high - middle if value > middle else middle - low, (high - low) / 4)
    return abs(value - middle) / side if side else np.inf


def _narrowest(value: float) -> np.floating:
    """As a float32 if it is one, so that it prints as it was typed."""
    return np.float32(value) if abs(value) < 1e38 and np.float32(value) == value else np.float64(value)
