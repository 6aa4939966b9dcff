"""Which columns `drol init` offers as features, and which of them look too good to be true."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from data_contracts.rules import MOST_CODES
from drol import limits
from drol.errors import DataError
from drol.io.tables.files import DataFile
from drol.io.tables.reader import as_frame
from drol.names import key
from drol.rows.values import looks_numeric, other_cells

SITE, TIME = " site", " time"  # no column's name starts with a space
_DATE = r"\d{4}\W\d\d?\W\d\d?.*|\d\d?\W(\d\d?|[A-Za-z]{3})\W\d{2,4}\b.*"
_HEAD_ROWS = 10_000
_SAME, _NEARLY = 0.998, 0.9  # share of the variance of the outcome's ranks that one column explains
_COMPARED_ROWS = 50_000


def candidates(files: Sequence[DataFile], taken: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The columns that every file has, less the `taken` ones, and why each other one cannot be a feature."""
    left_out = {}
    others = {file: [name for name in file.schema.names if key(name) not in map(key, taken)] for file in files}
    files = [file for file in files if others[file]] or files  # a file of late labels has none
    names, keys = others[files[0]], [Counter(map(key, others[file])) for file in files]
    for name in dict.fromkeys(name for file in files for name in others[file]):
        if lacking := [file for file, own in zip(files, keys, strict=True) if key(name) not in own]:
            left_out[name] = f"{lacking[0].name} lacks it"
        elif any(own[key(name)] > 1 for own in keys):
            left_out[name] = "several columns have that name"
    names = [name for name in names if name not in left_out]
    with files[0].blamed():
        head = next((as_frame(raw.slice(0, _HEAD_ROWS)) for _, _, raw in files[0].batches(names)), pd.DataFrame())
    for name, column in head.items():
        if column.dtype.kind in "Mm" or (column.dtype.kind == "O" and _mostly(column, _DATE)):
            left_out[str(name)] = "it holds times"
        elif column.dtype == object and column.map(lambda cell: isinstance(cell, (dict, bytes, np.ndarray))).any():
            left_out[str(name)] = "it holds neither numbers nor text"
        elif not looks_numeric(column) and column.nunique() > min(limits.MAX_CATEGORIES, column.count() / 2):
            left_out[str(name)] = "it looks like an ID"
    return [name.strip() for name in names if name not in left_out], left_out


def count_codes(files: Sequence[DataFile], numbers: Sequence[str]) -> dict[str, dict[str, int]]:
    """By the key of each of those columns, the count of every cell in it that is no number."""
    wanted, codes = set(map(key, numbers)), dict[str, dict[str, int]]()
    for file in files:
        with file.blamed():
            names = [field.name for field in file.schema if key(field.name) in wanted and "string" in str(field.type)]
            for _, _, raw in file.batches(names) if names else ():
                for name, column in as_frame(raw).items():
                    counts, cells = codes.setdefault(key(name), {}), column.value_counts()
                    odd = other_cells(pd.Series(cells.index[cells > 0]))
                    for cell, count in zip(odd, cells[cells > 0].iloc[odd.index], strict=True):
                        if len(counts) <= 100 * MOST_CODES:
                            counts[cell] = counts.get(cell, 0) + int(count)
    return codes


def why_useless(column: pd.Series) -> str | None:
    """`column` is indexed by site and time."""
    sites = [values for _, values in column.dropna().groupby(level=SITE)]
    if all(values.nunique() == 1 for values in sites):
        return "it is empty or constant within each site"
    if column.dtype.kind == "f":
        if column.is_unique and (column % 1 == 0).all() and column.max() - column.min() < 2 * len(column):
            return "it numbers the rows"
        over_time = [values.groupby(level=TIME).mean() for values in sites]
        steps = 2 if column.min() > 1e5 else 20  # a stamp such as 201712 has few
        never_falls = all(np.all(np.diff(means) > -1e-12 * abs(means.iloc[0])) for means in over_time)
        if never_falls and max(means.nunique() for means in over_time) > steps:
            return "it only counts up with time"
    return None


def likely_leaks(rows: pd.DataFrame, outcome: str) -> Iterator[tuple[str, str, bool]]:
    """(feature, why it may be worked out from the outcome, whether that is all but certain)."""
    known = rows[outcome].notna().to_numpy()
    sample = rows[known].iloc[:: 1 + known.sum() // _COMPARED_ROWS].reset_index(drop=True)
    labels, features = sample.pop(outcome), list(sample.columns)
    if labels.nunique() < 2:
        return
    some_site_has_none = not rows[outcome].groupby(level=SITE).count().all()
    sums = _parts_of_a_sum(sample.select_dtypes("number"), labels)
    for name in features:
        explained = _explained(sample[name], labels)
        if some_site_has_none and rows[name][~known].isna().all():
            yield name, "it is empty wherever the outcome is", True
        elif explained > _NEARLY:
            yield name, f"it alone explains {explained:.1%} of the outcome's order", explained > _SAME
        elif name in sums:
            yield name, "it adds up to the outcome, with other columns", True
        elif len(key(outcome)) > 2 and key(outcome) in key(name):
            yield name, "it is named after the outcome", False


def _explained(column: pd.Series, labels: pd.Series) -> float:
    ranks, column = labels[column.notna()].rank(), column.dropna()
    if min(ranks.nunique(), column.nunique()) < 2:
        return 0.0
    if column.nunique() <= len(column) / 20:
        return float(ranks.groupby(column, observed=True).transform("mean").var() / ranks.var())
    if column.dtype.kind != "f":
        return 0.0
    best = ranks.sort_values().set_axis(column.sort_values().index).corr(column.rank())  # below 1 where labels tie
    return float(min(1, (ranks.corr(column.rank()) / best) ** 2))


def _parts_of_a_sum(numbers: pd.DataFrame, labels: pd.Series) -> list[str]:
    complete = numbers.loc[:, numbers.notna().mean() > 0.9].replace([np.inf, -np.inf], np.nan).dropna()
    if not 0 < 10 * complete.shape[1] < len(complete) or not np.isfinite(outcome := labels[complete.index]).all():
        return []
    slopes = np.linalg.lstsq(complete.to_numpy(), outcome.to_numpy())[0].round(2)
    is_sum = np.isin(slopes, (-1, 0, 1)).all() and np.std(outcome - complete @ slopes) < 1e-3 * outcome.std()
    return list(complete.columns[slopes != 0]) if is_sum else []


def require_some(features: Sequence[str], left_out: dict[str, str]) -> None:
    if not features:
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in list(left_out.items())[:8])
        raise DataError(f"No column can serve as a feature ({reasons or 'there is none'}). Name some with --features.")


def _mostly(column: pd.Series, pattern: str) -> bool:
    return bool(column.dropna().astype("str").str.strip().str.fullmatch(pattern).mean() > 0.9)
