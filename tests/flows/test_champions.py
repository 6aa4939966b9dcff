"""The right model serves: after a refit, a fault in the data, or a change to the config."""

import numpy as np
import pandas as pd
import pytest

from tests import samples
from tests.harness import CONFIG, Project, forget_mlflow
from tests.samples import network

COLUMNS = CONFIG["columns"]
SUMMER = samples.target(start="2016-07-01", rows=100, seed=7)
BROKEN_LEARNER = {"learner": {"name": "Ridge", "alpha": 1e5}}


def rmse(project, rows=SUMMER):
    return float(np.sqrt(np.mean((project.predict(rows).prediction.to_numpy() - rows.y.to_numpy()) ** 2)))


def checks(webhook):
    return {(alert["site"], alert["check"]) for alert in webhook.received}


def test_poor_overlap_is_served_marked_and_alerted(make, webhook):
    rows = network()
    project = make(rows.assign(v=rows.v + 4 * (rows.site == "t")), alerts={"webhook": webhook.url})
    assert all(model["promotion"]["promoted"] for model in project.run("backfill").json["models"][-2:])
    out = project.predict(pd.concat(samples.target(site, start="2015-07-01", rows=1) for site in "st"))
    assert out.prediction.notna().all() and pd.isna(out.warning[0]) and "'v'" in out.warning[1]
    assert checks(webhook) == {("t", "overlap")}


def test_a_new_season_with_less_to_explain_replaces_a_model_whose_level_is_wrong(make):
    rows = network(rows=4 * 366)  # up to the end of winter
    in_spring = rows.time.dt.month.isin([3, 4, 5])
    project = make(rows.assign(y=np.where(in_spring, 0.3 * rows.y + 10, rows.y)))
    project.run("run", "--period", "2015-autumn")
    project.run("run")
    assert project.champion() == "2016-spring-forward"
    spring = samples.target(start="2016-03-01", seed=3)
    assert rmse(project, spring.assign(y=0.3 * spring.y + 10)) < 0.7


def test_a_broken_refit_is_held_back_until_the_data_are_mended(make, webhook):
    rows = network()
    project = make(rows, period="all", alerts={"webhook": webhook.url})
    project.run("run")
    before = project.predict(SUMMER)
    project.write(rows.assign(y=rows.y.to_numpy()[::-1]))
    assert not any(model["promotion"]["promoted"] for model in project.run("run").json["models"])
    assert project.predict(SUMMER).equals(before) and project.champion() == "all"
    assert checks(webhook) == {("s", "promotion"), ("t", "promotion")}
    project.write(rows)
    project.run("run")
    assert project.predict(SUMMER).equals(before) and project.status()["t"]["alerts"] == []


def test_labels_given_to_the_fit_judge_it_though_its_level_is_no_sources(make):
    rows = network()
    project = make(rows.assign(y=rows.y + 10 * (rows.site == "t")), period="all")
    project.run("run")
    project.configure(model={"prior": {"center": "labels"}})
    project.run("run")
    assert rmse(project, SUMMER.assign(y=SUMMER.y + 10)) < 1


def test_with_one_period_a_rollback_moves_predict_weights_monitor_and_evaluate(make):
    rows = network()
    project = make(rows, period="all")
    project.run("run")
    first, weights = project.predict(SUMMER), project.weights()
    project.write(rows.assign(y=rows.y * 0.5 + 50))
    project.run("run")
    assert project.predict(SUMMER).prediction.mean() > 45
    project.run("rollback", "t")
    project.run("run")
    assert project.predict(SUMMER).equals(first) and project.weights()["all", "t"].equals(weights["all", "t"])
    assert project.mlflow_model("test-t@all").predict(SUMMER) == pytest.approx(first.prediction.to_numpy())
    scores = pd.DataFrame(project.run("evaluate").json).query("method == 'drol'").set_index("target").rmse
    assert scores["t"] > 45 and scores["s"] < 1
    said = {f["site"]: f["message"] for f in project.run("monitor").json if f["check"] == "reward"}
    assert float(said["t"].split()[1]) > 45 and float(said["s"].split()[1]) < 1


def test_another_outcome_never_mixes_with_the_old_one(project):
    project.write(project.rows.assign(z=lambda rows: rows.y + 100))
    project.configure(columns={**COLUMNS, "outcome": "z"})
    at, out = project.write(samples.target(step="20D", rows=30), "new.csv"), project.folder / "out.csv"
    for command in (["predict", at, "-o", out], ["monitor"], ["evaluate"], ["onboard", at]):
        assert "`columns.outcome` changed since the fit. Run `drol backfill`" in project.refused(*command)
    project.run("run")
    assert "`columns.outcome` changed since theirs was fitted" in project.run("predict", at, "-o", out).err
    assert pd.read_csv(out).prediction.min() > 90
    assert "2015-spring" not in project.registry.get_registered_model("test-t").aliases
    project.run("rollback", "t")
    assert project.predict(samples.target(step="20D", rows=30)).prediction.min() > 90
    assert "`columns.outcome` changed" in project.refused("rollback", "t")


def test_another_hemisphere_renames_the_models_and_a_new_placeholder_is_a_gap(project):
    at = samples.target(step="30D", rows=18)
    before = project.predict(at)
    project.configure(hemisphere="south")
    assert project.run("backfill").json["fitted"] == 0
    after = project.predict(at)
    assert after.prediction.equals(before.prediction) and project.champion() == "2016-winter-forward"
    assert (before.model_period[4], after.model_period[4]) == ("2015-summer", "2015-winter")
    project.configure(contract={"u": {"missing_values": [-999]}})
    project.run("run")
    assert project.predict(at.assign(u=-999)).prediction.equals(project.predict(at.assign(u=np.nan)).prediction)


def test_another_period_and_back_gives_one_answer_everywhere(project):
    before, weights = project.predict(SUMMER), project.weights()
    project.configure(period="all")
    project.run("run")
    assert set(project.weights().index.unique("period")) == {project.champion()} == {"all"}
    project.configure(period="season")
    reported = project.run("backfill").json["models"][-1]
    assert reported["promotion"]["promoted"] and reported["version"] == project.status()["t"]["model_version"]
    assert reported["period"] == project.champion() == "2016-summer-forward"
    assert project.predict(SUMMER).equals(before) and project.weights().equals(weights)


def test_evaluate_scores_like_against_like(project):
    project.configure(model={"learner": {"name": "Ridge"}})
    assert "`model.learner` changed since 2015-spring was fitted" in project.refused("evaluate")
    project.run("run")
    assert {row["period"] for row in project.run("evaluate").json} == {"2016-spring"}


def test_evaluate_says_so_when_it_scores_a_held_refit(make):
    project = make(network(), period="all")
    project.run("run")
    project.configure(model=BROKEN_LEARNER)
    project.run("run")
    ran = project.run("evaluate")
    scores = pd.DataFrame(ran.json).groupby("method").rmse.mean()
    assert "The refit of all is scored" in ran.err and scores["drol"] == pytest.approx(scores["equal_weights"], rel=0.1)


def test_a_rebuilt_mlflow_store_counts_afresh_and_a_rollback_still_finds_its_version(make):
    rows = network()
    project = make(rows, period="all")
    for level in (0, 12, 62):
        project.write(rows.assign(y=rows.y + level))
        project.run("run")
    (project.folder / ".drol/mlflow.db").unlink()
    forget_mlflow()
    assert project.run("backfill").json == {**project.run("backfill").json, "registered": 2}
    project.run("rollback", "t")
    served = project.predict(SUMMER).prediction.to_numpy()
    assert served.mean() == pytest.approx(12.6, abs=0.5) and project.champion() == "all"
    assert project.mlflow_model("test-t@champion").predict(SUMMER) == pytest.approx(served)


def test_a_backfill_repairs_mlflow_and_a_lost_or_damaged_record_without_a_fit(project):
    aliases = project.registry.get_registered_model("test-t").aliases
    project.registry.delete_model_version("test-t", "2")
    project.registry.delete_experiment("1")
    again = project.run("backfill").json
    assert (again["fitted"], again["registered"]) == (0, 1)
    (project.folder / ".drol/store/test/serving.drol").unlink()
    (project.folder / ".drol/store/test/builds/2015-autumn.drol").write_text("damaged")
    ran = project.run("backfill")
    assert "checksum" in ran.err and (ran.json["fitted"], ran.json["registered"]) == (0, 0)
    assert project.registry.get_registered_model("test-t").aliases == {**aliases, "2015-summer": 7}


def test_two_projects_never_share_a_registered_model(make):
    first = make(network().replace({"site": {"t": "north-1"}}), name="load")
    first.run("run")
    second = Project(
        first.folder / "other", network().replace({"site": {"t": "1"}}), name="load-north", workspace="../.drol"
    )
    versions = first.versions()
    assert "'load-north-1' belongs to site 'north-1' of another project" in second.refused("run")
    assert first.versions() == versions
