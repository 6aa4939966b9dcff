import json
import shutil
import sys
from ast import literal_eval

import numpy as np
import pandas as pd
import pytest
import requests
from mlflow import MlflowClient

from drol.checks.evaluation import METHODS
from drol.io.registry.connection import tracking_uri
from flows.servers.services import answers
from tests import samples
from tests.harness import CONFIG, ROOT, background, free_port, shell, until
from tests.samples import FEATURES, network


def test_each_row_gets_its_own_periods_model_or_else_the_champion(project):
    rows = pd.concat(
        [
            samples.target(start="2016-02-15", step="60D", rows=3),
            samples.sources(rows=1)[:1],
            samples.target("s", rows=1),
        ]
    )
    out = project.predict(rows.assign(note=list("vwxyz")), "new.csv")
    assert out.note.tolist() == list("vwxyz") and out.u.tolist() == rows.u.tolist()
    assert out.model_period.fillna("").tolist() == [
        "2015-winter",
        "2016-spring",
        "2016-summer-forward",
        "",
        "2015-spring",
    ]
    assert out.model_version.fillna(0).tolist() == [4, 5, 6, 0, 1]


def test_a_totals_row_is_kept_blank_and_counted(project):
    file = project.write(samples.target(rows=2), "new.csv")
    file.write_text(file.read_text() + "1,2,3,Total,,4\n")
    assert "1 rows with no time" in project.run("predict", file, "-o", project.folder / "out.csv").err
    assert pd.read_csv(project.folder / "out.csv").prediction.isna().tolist() == [False, False, True]


def test_predict_refuses_and_keeps_the_old_output(project):
    (project.folder / "out.csv").write_text("kept")
    for rows, message in [
        (samples.target("new"), "No model serves 'new': none has been fitted. Add the site with `drol onboard`"),
        (samples.target().drop(columns="v"), "column 'v' is missing"),
        (samples.target().assign(u=np.inf), "infinite"),
        (samples.sources(), "no row of a target site"),
    ]:
        assert message in project.refused("predict", project.write(rows, "new.csv"), "-o", project.folder / "out.csv")
    assert (project.folder / "out.csv").read_text() == "kept"


def test_cli_estimator_mlflow_and_its_server_agree_on_awkward_rows(make):
    rows = network().assign(kind=lambda rows: np.where(rows.v > 0, "wet", "dry"), w=lambda rows: (10 * rows.w).round())
    rows = rows.assign(ward=np.where(rows.index % 3, "007", "1.10"), y=rows.y + 5 * (rows.index % 3 > 0))
    features = [*FEATURES, "kind", "ward"]
    columns = {**CONFIG["columns"], "features": features, "categorical": ["ward"]}
    project = make(rows, columns=columns, contract={"u": {"missing_values": [-999]}})
    project.run("run")
    at = rows[rows.site == "t"]
    new = at[:4].assign(
        kind=pd.Categorical(["hail", None, "WET", "dry"]),
        w=pd.array([1, None, 3, 4], "Int64"),
        u=[-999, 0.5, np.nan, 1],
    )
    ran = project.run("predict", project.write(new, "new.parquet"), "-o", project.folder / "out.parquet")
    assert "2 rows lack 'u'" in ran.err
    expected = pd.read_parquet(project.folder / "out.parquet").prediction.to_numpy()
    estimator = samples.fit(rows[rows.site.isin(samples.SLOPES)].astype({"ward": "category"}), at, features)
    assert estimator.predict(new.replace({"u": {-999: np.nan}})) == pytest.approx(expected, abs=1e-7)
    assert project.mlflow_model("test-t@2015-spring").predict(new[features[::-1]]) == pytest.approx(expected, abs=1e-12)

    port, uri = free_port(), tracking_uri(project.config)
    serve = ["mlflow", "models", "serve", "-m", "models:/test-t@2015-spring", "--env-manager", "local", "-p", port]
    with background(*serve, cwd=project.folder, MLFLOW_TRACKING_URI=uri):
        until(lambda: answers(f"http://127.0.0.1:{port}/ping"))

        def served(**request):
            answer = requests.post(f"http://127.0.0.1:{port}/invocations", **request, timeout=60)
            assert answer.ok, answer.text
            return answer.json()["predictions"]

        records = json.loads(new[features].to_json(orient="records"))
        columns = {name: [record[name] for record in records] for name in features}
        for body in ({"dataframe_records": records}, {"instances": records}, {"inputs": records}, {"inputs": columns}):
            assert served(json=body) == pytest.approx(expected)
        for body in ({"inputs": records[3]}, {"instances": records[3:]}):
            assert served(json=body) == pytest.approx(expected[3:])
        csv = new[features].to_csv(index=False)
        assert served(data=csv, headers={"Content-Type": "text/csv"}) == pytest.approx(expected)


def test_a_registered_model_carries_its_own_code_and_no_pickle(trained, tmp_path):
    folder = trained.registry.get_model_version_download_uri("test-t", "1").removeprefix("file://")
    shutil.copytree(folder, tmp_path / "model")
    assert "libgomp1" in (tmp_path / "model/MLmodel").read_text()
    assert not [path for path in (tmp_path / "model").rglob("*") if path.suffix in (".pkl", ".pickle")]
    code = "import sys; sys.modules['drol'] = None"
    code += "; import mlflow; mlflow.pyfunc.load_model('model').predict(dict.fromkeys('uvw', [1]))"
    code += "; print([module.__file__ for name, module in sys.modules.items() if 'drol_' in name])"
    files = literal_eval(shell(sys.executable, "-c", code, cwd=tmp_path).out)
    assert sum("model/code/drol" in file for file in files) > 20 and str(ROOT / "drol") not in str(files)


def test_old_periods_never_move_the_champion_back(project):
    ran = project.run("backfill", "--to", "2015-summer")
    assert "the champion serves a later period" in ran.json["models"][-1]["promotion"]["reason"]
    assert project.champion() == "2016-summer-forward"


def test_rollback_steps_back_and_a_rerun_does_not_undo_it(make):
    project = make(network(rows=4 * 184))
    project.run("run", "--period", "2015-spring")
    project.run("run")
    assert project.champion() == "2015-autumn-forward"
    assert project.run("rollback", "T").json["model_period"] == "2015-summer-forward"
    project.run("run")
    assert (project.champion(), project.champion("s")) == ("2015-summer-forward", "2015-autumn-forward")
    project.run("promote", "t")
    assert project.champion() == "2015-autumn-forward"
    assert "Did you mean 't'" in project.refused("rollback", "tt")


def test_a_clearly_worse_candidate_is_held_back_and_the_reason_recorded(project, webhook):
    project.configure(model={"learner": {"name": "Ridge", "alpha": 1e5}}, alerts={"webhook": webhook.url})
    before = project.workspace.serving("t").champion
    candidate = project.run("run").json["models"][-1]
    assert not candidate["promotion"]["promoted"]
    assert project.workspace.serving("t").champion == before
    tags = project.registry.get_model_version("test-t", str(candidate["version"])).tags
    assert tags["drol.promotion"].startswith("not promoted: its RMSE on like rows")
    assert {(alert["site"], alert["check"]) for alert in webhook.received} == {("s", "promotion"), ("t", "promotion")}


def test_onboarding_refits_nothing_and_equals_a_full_run(project, make):
    new = samples.target("New site", rows=4 * 458, shift=0.5)
    file = project.write(new.drop(columns="y"), "new.csv")
    stored = project.store.names("models")
    onboarded = project.run("onboard", file).json
    assert project.store.names("models") == stored
    assert {(model["target"], model["overlap"]) for model in onboarded["models"]} == {("New site", "ok")}
    full = make(pd.concat([pd.read_parquet(project.folder / "data/rows.parquet"), new]))
    full.run("backfill")
    assert project.weights().equals(full.weights())
    assert project.weights("--period", "2016-summer-forward").equals(full.weights("--period", "2016-summer-forward"))
    file.unlink()
    later = project.run("backfill").json
    assert later["registered"] == 0 and "New site" in {model["target"] for model in later["models"]}


@pytest.mark.parametrize("start", ["2016-03-01", "2016-06-01"])
def test_a_site_with_little_history_still_gets_a_champion(project, start):
    project.configure(targets=["t"])
    project.run("onboard", project.write(samples.target("new", start=start, rows=100), "new.parquet"))
    assert project.champion("new") == "2016-summer-forward"
    assert project.run("run").json["models"][-2]["target"] == "new"


def test_a_refused_file_onboards_nothing(project):
    assert "column 'u' has 300" in project.refused(
        "onboard", project.write(samples.target("new").assign(u=np.inf), "new.csv")
    )
    assert "no new site" in project.refused("onboard", project.write(samples.target(), "new.csv"))
    assert project.store.onboarded_files() == []


def test_evaluate_scores_labels_that_arrive_later(make):
    rows = network()
    project = make(rows.assign(y=rows.y.mask(rows.site.isin(["s", "t"]))))
    project.run("run")
    ran = project.run("evaluate")
    assert {row["target"] for row in ran.json} == set("abc") and "Leaving out one source" in ran.err
    project.write(rows)
    ran = project.run("evaluate")
    scores = pd.DataFrame(ran.json).set_index(["target", "method"])
    assert set(scores.index.unique("method")) == set(METHODS) - {"served", "served_readings", "pooled_before"}
    at = rows[rows.site == "t"]
    errors = project.predict(at).prediction.to_numpy() - at.y
    assert scores.rmse["t", "drol"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert scores.reward["t", "drol"] == pytest.approx(at.y.var(ddof=0) - errors.var(ddof=0))
    assert (scores.mae["t", "drol"], scores.bias["t", "drol"]) == pytest.approx((errors.abs().mean(), errors.mean()))
    registry = project.registry
    run = registry.get_run(registry.get_model_version_by_alias("test-t", "2015-spring").run_id)
    assert run.data.metrics["realised_reward"] == scores.reward["t", "drol"]


def test_a_registry_of_its_own_gets_the_models(make, empty_mlflow, tmp_path, monkeypatch):
    project, registry = make(network()), f"sqlite:///{shutil.copy(empty_mlflow, tmp_path)}"
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", registry)
    project.run("run")
    assert "champion" in MlflowClient(registry, registry).get_registered_model("test-t").aliases
    assert not project.versions()
