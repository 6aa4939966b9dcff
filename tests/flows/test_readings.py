"""Readings through the commands and the served MLflow model."""

import json

import numpy as np
import pandas as pd
import pytest
import requests

from drol import DRoLRegressor
from drol.io.registry.connection import tracking_uri
from flows.servers.services import answers
from tests.harness import Project, background, free_port, until
from tests.samples import FEATURES, rmse, shocked

SOURCES = list("abcde")
ROWS = shocked(rows=24 * 92)


@pytest.fixture(scope="module")
def network(tmp_path_factory, prefect):
    project = Project(tmp_path_factory.mktemp("network"), ROWS, sources=SOURCES)
    project.run("run")
    return project


def test_the_estimator_the_command_and_the_served_model_agree_whatever_the_targets_labels(network):
    known, at = ROWS[ROWS.site != "t"], ROWS[ROWS.site == "t"]
    given = ROWS[ROWS.time < "2015-03-03"].sample(frac=1, random_state=0).reset_index(drop=True)
    given = given[(given.site == "t") | (given.time.dt.hour > 2) | (given.time.dt.hour == 2) & (given.site == "a")]
    own = (given.site == "t").to_numpy()
    out = network.predict(given)
    assert out.readings[own].tolist() == [0 if hour < 2 else 1 if hour == 2 else 5 for hour in given.time[own].dt.hour]
    assert out[["prediction", "readings"]][~own].isna().all(axis=None)
    columns = ["prediction", "prediction_low", "prediction_high", "readings"]
    expected = out[columns][own].to_numpy(float)

    scrambled = given.assign(y=np.where(own, "withheld", given.y.astype(str)))
    assert np.array_equal(network.predict(scrambled, "new.csv")[columns][own].to_numpy(float), expected)

    model = DRoLRegressor().fit(
        known[FEATURES], known.y, site=known.site, time=known.time, X_target=at[FEATURES], time_target=at.time
    )
    live, rows = model.with_readings(given[FEATURES], given.y, site=given.site, time=given.time), given[own]
    assert live.predict(rows[FEATURES], time=rows.time) == pytest.approx(expected[:, 0], abs=1e-7)
    assert live.predict_interval(rows[FEATURES], time=rows.time) == pytest.approx(expected[:, 1:3], abs=1e-7)

    port = free_port()
    serve = ["mlflow", "models", "serve", "-m", "models:/test-t@2015-spring", "--env-manager", "local", "-p", port]
    with background(*serve, cwd=network.folder, MLFLOW_TRACKING_URI=tracking_uri(network.config)):
        until(lambda: answers(f"http://127.0.0.1:{port}/ping"))
        for frame in (given, scrambled):
            records = json.loads(frame.to_json(orient="records", date_format="iso"))
            body = {"dataframe_records": records, "params": {"interval": 0.9}}
            served = requests.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=60).json()["predictions"]
            assert pd.DataFrame(served)[columns][own].to_numpy() == pytest.approx(expected)
            assert not pd.DataFrame(served).readings[~own].any()


def test_the_coming_season_takes_readings_from_any_file_of_the_input(network):
    coming = shocked(start="2015-06-01", seed=1, rows=300)
    at = coming[coming.site == "t"]
    together = network.predict(coming).query("site == 't'")
    assert set(together.model_period) == {"2015-summer-forward"}
    assert rmse(together.prediction, at) < 0.6 < 1.8 < rmse(network.predict(at).prediction, at)
    network.write(coming.drop(columns="y"), "feed/features.parquet")
    network.write(coming[["site", "time", "y"]], "feed/labels.csv")
    network.run("predict", network.folder / "feed", "-o", network.folder / "out.parquet")
    apart = pd.read_parquet(network.folder / "out.parquet").query("site == 't'")
    assert apart.prediction.to_numpy() == pytest.approx(together.prediction.to_numpy())


def test_evaluate_scores_what_predict_gives_and_says_that_readings_pay(network):
    ran, at = network.run("evaluate"), ROWS[ROWS.site == "t"]
    scores = pd.DataFrame(ran.json).set_index("method")
    mean = ROWS[ROWS.site != "t"].groupby("time").y.mean()
    assert scores.rmse["same_time_mean"] == pytest.approx(rmse(mean, at))
    assert scores.rmse["drol_readings"] == pytest.approx(rmse(network.predict(ROWS).prediction.dropna(), at))
    assert scores.width["drol_readings"] < scores.width["drol"] / 3
    assert "Sending readings would pay" in ran.err
