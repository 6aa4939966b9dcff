"""Proposes one column's rule in the contract."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from drol.names import key
from drol.rows.placeholders import find_placeholders, is_among
from drol.rows.values import answers_among

MOST_CODES = 30
_WARMEST = 45  # °C. A column that stays below it may be a temperature that has not seen winter yet
_LIMIT = re.compile(r"([<>≤≥])=? ?(\d*[.,]?\d+)")
_NOTHING = re.compile(r"t|tr|trace|bdl|bql|<\s?(lod|loq|dl|mdl|rl)", re.IGNORECASE)


def rule_for_codes(codes: Iterable[str]) -> dict[str, Any]:
    """Below a limit is half of it, above one is the limit, a trace is 0, and any other word is a gap."""
    numbers, gaps = {}, []
    for code in codes:
        if limit := _LIMIT.fullmatch(code):
            numbers[code] = float(limit[2].replace(",", ".")) / (2 if limit[1] in "<≤" else 1)
        elif _NOTHING.fullmatch(code):
            numbers[code] = 0.0
        else:
            gaps.append(code)
    return {name: value for name, value in (("codes", numbers), ("missing_values", gaps)) if value}


def rule_for_labels(counts: Mapping[str, int]) -> dict[str, Any]:
    """For an outcome of words: yes is 1 and no is 0 or, of any other two, the rarer is 1. Empty if it has more."""
    spellings = Counter[str]()
    for word, count in counts.items():
        spellings[key(word)] += count
    numbers = answers_among(spellings)
    if len(spellings) == 2 and len(set(numbers.values())) < 2:
        numbers = {word: float(rank) for rank, (word, _) in enumerate(spellings.most_common())}
    gaps = [word for word in spellings if word not in numbers]
    return {"codes": numbers, **({"missing_values": gaps} if gaps else {})} if len(set(numbers.values())) == 2 else {}


def rule_for_numbers(by_site: pd.Series, coded: dict[str, Any], *, whole_year: bool) -> dict[str, Any]:
    """A range and placeholders for values indexed by site, added to the rule for the column's codes."""
    found = sorted({value for _, own in by_site.groupby(level=0) for value in find_placeholders(own.to_numpy())})
    values = by_site.to_numpy()
    values = values[np.isfinite(values) & ~is_among(values, found)]
    gaps = [*coded.get("missing_values", ()), *(str(value).removesuffix(".0") for value in found)]
    return {**_range(values, whole_year), **coded, **({"missing_values": gaps} if gaps else {})}


def _range(values: np.ndarray, whole_year: bool) -> dict[str, float]:
    """Wide enough for a season that the data lack, and no wider."""
    if not len(values) or not np.ptp(values):
        return {}
    low, middle, high = (float(value) for value in np.quantile(values, [0, 0.5, 1]))
    if np.isin(values, (0, 1)).all():
        return {"min": 0, "max": 1}
    span = high - low
    is_amount = low >= 0 and middle < high / 3  # it bunches above 0, as costs and concentrations do
    if middle == low:  # rain is mostly 0, and its next storm can be any size
        return {"min": 0} if is_amount else {}
    margin, step = span * (0.75 if whole_year else 1.5), 10.0 ** math.floor(math.log10(span))
    least, most = low - margin, high + (2 * span if is_amount else margin)
    least, most = (float(f"{edge * step:.12g}") for edge in (math.floor(least / step), math.ceil(most / step)))
    may_freeze = not (whole_year or is_amount) and high < _WARMEST
    return {"min": max(least, 0) if low >= 0 and not may_freeze else least, "max": most}
