"""How a user's frame becomes a `Table`. The estimator, the flows and the MLflow model all come through here."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from drol import limits
from drol.errors import DataError, suggest
from drol.maths import Array
from drol.names import key
from drol.rows.table import Table
from drol.rows.values import answers_of, looks_numeric, read_categories, read_numbers

_ID_LIKE_ROWS = 200
_ID_LIKE_SHARE = 0.9

Spellings = dict[str, dict[str, Any]]  # by feature, each category as the user wrote it


@dataclass(frozen=True)
class ColumnAnchor:
    """An anchor model whose predictions are already one of the features, in the outcome's units."""

    column: str

    def predict(self, frame: pd.DataFrame) -> Array:
        return frame[self.column].to_numpy()


@dataclass(frozen=True)
class Schema:
    features: tuple[str, ...]  # in the user's order
    categorical: tuple[str, ...] = ()
    missing_values: dict[str, tuple[str, ...]] = field(default_factory=dict)
    transform: str = "none"
    anchor: Any = None  # a fitted model, when the anchor is one
    decimal: str | None = None
    spellings: Spellings = field(default_factory=dict)  # for the user's own models
    codes: dict[str, dict[str, float]] = field(default_factory=dict)  # by column, what a cell such as T means
    real_values: dict[str, tuple[float, ...]] = field(default_factory=dict)  # they only look like placeholders

    def spelled_like(self, frame: pd.DataFrame) -> "Schema":
        """Also knowing how `frame` most often spells each category that is new."""
        spellings = {}
        for name, position in locate(frame.columns, self.categorical).items():
            commonest_last = frame.iloc[:, position].value_counts(ascending=True).index
            spellings[name] = {key(value): value for value in commonest_last} | self.spellings.get(name, {})
        return replace(self, spellings=spellings)

    def spelled_for(self, frame: pd.DataFrame) -> "Schema":
        """Only an anchor model needs to know how new rows spell their categories."""
        return self.spelled_like(frame) if self.spellings and self.anchor is not None else self

    def clean(self, frame: pd.DataFrame, outcome: str | None = None) -> pd.DataFrame:
        """The features, and `outcome` if named, under their own names as floats and categories."""
        wanted = [*self.features, *([outcome] if outcome else [])]
        columns = {name: frame.iloc[:, position] for name, position in locate(frame.columns, wanted).items()}
        numeric = {name: column for name, column in columns.items() if name not in self.categorical}
        codes = dict(self.codes)
        if outcome and outcome not in codes:
            codes[outcome] = answers_of(columns[outcome], self.missing_values.get(outcome, ()))
        cleaned: dict[str, Any] = read_numbers(numeric, self.missing_values, self.decimal, codes)
        for name in self.categorical:
            cleaned[name] = read_categories(columns[name], self.missing_values.get(name, ()))
        return pd.DataFrame({name: cleaned[name] for name in wanted}, copy=False)

    def table(
        self,
        clean: pd.DataFrame,
        outcome: Array | None = None,
        time: Array | None = None,
        group: pd.Series | None = None,
    ) -> Table:
        """Encode a frame that `clean` made. Features go in name order, so column order cannot matter."""
        names = tuple(sorted(self.features, key=key))
        values = np.empty((len(names), len(clean)))
        levels = {}
        for row, name in zip(values, names, strict=True):
            if name in self.categorical:
                levels[name] = tuple(clean[name].cat.categories)
                row[:] = clean[name].cat.codes
                row[row < 0] = np.nan
            else:
                np.add(_finite(f"column {name!r}", clean[name].to_numpy()), 0.0, out=row)  # -0.0 becomes 0.0
                row[np.isnan(row)] = np.nan  # one bit pattern for every gap
        return Table(
            features=names,
            values=np.ascontiguousarray(values.T),
            levels=levels,
            outcome=np.full(len(clean), np.nan) if outcome is None else self.to_model_scale(outcome),
            offset=self._offset(clean),
            group=np.arange(len(clean)) if group is None else _hash_groups(group),
            grouped=group is not None,
            time=time,
        )

    def encode(self, frame: pd.DataFrame, outcome: Array | None = None, time: Array | None = None) -> Table:
        return self.spelled_for(frame).table(self.clean(frame), outcome, time)

    def adopt(self, rows: Table, written_by: "Schema") -> Table:
        """Rows that another schema encoded, as this one would have. A feature that they lack is all gaps."""
        if written_by == self:
            return rows
        frame = rows.frame().rename(columns=key).reindex(columns=list(map(key, self.features)))
        table = self.table(self.clean(frame), time=rows.time)
        return replace(table, outcome=self.rescale(rows.outcome, written_by), group=rows.group, grouped=rows.grouped)

    def rescale(self, values: Array, scaled_by: "Schema") -> Array:
        """Outcomes or predictions on another schema's scale, put on this one's."""
        if scaled_by.transform == self.transform:
            return values
        return self.from_own_units(scaled_by.to_own_units(values))

    def only(self, features: Collection[str]) -> "Schema":
        """Without the other features, as if the config had never named them."""
        dropped = set(self.features) - set(features)
        return replace(
            self,
            features=tuple(name for name in self.features if name not in dropped),
            categorical=tuple(name for name in self.categorical if name not in dropped),
            missing_values={name: values for name, values in self.missing_values.items() if name not in dropped},
            codes={name: codes for name, codes in self.codes.items() if name not in dropped},
            real_values={name: values for name, values in self.real_values.items() if name not in dropped},
        )

    def to_model_scale(self, outcome: Array) -> Array:
        outcome = _finite("the outcome", outcome)
        return np.log1p(outcome) if self.transform == "log1p" else outcome

    def from_own_units(self, prediction: Array) -> Array:
        return self.to_model_scale(np.maximum(prediction, 0) if self.transform == "log1p" else prediction)

    def to_own_units(self, prediction: Array) -> Array:
        return np.expm1(np.maximum(prediction, 0)) if self.transform == "log1p" else prediction

    def _offset(self, clean: pd.DataFrame) -> Array:
        if self.anchor is None or not len(clean):
            return np.zeros(len(clean))
        frame = as_spelled(clean[list(self.features)], self.spellings)
        by_position = hasattr(self.anchor, "n_features_in_") and not hasattr(self.anchor, "feature_names_in_")
        if hasattr(self.anchor, "feature_names_in_"):
            frame = frame[list(self.anchor.feature_names_in_)]
        inputs = frame.to_numpy() if by_position else frame
        if hasattr(self.anchor, "predict_proba"):
            offset = self.anchor.predict_proba(inputs)[:, -1]
        else:
            offset = np.asarray(self.anchor.predict(inputs), float).reshape(-1)
        if np.isnan(offset).any():
            raise DataError(f"the anchor has no value for {np.isnan(offset).sum()} rows. Fill or drop those rows.")
        return self.from_own_units(offset)


def as_spelled(frame: pd.DataFrame, spellings: Spellings) -> pd.DataFrame:
    columns = {
        name: frame[name].astype(object).map(lambda level, known=known: known.get(level, level))
        for name, known in spellings.items()
    }
    return frame.assign(**columns)


def locate(columns: Iterable[object], wanted: Iterable[str]) -> dict[str, int]:
    """The position of each wanted column, whatever its letter case or surrounding spaces."""
    headers = [str(column) for column in columns]
    positions: dict[str, list[int]] = {}
    for position, header in enumerate(headers):
        positions.setdefault(key(header), []).append(position)
    found = {}
    for name in wanted:
        matches = positions.get(key(name), [])
        if not matches:
            raise DataError(f"column {name!r} is missing. {suggest(name, headers)}")
        if len(matches) > 1:
            raise DataError(f"{len(matches)} columns are named {name!r}. Rename or remove all but one.")
        found[name] = matches[0]
    return found


def find_categorical(columns: Mapping[str, pd.Series]) -> tuple[str, ...]:
    """The features that hold categories rather than numbers."""
    for name, column in columns.items():
        if column.dtype.kind in "Mm":
            raise DataError(f"feature {name!r} holds times. Derive numbers from it, such as the hour, or drop it.")
    return tuple(name for name, column in columns.items() if not looks_numeric(column.dropna().head(10_000)))


def refuse_identifiers(clean: pd.DataFrame, categorical: Sequence[str]) -> None:
    """Stop an ID column before it costs a fit."""
    for name in categorical:
        count, rows = clean[name].nunique(), clean[name].count()
        if count > limits.MAX_CATEGORIES or (rows >= _ID_LIKE_ROWS and count > _ID_LIKE_SHARE * rows):
            raise DataError(
                f"feature {name!r} has {count:,} categories in {rows:,} rows (the limit is {limits.MAX_CATEGORIES:,}), "
                "so it looks like an ID. Remove it from the features. If it marks related rows, name it as the group."
            )


def _finite(what: str, values: Array) -> Array:
    if np.isinf(values).any():
        raise DataError(f"{what} has {np.isinf(values).sum()} infinite values. Correct them or leave them blank.")
    return values


def _hash_groups(group: pd.Series) -> Array:
    categories = read_categories(group)
    if categories.isna().any():
        raise DataError(f"{categories.isna().sum()} rows have no group. Give every row one.")
    hashes = pd.util.hash_array(categories.categories.to_numpy(object)) >> np.uint64(1)
    return hashes.astype(np.int64)[categories.codes]
