"""Rows come late, are corrected, misdated or archived; features and sites come and go."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from drol.errors import DataError
from tests import samples
from tests.harness import CONFIG, Project
from tests.samples import FEATURES, network

COLUMNS = CONFIG["columns"]
AT = samples.target(step="30D", rows=18, seed=7)


def checks(webhook):
    return [(alert["site"], alert["check"]) for alert in webhook.received]


def test_a_misdated_file_stops_serving_once_it_is_deleted(project):
    before = project.predict(AT)
    wrong = project.write(network(start="2019-03-01", seed=1), "data/wrong.parquet")
    project.run("backfill")
    assert project.champion() == "2019-summer-forward"
    wrong.unlink()
    project.run("backfill")
    assert project.champion() == "2016-summer-forward" and project.predict(AT).equals(before)
    assert not [alias for alias in project.registry.get_registered_model("test-t").aliases if "2019" in alias]


def test_archiving_old_files_loses_nothing(project, make):
    before, weights, rows = project.predict(AT), project.weights(), project.rows
    project.write(rows[rows.time >= "2016-01-01"])  # last summer is gone, and a third of winter
    again = project.run("backfill").json
    assert (again["fitted"], again["registered"]) == (0, 0)
    project.run("prune")
    assert project.predict(AT).equals(before) and project.weights().equals(weights)
    assert len({row["period"] for row in project.run("evaluate").json}) == 5
    summer = network(start="2016-06-01", seed=1)
    project.write(summer, "data/summer.parquet")
    whole = make(pd.concat([rows, summer]))
    for each in (project, whole):
        each.configure(contract={"u": {"missing_values": [rows.u[0].item()]}}, model={"n_folds": 4})
        each.run("backfill")
    assert project.weights().equals(whole.weights())
    assert project.weights("--period", "2016-autumn-forward").equals(whole.weights("--period", "2016-autumn-forward"))


def test_a_forward_model_is_kept_when_its_rows_were_archived_unfitted(make):
    rows = network(rows=4 * 458)
    project = make(rows)
    project.run("run")
    project.write(rows[rows.time >= "2016-03-01"])
    assert project.run("run").json["registered"] == 0
    assert project.workspace.serving("t").champion.fit.trained_on[0] == "2015-spring"


@pytest.mark.parametrize("period", ["season", "all"])
def test_one_row_dated_years_ahead_is_named_and_moves_nothing(make, webhook, period):
    rows = network(rows=4 * 115)
    clean = make(rows, period=period)
    project = make(pd.concat([rows, rows[:1].assign(time=pd.Timestamp("2021-05-01"))]), period=period)
    project.configure(alerts={"webhook": webhook.url})
    ran = project.run("backfill")
    assert "rows.parquet: data row 2301, of a, is dated 2021-05-01" in ran.err
    assert ran.json == clean.run("backfill").json and checks(webhook) == [("", "stray_rows")]
    assert project.run("monitor").json == clean.run("monitor").json


def test_the_daily_run_takes_late_rows_late_labels_and_corrections_and_is_idempotent(make):
    rows = network(rows=4 * 184)
    is_source, late = rows.site.isin(samples.SLOPES), rows.time >= "2015-06-25"
    project = make(rows[~(is_source & (rows.time >= "2015-06-01"))].assign(y=lambda own: own.y.where(is_source)))
    project.run("run")
    with pytest.raises(DataError, match="2015-summer has ended, but none of its rows have arrived"):
        project.retrain("2015-09-01")
    project.write(rows[~(is_source & late)].assign(y=lambda own: own.y.where(is_source)))
    project.retrain("2015-09-02")
    august = samples.target(start="2015-08-01", rows=1)
    assert project.predict(august).model_period[0] == "2015-summer-forward"

    corrected = rows.assign(y=rows.y + 0.5 * ((rows.site == "a") & (rows.time < "2015-04-01")))
    project.write(corrected)
    project.retrain("2015-09-03")
    whole = make(corrected)
    whole.run("backfill")
    assert project.weights().equals(whole.weights())
    assert project.predict(AT).prediction.equals(whole.predict(AT).prediction)
    registry = project.registry
    assert (
        "realised_reward"
        in registry.get_run(registry.get_model_version_by_alias("test-t", "2015-spring").run_id).data.metrics
    )

    def state():
        files = {path: path.stat().st_mtime_ns for path in Path(project.store.location).rglob("*.drol")}
        return files, (project.folder / ".drol/mlflow.db").read_bytes()

    before = state()
    project.retrain("2015-09-04")
    assert state() == before


def test_data_that_begin_late_in_a_season_do_not_train_its_next_model_alone(make):
    project = make(network(start="2015-05-15", step="12h", rows=582))
    project.run("run")
    assert project.champion() == "2016-spring-forward"
    champion = project.store.robust_model(project.workspace.serving("t").champion.mixture)
    assert {source.rows for source in champion.sources} == {582}


@pytest.mark.parametrize("fitted_before", [True, False])
def test_a_bad_value_in_the_training_season_alerts(make, webhook, fitted_before):
    rows = network(rows=4 * 458)
    project = make(rows, alerts={"webhook": webhook.url})
    if fitted_before:
        project.run("backfill")
    project.write(rows.assign(u=rows.u.mask(rows.index == 400, np.inf)))
    ran = project.run("run")
    (alert,) = webhook.received
    assert alert["check"] == "history_left_out" and "a, 2015-summer: column 'u' has 1" in alert["message"]
    assert ("2015-summer" in project.workspace.serving("t").champion.fit.trained_on) == fitted_before
    assert not fitted_before or ran.json["registered"] == 0


def with_x(rows):
    x = np.random.default_rng(0).normal(size=len(rows))
    return rows.assign(x=x, y=rows.y + 3 * x)


def test_a_feature_is_added_and_removed_while_champions_serve(project):
    project.run("onboard", project.write(samples.target("new", rows=4 * 458), "new.csv"))
    before, later = project.predict(AT), with_x(network(start="2016-06-01", rows=4 * 365, seed=1))
    project.write(later, "data/later.parquet")
    project.configure(columns={**COLUMNS, "features": [*FEATURES, "x"]}, contract={"x": {"max_missing": 0.1}})
    assert project.predict(AT).equals(before)
    project.run("validate")
    models = pd.DataFrame(project.run("backfill").json["models"])
    assert models[models.period == "2015-winter"].version.tolist() == [4, 4, 4]  # older periods are left alone
    assert project.champion() == project.champion("new") == "2017-summer-forward"
    assert project.predict(AT[:15]).equals(before[:15])
    coming = with_x(samples.target(start="2017-06-01", seed=2))
    assert np.corrcoef(project.predict(coming).prediction, coming.x)[0, 1] > 0.3
    assert set(project.predict(coming.drop(columns="x")).warning) == {"the file lacks 'x'"}  # as older files do

    project.run("rollback", "t")
    assert project.champion() == "2016-summer-forward"
    for rows, inputs in ((coming, "ok"), (coming.drop(columns="x"), "alert")):
        found = project.run("monitor", project.write(rows, "recent.csv"), code=3).json
        assert {row["check"]: row["status"] for row in found} == {"inputs": inputs, "weights": "ok", "reward": "alert"}

    project.write(network(start="2017-06-01", rows=40), "data/lost.parquet")
    assert "lost.parquet: column 'x' is missing" in project.refused("validate")
    project.configure(columns=COLUMNS, contract={})
    project.run("backfill")
    assert project.champion("s") == "2017-summer-forward"
    assert project.predict(coming.drop(columns="x").assign(site="s")).warning.isna().all()


def test_a_site_that_leaves_the_targets_or_is_retired_stops(project, webhook):
    project.run("onboard", project.write(samples.target("new", rows=4 * 458), "new.csv"))
    project.configure(targets=["s", "t"], alerts={"webhook": webhook.url})
    project.run("retire", "s")
    rows = pd.concat([project.rows, network(start="2016-06-01", seed=1)])
    project.write(rows[rows.site != "s"])
    assert {model["target"] for model in project.run("backfill").json["models"]} == {"t"}
    assert {row["site"] for row in project.run("monitor").json} == set("abct") and checks(webhook) == []
    out = project.predict(pd.concat(samples.target(site, rows=1) for site in ("new", "s", "t")))
    assert out.prediction.notna().tolist() == [False, False, True]
    assert "champion" not in project.registry.get_registered_model("test-new").aliases
    project.write(rows)
    project.run("retire", "s", "--undo")
    project.run("run")
    assert project.champion("s") == "2016-autumn-forward"


def test_an_onboarded_copy_keeps_the_date_order_that_its_file_showed(project):
    new = samples.target("new", start="2016-04-01", rows=44)
    both = pd.concat([new, samples.target(start="2016-04-20", rows=4)])
    project.run("onboard", project.write(both.assign(time=both.time.dt.strftime("%d/%m/%Y %H:%M")), "new.csv"))
    assert project.run("backfill").json["registered"] == 0
    assert project.weights().xs("new", level="target").index.unique("period").tolist() == ["2016-spring"]


def test_a_new_site_is_not_given_a_fit_that_was_held_back(project):
    project.configure(model={"learner": {"name": "DummyRegressor"}})
    project.run("backfill")
    said = project.refused("onboard", project.write(samples.target("new"), "new.csv"))
    assert "2016-summer-forward was held back" in said and "`drol promote --all`" in said


def test_a_failed_onboarding_leaves_nothing_behind(project, monkeypatch):
    def files():
        return {path for path in Path(project.store.location).rglob("*") if path.suffix == ".parquet"}

    def down(*_, **__):
        raise MlflowException("connection lost")

    file, history = project.write(samples.target("new"), "new.csv"), project.workspace.history
    with monkeypatch.context() as patch:
        patch.setattr(MlflowClient, "create_model_version", down)
        project.run("onboard", file, code=1)
    assert not files() and project.workspace.history == history
    assert "new" not in {model["target"] for model in project.run("run").json["models"]}
    project.run("onboard", file)
    assert len(files()) == 1 and project.champion("new")


def test_a_table_with_no_time_goes_through_every_command(make):
    project, rows = make(), network().drop(columns="time")
    project.path.unlink()
    file = project.write(
        rows.assign(y=rows.y.mask(rows.site == "t"), row=rows.index).query("site != 's'"), "data/rows.csv"
    )
    proposed = project.run("init", file.parent, "--site", "site", "--outcome", "y").json
    assert (proposed["period"], proposed["features"]) == ("all", FEATURES)
    project = Project(project.folder)
    for command in ("validate", "backfill", "evaluate", "report", "status", "prune"):
        project.run(command)
    project.run("onboard", project.write(rows.query("site == 's'"), "new.csv"))
    at, sources = rows.query("site == 't'"), rows.query("site in ['a', 'b', 'c']")
    estimator = samples.fit(sources.assign(time=0), at)
    assert project.predict(at).prediction.to_numpy() == pytest.approx(estimator.predict(at), abs=1e-7)
    assert {row["status"] for row in project.run("monitor").json if row["check"] == "inputs"} == {"ok"}
    assert project.run("monitor", project.write(at.assign(u=at.u + 5), "shifted.csv"), code=3)
    project.retrain("2016-01-01")
