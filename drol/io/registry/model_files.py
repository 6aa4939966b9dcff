"""The files of a registered model. They hold drol's library and the model's records, so it loads by itself."""

import tempfile
from functools import cache
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities import Run
from mlflow.models import Model, ModelSignature
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.types import ColSpec, ParamSchema, ParamSpec
from mlflow.types import Schema as Columns

from drol.io import codec
from drol.io.pyfunc import CLOCK_FILE, MIXTURE_FILE, Clock
from drol.io.registry.library import LOADER, copy_library
from drol.io.store import SUFFIX, Store, model_name
from drol.method.records import Mixture, SourceModel
from drol.method.shared import SharedModel

_RECORDS = "model/data/records"
_SERVING_NEEDS = ("lightgbm", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy", "skops", "threadpoolctl")
_OPENMP = "LightGBM needs OpenMP: `apt-get install libgomp1` on a slim image, `brew install libomp` on macOS."
_READINGS = "Labelled rows of the sources in the same input, with their site and time, inform the other rows."
_WITHOUT_TIME = "If the model has learned from the calendar, a row with no time gets its mean over the model's period."


def log_model(client: MlflowClient, run_id: str, store: Store, mixture: Mixture, clock: Clock) -> None:
    client.log_artifacts(run_id, _template(mixture.schema.features, clock.columns).name)
    with tempfile.TemporaryDirectory() as folder:
        for name, record in ((MIXTURE_FILE, mixture), (CLOCK_FILE, clock)):
            (Path(folder) / name).write_bytes(b"".join(codec.encode(record)))
        for model in mixture.needed_models:
            store.get(
                model_name(model), SharedModel if model == mixture.shared else SourceModel
            )  # damage must not reach the registry
            (Path(folder) / f"{model}{SUFFIX}").write_bytes(store.read(model_name(model)))
        client.log_artifacts(run_id, folder, _RECORDS)


def has_model(client: MlflowClient, run: Run, mixture: Mixture) -> bool:
    # The client's own listing asks the tracking store three times for each folder.
    files = get_artifact_repository(run.info.artifact_uri, client.tracking_uri)
    wanted = {"model/MLmodel", "model/code", f"{_RECORDS}/{MIXTURE_FILE}"}
    wanted |= {f"{_RECORDS}/{model}{SUFFIX}" for model in mixture.needed_models}
    return wanted <= {file.path for folder in ("model", _RECORDS) for file in files.list_artifacts(folder)}


@cache
def _template(features: tuple[str, ...], time: tuple[str, ...]) -> tempfile.TemporaryDirectory[str]:
    """Everything in a model's folder but its records."""
    folder, staging = tempfile.TemporaryDirectory(), tempfile.TemporaryDirectory()
    records, library = Path(staging.name) / "records", copy_library(Path(staging.name))
    records.mkdir()
    mlflow.pyfunc.save_model(
        path=str(Path(folder.name) / "model"),
        loader_module=f"{library.name}.{LOADER}",
        data_path=str(records),
        code_paths=[str(library)],
        # No input schema: MLflow's would refuse integers for floats, and pandas categories for text.
        mlflow_model=Model(
            signature=ModelSignature(
                outputs=Columns([ColSpec("double", "prediction")]),
                params=ParamSchema([ParamSpec("interval", "double", 0.0)]),
            )
        ),
        metadata={
            "features": list(features),
            "time": list(time),
            "readings": _READINGS,
            "without_time": _WITHOUT_TIME,
            "needs": _OPENMP,
        },
        pip_requirements=[f"{package}=={version(package)}" for package in _SERVING_NEEDS],
    )
    staging.cleanup()
    return folder
