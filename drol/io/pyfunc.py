"""What MLflow loads: a folder of the store's own records. It imports nothing from MLflow and holds no pickle."""

from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from drol.errors import DataError
from drol.io import codec
from drol.maths import Array
from drol.method.records import Mixture, RobustModel, SourceModel
from drol.parallel import cores

MIXTURE_FILE = "mixture.drol"
T = TypeVar("T")


class Predictor:
    def __init__(self, model: RobustModel) -> None:
        self.model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Array:
        if not isinstance(model_input, pd.DataFrame):
            try:
                model_input = pd.DataFrame(model_input)
            except ValueError:
                raise DataError("Pass a table whose columns are named like the features.") from None
        return self.model.predict(model_input, cores())


def _load_pyfunc(data_path: str) -> Predictor:
    def read(name: str, kind: type[T]) -> T:
        return codec.expect(codec.decode((Path(data_path) / name).read_bytes()), kind)

    mixture = read(MIXTURE_FILE, Mixture)
    return Predictor(RobustModel(mixture, tuple(read(f"{name}.drol", SourceModel) for name in mixture.weighted_models)))
