"""A workspace of every format that was ever released opens whole."""

from pathlib import Path

import pandas as pd
import pytest

from drol.io.codec import FORMAT
from tests.harness import Project

STORED = ["format-1", "format-1-decisions", *(f"format-{number}" for number in range(2, FORMAT + 1))]
ADDED = ["prediction", "prediction_low", "prediction_high", "model_period", "model_version", "warning"]


def predicts_what_it_did(project):
    expected = pd.read_csv(project.folder / "expected.csv")
    predicted = project.predict(expected.drop(columns=ADDED, errors="ignore"))
    assert predicted.prediction.to_numpy() == pytest.approx(expected.prediction.to_numpy(), abs=1e-9)
    assert "model_period" not in expected or predicted.model_period.tolist() == expected.model_period.tolist()
    return expected


@pytest.mark.parametrize("name", STORED)
def test_it_predicts_what_it_did_before_and_after_a_command_that_writes(name, tmp_path):
    project = Project.stored(name, tmp_path)
    files = {path: path.read_bytes() for path in Path(project.store.location).rglob("*.drol")}
    for path in files:
        assert project.store.get(str(path.relative_to(project.store.location).with_suffix("")), object)
    predicts_what_it_did(project)
    history = project.workspace.history
    assert project.status()["t"]["model_version"] and project.run("prune", "--dry-run")
    assert files == {path: path.read_bytes() for path in files}
    project.run("prune")
    assert (Path(project.store.location) / "serving.drol").read_bytes().startswith(b"drol-record %d " % FORMAT)
    assert project.workspace.history.sites.keys() == history.sites.keys()
    predicts_what_it_did(project)


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_the_models_that_it_registered_still_load(name, tmp_path):
    project = Project.stored(name, tmp_path)
    last = predicts_what_it_did(project)[-1:]
    versions = project.versions()
    project.run("report")  # the first use of MLflow tells it where the workspace is now
    project.run("promote", "t")
    assert project.versions() == versions
    assert project.mlflow_model("test-t@champion").predict(last) == pytest.approx(last.prediction.to_numpy(), abs=1e-9)


def test_format_1_keeps_its_champions_their_order_its_decisions_and_its_onboarded_site(tmp_path):
    workspace = Project.stored("format-1-decisions", tmp_path / "decisions").workspace
    promoted = {s.site.name: [v.fit.label for v in s.promoted(s.in_use)] for s in workspace.servings()}
    assert promoted == {
        "far": [],
        "r": ["2015-summer-forward", "2015-autumn-forward"],
        "s": ["2015-spring", "2015-autumn"],
        "t": ["2015-summer-forward"],
    }
    verdicts = [decision.verdict for decision in workspace.history.of("s").decisions]
    assert verdicts[:4] == ["promoted", "held back", "rolled back", "promoted"]
    assert len(Project.stored("format-1", tmp_path / "onboarded").workspace.targets) == 2


def test_a_migrated_workspace_knows_its_config(tmp_path):
    project = Project.stored("format-1-decisions", tmp_path)
    project.run("prune")
    project.configure(hemisphere="south")
    assert "`hemisphere` changed" in project.refused("predict", tmp_path / "rows.parquet", "-o", tmp_path / "out.csv")
