"""The project's runs in MLflow. Each is found by its key, so every call can be repeated safely after a failure."""

import json
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, ViewType
from mlflow.utils.time import get_current_time_millis

from drol.checks.evaluation import Evaluation
from drol.fingerprint import fingerprint
from drol.io.registry import run_content
from drol.io.registry.connection import connect, experiment_location
from drol.io.store import Store
from drol.method.records import Mixture
from drol.project.config import Config

KEY, CONTENT, NOTE = "drol.key", "drol.content", "mlflow.note.content"
_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}  # opens on runs, not on traces


@contextmanager
def tracker(config: Config) -> Iterator["Tracker"]:
    with connect(config) as client:
        yield Tracker(config, client)


class Tracker:
    def __init__(self, config: Config, client: MlflowClient) -> None:
        self.config, self.client, self.store = config, client, Store.of(config)
        experiment = client.get_experiment_by_name(config.name)
        if experiment is None:
            self.experiment = client.create_experiment(config.name, experiment_location(config), _EXPERIMENT_TAGS)
        else:
            self.experiment = experiment.experiment_id
            if experiment.lifecycle_stage == "deleted":  # it keeps its name, so no other could be made
                client.restore_experiment(self.experiment)
        self._description = experiment.tags.get(NOTE, "") if experiment else ""
        self.mixture = cache(lambda name: self.store.get(name, Mixture))
        self._runs: dict[str, list[Run]] = {}
        for run in every(client.search_runs, experiment_ids=[self.experiment], run_view_type=ViewType.ALL):
            self._runs.setdefault(run.data.tags.get(KEY, ""), []).append(run)

    def run(self, identity: str, name: str, tags: Mapping[str, str]) -> Run:
        """The run with this key: restored if it was deleted, and started if there is none."""
        if identity not in self._runs:
            self._runs[identity] = [self.start(identity, name, tags)]
        if not self.active(identity):
            run_id = self._runs[identity][0].info.run_id
            self.client.restore_run(run_id)
            self._runs[identity] = [self.client.get_run(run_id)]
        return self.active(identity)[0]

    def fill(self, run: Run, digest: str, content: Callable[[], run_content.Content], *, again: bool = False) -> None:
        """Log the content, unless the run already holds what `digest` stands for."""
        if run.data.tags.get(CONTENT) == digest and not again:
            return
        found, now = content(), get_current_time_millis()
        metrics = [Metric(name, float(value), now, 0) for name, value in found.metrics.items()]
        metrics = [metric for metric in metrics if run.data.metrics.get(metric.key) != metric.value]
        params = [Param(name, value[:6000]) for name, value in found.params.items() if name not in run.data.params]
        self.client.log_batch(run.info.run_id, metrics, params)
        with tempfile.TemporaryDirectory() as folder:
            for name, document in found.documents.items():
                (Path(folder) / name).write_text(json.dumps(document, indent=1, ensure_ascii=False), encoding="utf-8")
            self.client.log_artifacts(run.info.run_id, folder)
        self.finish(run, digest)

    def rename(self, identity: str, name: str) -> None:
        for run in self.active(identity):
            if run.info.run_name != name[:250]:
                self.client.update_run(run.info.run_id, name=name[:250])

    def describe(self, links: str) -> None:
        """The first line of the experiment's description."""
        if (text := with_opening(links, self._description, links.partition("(")[0])) != self._description:
            self.client.set_experiment_tag(self.experiment, NOTE, text)

    def log_evaluation(self, evaluation: Evaluation) -> None:
        identity, tags = fingerprint(evaluation), {"drol.kind": "evaluation", "drol.period": evaluation.period}
        run = self.run(identity, f"evaluation {evaluation.period}", tags)
        self.fill(run, identity, lambda: run_content.of_evaluation(evaluation))
        for other, runs in self._runs.items():
            if tags.items() <= runs[0].data.tags.items():
                self.rename(other, f"evaluation {evaluation.period}{'' if other == identity else ' (replaced)'}")

    def log_report(self, path: Path) -> None:
        run = self.run("report", "report", {"drol.kind": "report"})
        self.client.log_artifact(run.info.run_id, str(path))
        self.client.set_terminated(run.info.run_id)

    def active(self, identity: str) -> list[Run]:
        return [run for run in self._runs.get(identity, ()) if run.info.lifecycle_stage == "active"]

    def start(self, identity: str, name: str, tags: Mapping[str, str]) -> Run:
        return self.client.create_run(self.experiment, tags={**tags, KEY: identity}, run_name=name[:250])

    def finish(self, run: Run, digest: str) -> None:
        self.client.set_terminated(run.info.run_id)
        self.client.set_tag(run.info.run_id, CONTENT, digest)  # last, so that a run cut short is filled again


def with_opening(opening: str, description: str, ours: str | tuple[str, ...]) -> str:
    """In the place of a first line that starts like `ours`. Whatever a user wrote stays."""
    first, _, rest = description.partition("\n")
    return "\n\n".join(filter(None, [opening, rest.lstrip("\n") if first.startswith(ours) else description]))


def every(search: Callable[..., Any], **query: Any) -> Iterator[Any]:
    token = None
    while True:
        page = search(**query, max_results=1000, page_token=token)
        yield from page
        if not (token := page.token):
            return
