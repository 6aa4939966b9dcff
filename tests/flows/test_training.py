import json
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from drol.errors import DataError
from tests import samples
from tests.harness import CONFIG
from tests.samples import FEATURES, network


def test_the_flow_equals_the_estimator(make):
    rows = network()
    for settings in (
        {},
        {"correction": "full", "anchor": "zero"},
        {"loss": "squared_error", "density_ratio": "lightgbm"},
    ):
        project = make(rows, model=settings)
        project.run("run")
        at = rows[rows.site == "t"]
        model = samples.fit(rows[rows.site.isin(samples.SLOPES)], at, **settings)
        tolerance = 0.05 if "density_ratio" in settings else 1e-8  # only the flow knows the target's times
        assert project.weights()["2015-spring", "t"].to_numpy() == pytest.approx(
            model.weights_.to_numpy(), abs=tolerance
        )
        if not settings:
            assert project.predict(at).prediction.to_numpy() == pytest.approx(model.predict(at), abs=1e-7)


def test_a_second_backfill_fits_and_registers_nothing(project):
    before, runs = project.versions(), len(project.registry.search_runs(["1"]))
    again = project.run("backfill").json
    assert (again["fitted"], again["registered"]) == (0, 0)
    assert project.versions() == before and len(before) == 2 * (5 + 1)
    assert len(project.registry.search_runs(["1"])) == runs


def test_target_labels_change_no_weight_and_no_prediction(make):
    rows = network()
    is_target = rows.site.isin(["s", "t"])
    results = []
    for labels in (rows.y, rows.y.mask(is_target), rows.y.mask(is_target, rows.y.to_numpy()[::-1])):
        project = make(rows.assign(y=labels))
        project.run("run")
        results.append(
            (project.weights().tolist(), project.predict(rows[is_target]).prediction.tolist(), project.versions())
        )
    assert results[0] == results[1] == results[2]


def test_a_corrected_file_refits_only_what_depends_on_it(project):
    rows, before = pd.read_parquet(project.folder / "data/rows.parquet"), project.weights()
    project.write(rows.assign(y=rows.y.mask((rows.site == "b") & (rows.time.dt.month == 10), rows.y * 0.5)))
    again = project.run("backfill").json
    assert (again["fitted"], again["registered"]) == (2, 4)  # for autumn, and for the forward models
    assert set(before[before != project.weights()].index.unique("period")) == {"2015-autumn"}
    (timeline,) = project.registry.search_runs(["1"], "attributes.run_name = 't timeline'")
    points = sorted(project.registry.get_metric_history(timeline.info.run_id, "weight/b"), key=lambda point: point.step)
    assert [point.value for point in points] == [
        row["weight"] for row in project.run("weights", "--target", "t").json if row["source"] == "b"
    ]


def test_a_new_prior_refits_no_source(project):
    project.configure(model={"prior": {"center": {"a": 1}, "radius": 0}})
    assert project.run("run").json["fitted"] == 0
    assert project.weights()["2016-spring", "t"].tolist() == [1, 0, 0]


def test_mlflow_holds_what_was_decided(trained):
    registry = trained.registry
    run = registry.get_run(registry.get_model_version_by_alias("test-t", "2015-winter").run_id)
    metrics = run.data.metrics
    assert [metrics[f"weight/{site}"] for site in "abc"] == trained.weights()["2015-winter", "t"].tolist()
    assert metrics["realised_reward"] > metrics["estimated_worst_case_reward"] > 1
    assert 0 < metrics["effective_sample_size/a"] < 364
    assert run.data.params["correction"] == "auto"

    def document(name):
        with open(registry.download_artifacts(run.info.run_id, name)) as file:
            return json.load(file)

    assert np.shape(document("gamma.json")["corrected"]) == np.shape(document("gamma.json")["plugin"]) == (3, 3)
    assert document("validation.json")["passed"] and set(document("fingerprints.json")["source_rows"]) == set("abc")
    children = registry.search_runs(["1"], f"tags.`mlflow.parentRunId` = '{run.data.tags['mlflow.parentRunId']}'")
    parent = registry.get_run(run.data.tags["mlflow.parentRunId"])
    assert parent.data.metrics["worst_realised_reward"] == min(
        child.data.metrics["realised_reward"] for child in children
    )


def test_a_broken_contract_registers_nothing(make):
    project = make(network(), contract={"u": {"max": 1}})
    assert "a, 2015-spring: column 'u' has" in project.refused("run")
    assert project.versions() == [] and project.store.names("rows") == []


def test_a_backfill_goes_on_past_a_bad_period_and_then_fails(make):
    rows = network(rows=4 * 184)
    project = make(rows.assign(u=rows.u.mask(rows.index == 0, np.inf)))
    assert "2015-spring: column 'u' has 1" in project.refused("backfill")
    assert set(project.weights().index.unique("period")) == {"2015-summer"}


def test_thin_absent_or_constant_sites_are_left_out_loudly(make):
    rows = pd.concat([network(rows=4 * 184), samples.site_rows("d", (0, 0, 0), 4 * 184, noise=0)])
    in_summer = rows.time >= "2015-06-01"
    rows = rows[~(in_summer & ((rows.site == "a") | (rows.site == "s") & (rows.time > "2015-06-02")))]
    project = make(rows, sources=list("abcd"))
    said = project.run("run").err
    for message in (
        "a is left out of 2015-summer: it has no rows",
        "s is left out of 2015-summer: it has 5 rows",
        "outcome is constant",
    ):
        assert message in said
    assert project.weights().loc["2015-summer", "t"].gt(0).to_dict() == {"b": True, "c": True, "d": False}


def test_an_unfinished_season_is_fitted_only_on_request_and_flagged(make):
    project = make(network(rows=4 * 115))
    assert {model["period"] for model in project.run("run").json["models"]} == {"2015-spring", "2015-summer-forward"}
    assert "2015-summer is unfinished" in project.run("run", "--period", "2015-summer").err
    served = project.predict(samples.target(start="2015-06-01", step="20D", rows=3)).model_period
    assert served.tolist() == ["2015-summer", "2015-summer", "2015-summer-forward"]
    project.write(network(rows=4 * 170))
    project.run("run", "--period", "2015-summer")
    assert project.champion() == "2015-summer"


def test_a_late_run_takes_its_period_from_when_it_was_due_and_catches_up(make):
    from flows.training import retrain

    project = make(network(rows=4 * 458), timezone="Asia/Shanghai")
    project.run("run", "--period", "2015-spring")
    outcome = retrain(str(project.path), datetime(2016, 2, 29, 19, tzinfo=UTC))  # 03:00 on 1 March there
    assert [build.fit.label for build in outcome.builds] == [
        "2015-spring",
        "2015-summer",
        "2015-autumn",
        "2015-winter",
        "2016-spring-forward",
    ]
    assert outcome.builds[-1].fit.trained_on == ("2015-spring", "2015-summer", "2015-autumn", "2015-winter")
    with pytest.raises(DataError, match="2016-summer has ended, but none of its rows have arrived"):
        retrain(str(project.path), datetime(2016, 9, 1, tzinfo=UTC))
    assert project.champion() == "2016-autumn-forward"


def test_awkward_names_work_stay_distinct_and_stay_text(make, tmp_path):
    sites = {"a": "São Paulo/Sé", "b": "北京", "c": "<script>alert(1)</script>", "s": "../x", "t": "=1+1"}
    rows = pd.concat(
        [network().replace({"site": sites}), samples.target("A b", rows=368), samples.target("a-b", rows=368)]
    )
    features = {"u": "temp [C]", "v": "a,b", "w": "4046"}
    rows = rows.rename(columns=features)
    project = make(
        rows,
        sources=[sites[site] for site in "abc"],
        columns={**CONFIG["columns"], "features": list(features.values())},
    )
    project.run("run")
    assert set(project.weights().index.unique("target")) == {"../x", "=1+1", "A b", "a-b"}
    assert set(project.weights().index.unique("source")) == {sites[site] for site in "abc"}
    assert len({name for name, _, _ in project.versions()}) == 4
    project.run("predict", project.folder / "data", "-o", project.folder / "out.csv")
    written = pd.read_csv(project.folder / "out.csv")
    assert "'=1+1" in set(written.site) and (written["temp [C]"].to_numpy() == rows["temp [C]"].to_numpy()).all()
    with open(project.run("report").json["report"], encoding="utf-8") as page:
        assert "<script>" not in page.read()
    assert [path.name for path in tmp_path.iterdir()] == [project.folder.name]


def test_labels_that_fit_never_score(make):
    project = make(network(), model={"prior": {"center": "labels"}, "max_fit_labels": 100})
    project.run("run")
    assert {row["rows"] for row in project.run("evaluate").json} == {268}


def test_config_only_options_reach_the_fit(make):
    rows = network().assign(forecast=lambda rows: rows.u * 1.2, patient=lambda rows: rows.index // 4)
    columns = {**CONFIG["columns"], "features": [*FEATURES, "forecast"], "group": "patient"}
    model = {"learner": {"name": "Ridge", "alpha": 0.1}, "anchor": {"column": "forecast"}, "prior": {"radius": "auto"}}
    project = make(rows, columns=columns, model=model, period="all")
    assert all(model["promotion"]["promoted"] for model in project.run("run").json["models"])
    at = rows[rows.site == "t"]
    predicted = project.predict(at.drop(columns=["time", "patient"])).prediction.to_numpy()
    assert np.corrcoef(predicted, at.y)[0, 1] > 0.9
    assert project.mlflow_model("test-t@champion").predict(at) == pytest.approx(predicted)


def test_only_periods_whose_files_changed_are_read_or_scored_again(make, monkeypatch):
    from data_contracts import validation
    from tasks import evaluation

    rows, project, read, scored = samples.network(rows=4 * 184), make(), [], []
    spring, summer = rows[rows.time < "2015-06-01"], rows[rows.time >= "2015-06-01"]
    project.write(spring, "data/spring.parquet")
    project.write(summer, "data/summer.parquet")
    project.run("backfill")
    before = pd.DataFrame(project.run("evaluate").json).set_index(["period", "target", "method"]).rmse

    check, summarise = validation.check, evaluation.as_evaluation
    monkeypatch.setattr(validation, "check", lambda *given: read.append(given[2]) or check(*given))
    monkeypatch.setattr(evaluation, "as_evaluation", lambda *a, **k: scored.append(a[0]) or summarise(*a, **k))
    project.write(summer.assign(y=summer.y + 5 * (summer.site == "t")), "data/summer.parquet")
    assert project.run("backfill").json["fitted"] == 0
    after = pd.DataFrame(project.run("evaluate").json).set_index(["period", "target", "method"]).rmse
    assert read == scored == ["2015-summer"]
    assert after["2015-spring"].equals(before["2015-spring"]) and after["2015-summer", "t", "drol"] > 4
