"""The files of a registered model. They hold drol's library and the model's records, so it loads by itself."""

import shutil
import tempfile
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec
from mlflow.types import Schema as Columns

import drol
from drol.io import codec
from drol.io.pyfunc import MIXTURE_FILE
from drol.io.store import SUFFIX, Store, model_name
from drol.method.records import Mixture, SourceModel

_RECORDS = "model/data/records"
_SERVING_NEEDS = ("lightgbm", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy", "skops", "threadpoolctl")


def log_model(client: MlflowClient, run_id: str, store: Store, mixture: Mixture) -> None:
    client.log_artifacts(run_id, _template(mixture.schema.features).name)
    with tempfile.TemporaryDirectory() as folder:
        # A process runs the library of the first version that it loads, and that may be an earlier release's.
        portable = codec.encode(replace(mixture, notes=()), version=codec.PORTABLE)
        (Path(folder) / MIXTURE_FILE).write_bytes(b"".join(portable))
        for model in mixture.weighted_models:
            store.get(model_name(model), SourceModel)  # damage must not reach the registry
            (Path(folder) / f"{model}{SUFFIX}").write_bytes(store.read(model_name(model)))
        client.log_artifacts(run_id, folder, _RECORDS)


def has_model(client: MlflowClient, run_id: str, mixture: Mixture) -> bool:
    wanted = {"model/MLmodel", "model/code", f"{_RECORDS}/{MIXTURE_FILE}"}
    wanted |= {f"{_RECORDS}/{model}{SUFFIX}" for model in mixture.weighted_models}
    return wanted <= {file.path for folder in ("model", _RECORDS) for file in client.list_artifacts(run_id, folder)}


@cache
def _template(features: tuple[str, ...]) -> tempfile.TemporaryDirectory[str]:
    """Everything in a model's folder but its records."""
    folder, staging = tempfile.TemporaryDirectory(), tempfile.TemporaryDirectory()
    records, library = Path(staging.name) / "records", Path(staging.name) / "drol"
    records.mkdir()
    unused = shutil.ignore_patterns("__pycache__", "report", "datasets", "operations", "registry", "tables")
    shutil.copytree(Path(drol.__file__).parent, library, ignore=unused)
    mlflow.pyfunc.save_model(
        path=str(Path(folder.name) / "model"),
        loader_module="drol.io.pyfunc",
        data_path=str(records),
        code_paths=[str(library)],
        # No input schema: MLflow's would refuse integers for floats, and pandas categories for text.
        mlflow_model=Model(signature=ModelSignature(outputs=Columns([ColSpec("double", "prediction")]))),
        metadata={"features": list(features)},
        pip_requirements=[f"{package}=={version(package)}" for package in _SERVING_NEEDS],
    )
    staging.cleanup()
    return folder
