"""What MLflow loads: a folder of the store's own records. It imports nothing from MLflow and holds no pickle."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from drol.errors import DataError, DrolWarning, listing
from drol.io import codec
from drol.maths import Array
from drol.method.records import Mixture
from drol.method.robust import RobustModel
from drol.names import key
from drol.parallel import cores
from drol.rows.schema import locate
from drol.rows.sites import rows_by_site
from drol.rows.times import read_clock

MIXTURE_FILE, CLOCK_FILE = "mixture.drol", "clock.drol"
PREDICTED = ("prediction", "prediction_low", "prediction_high", "readings")
T = TypeVar("T")


@dataclass(frozen=True)
class Clock:
    """How to read a row's time and tell a reading, and the seconds between which a row with no time is taken to lie."""

    columns: tuple[str, ...]
    timezone: str
    date_order: str | None
    span: tuple[int, int]
    pattern: str | None = None
    site: tuple[str, ...] = ()
    outcome: str = ""

    def read(self, frame: pd.DataFrame) -> Array:
        if not (parts := _columns(frame, self.columns)):
            return np.full(len(frame), "NaT", "datetime64[s]")
        return read_clock(parts, self.timezone, self.date_order, self.pattern).to_numpy("datetime64[s]")


class Predictor:
    def __init__(self, model: RobustModel, clock: Clock | None) -> None:
        self.model, self.clock = model, clock

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Array | pd.DataFrame:
        """With the parameter `interval`, such as 0.9, a frame that also has each row's bounds and readings."""
        coverage = (params or {}).get("interval") or None
        served = self._serve(model_input, coverage)
        return pd.DataFrame(served, columns=PREDICTED).astype({PREDICTED[-1]: int}) if coverage else served[:, 0]

    def _serve(self, model_input: Any, coverage: float | None) -> Array:
        model, frame = self.model, _as_frame(model_input)
        for name in model.mixture.schema.categorical:
            (position,) = locate(frame.columns, [name]).values()
            known = {level for design in model.designs for level in design.levels.get(name, ())}
            frame.isetitem(position, _as_typed(frame.iloc[:, position], known))
        rows = model.mixture.schema.encode(frame)
        if self.clock is None:
            return model.serve(rows, cores(), None, coverage).columns
        time, prediction = self.clock.read(frame), np.empty((len(rows), len(PREDICTED)))
        undated, is_source, readings = np.isnat(time), np.zeros(len(rows), bool), {}
        if (link := model.mixture.link) and _columns(frame, [*self.clock.site, self.clock.outcome]):
            seconds, schema = np.where(undated, np.nan, time.astype(np.int64)), model.mixture.schema
            sites = [_as_typed(column, set(model.mixture.models)) for column in _columns(frame, self.clock.site)]
            for site, own in rows_by_site(pd.concat(sites, axis=1)).items():
                if site in map(key, model.mixture.models):  # no other site's label is so much as read
                    clean, is_source[own] = schema.clean(frame.take(own), self.clock.outcome), True
                    readings[site] = link.network.encode(
                        schema, clean, clean[self.clock.outcome].to_numpy(), seconds[own]
                    )
        # A source's own row gets the plain prediction, or it would be told its own label.
        for chosen, each in (
            (~undated & ~is_source, model.with_readings(readings, cores())),
            (~undated & is_source, model),
        ):
            prediction[chosen] = each.serve(rows.take(chosen).at(time[chosen]), cores(), None, coverage).columns
        prediction[undated] = model.serve(rows.take(undated), cores(), self.clock.span, coverage).columns
        if undated.any() and model.calendar:
            message = f"{undated.sum()} rows have no time, so each got its mean over the model's period."
            warnings.warn(f"{message} Pass {listing(self.clock.columns)} for better ones.", DrolWarning, stacklevel=2)
        return prediction


def _columns(frame: pd.DataFrame, names: Sequence[str]) -> list[pd.Series]:
    """All of them, or none if one is missing."""
    if not set(map(key, names)) <= set(map(key, frame.columns)):
        return []
    return [frame.iloc[:, at].reset_index(drop=True) for at in locate(frame.columns, names).values()]


def _as_frame(given: Any) -> pd.DataFrame:
    """MLflow's server hands on `inputs` and `instances` as arrays, of no dimension where a value is one row's."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: plain(item) for name, item in value.items()}
        if isinstance(value, np.ndarray) and not value.ndim:
            return value.item()
        is_nested = isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object)
        return list(map(plain, value)) if is_nested else value

    if isinstance(given, pd.DataFrame):
        return given.copy(deep=False)
    try:
        given = plain(given)
        is_one_row = isinstance(given, Mapping) and not any(np.ndim(value) for value in given.values())
        return pd.DataFrame([given] if is_one_row else given)
    except (ValueError, TypeError):
        raise DataError("Pass a table whose columns are named like the features.") from None


def _as_typed(column: pd.Series, known: set[str]) -> pd.Series:
    """MLflow's server reads the category 007 in a CSV body as the number 7. This finds the category again."""
    if column.dtype.kind not in "iuf":
        return column
    levels = pd.Series(sorted(known), dtype="str")
    numbers = pd.to_numeric(levels, errors="coerce")
    if (clash := numbers.duplicated(keep=False) & numbers.isin(column.dropna())).any():
        raise DataError(
            f"{column.name!r} came as numbers, which cannot tell {listing(levels[clash])} apart. Send it as JSON text."
        )
    spelled = dict(zip(numbers, levels, strict=True))
    return column.map({value: spelled.get(value, value) for value in column.dropna().unique()})


def _load_pyfunc(data_path: str) -> Predictor:
    def read(name: str, kind: type[T]) -> T:
        return codec.expect(codec.decode((Path(data_path) / name).read_bytes()), kind)

    model = RobustModel.load(read(MIXTURE_FILE, Mixture), lambda name, kind: read(f"{name}.drol", kind))
    return Predictor(model, read(CLOCK_FILE, Clock) if model.reads_time else None)
