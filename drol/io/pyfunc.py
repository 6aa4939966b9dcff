"""What MLflow loads: a folder of the store's own records. It imports nothing from MLflow and holds no pickle."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from drol.errors import DataError, DrolWarning, listing
from drol.io import codec
from drol.maths import Array
from drol.method.records import Mixture, RobustModel
from drol.names import key
from drol.parallel import cores
from drol.rows.schema import locate
from drol.rows.times import read_clock

MIXTURE_FILE, CLOCK_FILE = "mixture.drol", "clock.drol"
T = TypeVar("T")


@dataclass(frozen=True)
class Clock:
    """How to read a row's time, and the seconds between which a row without one is taken to lie."""

    columns: tuple[str, ...]
    timezone: str
    date_order: str | None
    span: tuple[int, int]

    def read(self, frame: pd.DataFrame) -> Array:
        if not self.columns or not set(map(key, self.columns)) <= set(map(key, frame.columns)):
            return np.full(len(frame), "NaT", "datetime64[s]")
        parts = [frame.iloc[:, at].reset_index(drop=True) for at in locate(frame.columns, self.columns).values()]
        return read_clock(parts, self.timezone, self.date_order).to_numpy("datetime64[s]")


class Predictor:
    def __init__(self, model: RobustModel, clock: Clock | None) -> None:
        self.model, self.clock = model, clock

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Array:
        if not isinstance(model_input, pd.DataFrame):
            try:
                model_input = pd.DataFrame(model_input)
            except ValueError:
                raise DataError("Pass a table whose columns are named like the features.") from None
        model, rows = self.model, self.model.mixture.schema.encode(model_input)
        if self.clock is None:
            return model.predict(rows, cores())
        time, prediction = self.clock.read(model_input), np.empty(len(rows))
        undated = np.isnat(time)
        prediction[~undated] = model.predict(rows.take(~undated).at(time[~undated]), cores())
        prediction[undated] = model.predict(rows.take(undated), cores(), self.clock.span)
        if undated.any() and model.calendar:
            message = f"{undated.sum()} rows have no time, so each got its mean over the model's period."
            warnings.warn(f"{message} Pass {listing(self.clock.columns)} for better ones.", DrolWarning, stacklevel=2)
        return prediction


def _load_pyfunc(data_path: str) -> Predictor:
    def read(name: str, kind: type[T]) -> T:
        return codec.expect(codec.decode((Path(data_path) / name).read_bytes()), kind)

    model = RobustModel.load(read(MIXTURE_FILE, Mixture), lambda name, kind: read(f"{name}.drol", kind))
    return Predictor(model, read(CLOCK_FILE, Clock) if model.reads_time else None)
