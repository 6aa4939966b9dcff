"""The arrays that the estimator is given, checked and in one form."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from drol.errors import DataError, listing
from drol.maths import Array
from drol.rows.placeholders import find_placeholders, is_among
from drol.rows.times import read_times
from drol.rows.values import read_numbers


def two_dimensional(X: Any) -> pd.DataFrame:
    if issparse(X):
        raise DataError("Sparse features are not supported. Convert them with X.toarray().")
    X = X if isinstance(X, (pd.DataFrame, list)) else np.asarray(X)
    if np.ndim(X) != 2:
        raise DataError(
            f"Features must be a frame or a 2-D array, not {np.ndim(X)}-D. Reshape your data with X.reshape(-1, 1)."
        )
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X, copy=False).infer_objects()
    if not frame.shape[1]:
        raise DataError(f"X has 0 feature(s) (shape={frame.shape}) while a minimum of 1 is required.")
    if any(kind.kind == "c" for kind in frame.dtypes):
        raise DataError("Complex data not supported. Pass their real and imaginary parts.")
    return frame


def per_row(name: str, values: Any, rows: int) -> pd.Series:
    values = values if isinstance(values, (pd.Series, pd.Index, pd.Categorical, list)) else np.asarray(values)
    if np.shape(values) == (rows, 1):
        values = np.asarray(values)[:, 0]
    if np.shape(values) != (rows,):
        raise DataError(f"`{name}` has shape {np.shape(values)}, but there are {rows} rows. Give one value per row.")
    return pd.Series(values).reset_index(drop=True)


def weights(given: Any, rows: int) -> Array:
    if given is None:
        return np.ones(rows)
    values = numbers("sample_weight", given, rows)
    if not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise DataError("`sample_weight` needs a finite weight of 0 or more for each row, and not all zero.")
    return values


def numbers(name: str, values: Any, rows: int) -> Array:
    return read_numbers({name: per_row(name, values, rows)}, {})[name]


def times(time: Any, rows: int) -> Array | None:
    if time is None:
        return None
    seconds = seconds_of(per_row("time", time, rows))
    if np.isnan(seconds).any():
        raise DataError(f"{np.isnan(seconds).sum()} of the target's rows have no time. Give every row one, or none.")
    return seconds.astype(np.int64)


def zone(time: Any) -> str | None:
    """That of zoned pandas times."""
    found = getattr(getattr(time, "dtype", None), "tz", None)
    return found and str(found)


def seconds_of(time: pd.Series) -> Array:
    """Seconds on the local clock, NaN where unknown. Plain numbers count as steps in time."""
    if pd.api.types.is_numeric_dtype(time):
        return time.to_numpy(float, na_value=np.nan)
    local = read_times(time, timezone=None)
    return np.where(local.isna(), np.nan, local.to_numpy("datetime64[s]").astype(np.int64))


def without_placeholders(what: str, values: Array, notes: list[str], *, keep: bool = False) -> Array:
    """With gaps for numbers such as −999, unless a model of the user's may expect them. Either way `notes` says so."""
    if not (found := find_placeholders(values, only_codes=True)):
        return values
    fate = "They were left for your own model." if keep else "They were read as gaps."
    notes.append(f"{sum(found.values())} values of {what} look like placeholders ({listing(found)}). {fate}")
    return values if keep else np.where(is_among(values, found), np.nan, values)
