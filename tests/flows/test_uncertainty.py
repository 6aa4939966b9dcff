"""Intervals, chances and importances through the commands and MLflow."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

from drol.checks.verdict import figure
from drol.io.pyfunc import PREDICTED
from tests import samples
from tests.harness import Project


def test_intervals_respect_the_transform_and_agree_everywhere(make):
    options = {"rows": 736, "step": "3h"}
    rows = pd.concat([samples.sources(samples.AGREEING, **options), samples.target(**options)], ignore_index=True)
    rows = rows.assign(y=np.expm1(np.maximum(3 + rows.y / 2, 0)))
    project, at = make(rows, sources=list(samples.AGREEING), outcome_transform="log1p"), rows[rows.site == "t"]
    project.run("run")
    out = project.predict(at)
    covered = out.y.between(out.prediction_low, out.prediction_high).mean()
    assert 0.87 < covered < 0.95 and out.prediction_low.min() >= 0
    assert (out.prediction_high - out.prediction > out.prediction - out.prediction_low).all()
    model = project.mlflow_model("test-t@2015-spring")
    assert model.predict(at, {"interval": 0.9}).to_numpy() == pytest.approx(out[list(PREDICTED)].to_numpy())
    assert model.predict(at) == pytest.approx(out.prediction.to_numpy())
    scored = project.run("evaluate")
    assert [row["coverage"] for row in scored.json if row["method"] == "drol"] == [pytest.approx(covered)]
    assert f"90% intervals held {covered:.0%}" in scored.err

    half = project.folder / "half.csv"
    project.run("predict", project.folder / "new.parquet", "-o", half, "--interval", 0.5)
    assert pd.read_csv(half).eval("prediction_low <= y <= prediction_high").mean() == pytest.approx(0.5, abs=0.07)
    assert "between 0 and 1" in project.refused("predict", project.folder / "new.parquet", "-o", half, "--interval", 90)

    run = project.registry.get_run(project.registry.get_model_version_by_alias("test-t", "champion").run_id)
    shares = json.loads(Path(project.registry.download_artifacts(run.info.run_id, "importances.json")).read_text())
    assert list(shares)[-1] == "w" and run.data.metrics["importance/w"] == shares["w"] < 0.15
    assert f"w ({shares['w']:.0%})." in Path(project.run("report").json["report"]).read_text()


@pytest.mark.parametrize(("words", "proposed"), [(("No", "YES"), False), (("alive", "dead"), True)])
def test_an_outcome_of_two_words_gets_chances(make, words, proposed):
    rows = samples.network()
    events = (rows.y > 1.5).astype(int)
    project = make()
    project.write(rows.assign(y=np.array(words)[events]), "data/rows.csv")
    if proposed:
        project.path.unlink()
        flags = ["--site", "site", "--time", "time", "--outcome", "y", "--sources", "a,b,c"]
        assert "the chance that 'y' is 'dead'" in project.run("init", project.folder / "data", *flags).err
        project = Project(project.folder, period="season")
    project.run("run")
    at = rows.site == "t"
    chances = project.predict(rows[at].drop(columns="y")).prediction
    (score,) = [row for row in project.run("evaluate").json if (row["target"], row["method"]) == ("t", "drol")]
    assert score["auc"] == pytest.approx(roc_auc_score(events[at], chances)) and score["auc"] > 0.9
    assert score["brier"] == pytest.approx(brier_score_loss(events[at], chances)) and 0 < score["calibration"] < 0.25
    page = Path(project.run("report").json["report"]).read_text()
    assert "Observed rate" in page and f">{figure(score['rmse'])}<" in page and "Brier score" in page
