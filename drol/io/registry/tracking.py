"""Records builds in MLflow. It decides nothing, and every call can be repeated safely after a failure."""

import json
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec
from mlflow.types import Schema as Columns
from sqlalchemy.exc import SQLAlchemyError

import drol
from drol.checks.evaluation import Evaluation
from drol.errors import ServiceError
from drol.fingerprint import fingerprint
from drol.io.paths import replacing
from drol.io.pyfunc import MIXTURE_FILE
from drol.io.registry import run_content
from drol.io.store import SUFFIX, Store, model_name
from drol.names import slug
from drol.project.config import Config
from drol.project.ledger import Build, Decision, Serving, TargetModel

CHAMPION = "champion"
_KEY, _CONTENT = "drol.key", "drol.content"
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}  # opens on runs, not on traces
_SERVING_NEEDS = ("lightgbm", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy", "skops", "threadpoolctl")
_PATH_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}


def tracking_uri(config: Config) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{config.workspace_path / 'mlflow.db'}"


def prepare_local_store(config: Config) -> None:
    """Create the workspace's database whole or not at all, and point it at the workspace's present place.

    The caller holds the workspace lock: MLflow's own creation survives neither a kill nor a second creator.
    """
    database = config.workspace_path / "mlflow.db"
    if os.environ.get("MLFLOW_TRACKING_URI"):
        return
    if not database.exists():
        with tempfile.TemporaryDirectory() as folder, replacing(database) as scratch:
            from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

            draft = Path(folder) / "mlflow.db"
            SqlAlchemyStore(f"sqlite:///{draft}", _artifact_root(config)).engine.dispose()
            shutil.copyfile(draft, scratch)
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        (recorded,) = connection.execute("SELECT artifact_location FROM experiments WHERE experiment_id = 0").fetchone()
        old, new = recorded.removesuffix("/0"), _artifact_root(config)
        for table, columns in _PATH_COLUMNS.items() if old != new else ():
            for column in columns:
                rest = f"substr({column}, length(:old) + 1)"
                moved = f"UPDATE {table} SET {column} = :new || {rest} WHERE instr({column}, :old) = 1"
                connection.execute(moved, {"old": old, "new": new})


@contextmanager
def tracker(config: Config) -> Iterator["Tracker"]:
    uri = tracking_uri(config)
    try:
        prepare_local_store(config)
        yield Tracker(config, _client(uri))
    except (MlflowException, SQLAlchemyError, sqlite3.Error, OSError) as error:
        parts = urlsplit(uri)
        place = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()
        detail = str(error).replace(parts.password or uri, "…")[:300]
        raise ServiceError(
            f"MLflow at {place} failed: {detail}\nFitted models are kept. Rerun once it is back."
        ) from None


class Tracker:
    def __init__(self, config: Config, client: MlflowClient) -> None:
        self.config, self.client, self.store = config, client, Store.of(config)
        experiment = client.get_experiment_by_name(config.name)
        self.experiment = (
            experiment.experiment_id
            if experiment
            else client.create_experiment(config.name, self._artifacts(), _EXPERIMENT_TAGS)
        )

    def publish(self, build: Build, only: Sequence[str] | None = None) -> tuple[Build, int]:
        """Log and register the build's targets, or `only` those. Returns it with versions, and how many are new."""
        runs = self._runs({"drol.build": build.label})
        tags = {"drol.build": build.label, "drol.period": build.period}
        parent = runs.get(build.label) or self._start(build.label, build.label, tags)
        versions = {
            found.tags[_KEY]: found
            for found in _all(
                self.client.search_model_versions, filter_string=f"tags.`drol.parent` = '{parent.info.run_id}'"
            )
        }
        targets, created = [], 0
        for target in build.targets:
            if only is not None and target.site not in only:
                targets.append(target)
                continue
            identity, name = fingerprint(build.label, target.mixture), self.config.registered_name(target.site)
            mixture = self.store.get(target.mixture)
            own_tags = {**tags, **run_content.tags(mixture), "mlflow.parentRunId": parent.info.run_id}
            run = runs.get(identity) or self._start(identity, f"{target.site} {build.label}", own_tags)
            content = run_content.of_target(self.config, build, target, mixture)
            self._fill(run, content)
            registered = versions.get(identity)
            if registered is None:
                registered = self._register(
                    name, run, target, {**own_tags, _KEY: identity, "drol.parent": parent.info.run_id}
                )
                created += 1
            if build.label not in registered.aliases:
                self.client.set_registered_model_alias(name, build.label, registered.version)
            targets.append(replace(target, version=int(registered.version)))
        build = replace(build, targets=tuple(targets))
        self._fill(parent, run_content.of_build(build))
        return build, created

    def mirror_champions(self, serving: Serving, decisions: list[Decision]) -> None:
        for decision in decisions:
            candidate, verdict = decision.candidate, "promoted" if decision.promoted else "not promoted"
            name = self.config.registered_name(candidate.site)
            self.client.set_model_version_tag(
                name, str(candidate.version), "drol.promotion", f"{verdict}: {decision.reason}"
            )
            if champion := serving.champion(candidate.site):
                self.client.set_registered_model_alias(name, CHAMPION, str(champion.version))

    def chart_timelines(self, builds: list[Build], sites: Sequence[str]) -> None:
        """One run per target whose steps are periods, so that MLflow can chart weights over time."""
        runs = self._runs({"drol.kind": "timeline"})
        for site in sites:
            history = [(build, target) for build in builds if not build.forward and (target := build.target(site))]
            marks = [fingerprint(build.period, target.mixture, target.score) for build, target in history]
            identity = f"timeline {slug(site)}"
            run = runs.get(identity)
            count, _, digest = (run.data.tags.get(_CONTENT, "") if run else "").partition(" ")
            done = int(count or 0)
            if run and digest != fingerprint(marks[:done]):  # a logged step cannot be replaced, only doubled
                self.client.delete_run(run.info.run_id)
                run, done = None, 0
            if done == len(marks):
                continue
            run = run or self._start(identity, f"{site} timeline", {"drol.kind": "timeline", "drol.target": site})
            points = [
                Metric(name, value, *run_content.position(self.config, build.period))
                for build, target in history[done:]
                for name, value in run_content.timeline_point(target, self.store.get(target.mixture)).items()
            ]
            self.client.log_batch(run.info.run_id, points)
            links = run_content.chart_links(self.experiment, run.info.run_id, {p.key: p.value for p in points})
            self.client.set_tag(run.info.run_id, "mlflow.note.content", links)
            self.client.update_registered_model(self.config.registered_name(site), links)
            self._finish(run, f"{len(marks)} {fingerprint(marks)}")

    def log_evaluation(self, evaluation: Evaluation) -> None:
        identity = fingerprint(evaluation)
        tags = {"drol.kind": "evaluation", "drol.period": evaluation.period}
        run = self._runs(tags).get(identity) or self._start(identity, f"evaluation {evaluation.period}", tags)
        self._fill(run, run_content.of_evaluation(evaluation))

    def log_report(self, path: Path) -> None:
        run = self._runs({"drol.kind": "report"}).get("report") or self._start(
            "report", "report", {"drol.kind": "report"}
        )
        self.client.log_artifact(run.info.run_id, str(path))
        self.client.set_terminated(run.info.run_id)

    def _artifacts(self) -> str | None:
        """Where a new experiment keeps its files. A tracking server chooses for itself."""
        if urlsplit(tracking_uri(self.config)).scheme.startswith(("http", "databricks")):
            return None
        return f"{_artifact_root(self.config)}/{slug(self.config.name)}"

    def _runs(self, tags: Mapping[str, str]) -> dict[str, Run]:
        query = " and ".join(f"tags.`{name}` = '{value}'" for name, value in tags.items())
        runs = _all(self.client.search_runs, experiment_ids=[self.experiment], filter_string=query)
        return {run.data.tags[_KEY]: run for run in runs}

    def _start(self, identity: str, name: str, tags: Mapping[str, str]) -> Run:
        return self.client.create_run(self.experiment, tags={**tags, _KEY: identity}, run_name=name[:250])

    def _fill(self, run: Run, content: run_content.Content) -> None:
        digest = fingerprint(content)
        if run.data.tags.get(_CONTENT) == digest:
            return
        now = mlflow.utils.time.get_current_time_millis()
        metrics = [Metric(name, float(value), now, 0) for name, value in content.metrics.items()]
        params = [Param(name, value[:6000]) for name, value in content.params.items() if name not in run.data.params]
        self.client.log_batch(run.info.run_id, metrics, params)
        with tempfile.TemporaryDirectory() as folder:
            for name, document in content.documents.items():
                (Path(folder) / name).write_text(json.dumps(document, indent=1, ensure_ascii=False), encoding="utf-8")
            self.client.log_artifacts(run.info.run_id, folder)
        self._finish(run, digest)

    def _finish(self, run: Run, digest: str) -> None:
        self.client.set_terminated(run.info.run_id)
        self.client.set_tag(run.info.run_id, _CONTENT, digest)  # last, so that a run cut short is filled again

    def _register(self, name: str, run: Run, target: TargetModel, tags: dict[str, str]) -> Any:
        """The files are complete before the version exists, so a version always loads."""
        self.client.log_artifacts(run.info.run_id, str(_model_template(self.config.columns.features).name))
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / MIXTURE_FILE).write_bytes(self.store.read(target.mixture))
            for model in self.store.get(target.mixture).weighted_models:
                (Path(folder) / f"{model}{SUFFIX}").write_bytes(self.store.read(model_name(model)))
            self.client.log_artifacts(run.info.run_id, folder, "model/data/records")
        try:
            self.client.get_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            self.client.create_registered_model(name, {"drol.target": target.site})
        tags = {name: value for name, value in tags.items() if name.startswith("drol.")}
        return self.client.create_model_version(name, f"{run.info.artifact_uri}/model", run.info.run_id, tags)


@cache
def _client(uri: str) -> MlflowClient:
    return MlflowClient(uri, uri)


@cache
def _model_template(features: tuple[str, ...]) -> tempfile.TemporaryDirectory[str]:
    """Everything in a model's folder but its records. It carries drol's library, so serving needs no drol installed."""
    folder, staging = tempfile.TemporaryDirectory(), tempfile.TemporaryDirectory()
    records, library = Path(staging.name) / "records", Path(staging.name) / "drol"
    records.mkdir()
    shutil.copytree(
        Path(drol.__file__).parent, library, ignore=shutil.ignore_patterns("__pycache__", "report", "datasets")
    )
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


def _artifact_root(config: Config) -> str:
    return (
        f"{config.store.rstrip('/')}/mlflow"
        if config.store and "://" in config.store
        else (config.workspace_path / "artifacts").as_uri()
    )


def _all(search: Any, **query: Any) -> Iterator[Any]:
    token = None
    while True:
        page = search(**query, max_results=1000, page_token=token)
        yield from page
        if not (token := page.token):
            return
