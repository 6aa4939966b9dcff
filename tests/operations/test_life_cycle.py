"""`status`, `promote`, `rollback`, `retire` and `prune`, on a real store and a real MLflow database."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests import samples

WINTER = {"start": "2015-12-01", "rows": 5}


def assert_one_model(project, site, label):
    """Predict, status, the report and MLflow's alias."""
    rows, status = samples.target(site, **WINTER), project.status()[site]
    out = project.predict(rows)
    assert {out.model_period[0], status["model_period"], project.champion(site)} == {label}
    assert out.model_version[0] == status["model_version"]
    page = Path(project.run("report").json["report"]).read_text()
    assert re.search(f">{site}</a></th>.*?</tr>", page, re.DOTALL)[0].endswith(
        f">{label}, v{status['model_version']}</td></tr>"
    )
    assert project.mlflow_model(f"test-{site}@champion").predict(rows) == pytest.approx(out.prediction.to_numpy())


def test_status_says_what_serves_why_how_well_and_what_to_do(stored):
    found = stored.status()
    assert {site: row["role"] for site, row in found.items()} == {
        **dict.fromkeys(["far", "s", "t"], "target"),
        **dict.fromkeys("abc", "source"),
        "old": "retired",
    }
    assert found["s"]["why"] == "2015-winter-forward was rolled back" and "`drol promote`" in found["s"]["to_do"][0]
    assert "overlap" in found["far"]["alerts"][0] and found["t"]["alerts"] == found["old"]["alerts"] == []
    autumn = stored.rows.query("site == 't' and time >= '2015-09-01'")
    errors = stored.predict(autumn.drop(columns="time")).prediction.to_numpy() - autumn.y  # with no time: the champion
    assert (found["t"]["rmse"], found["t"]["rmse_period"]) == (
        pytest.approx(np.sqrt(np.mean(errors**2))),
        "2015-autumn",
    )


def test_status_tells_of_waiting_or_broken_data_and_still_exits_0(stored):
    stored.write(samples.network(start="2015-12-01", step="D", rows=91), "data/winter.parquet")
    assert "for 2015-winter, 2016-spring-forward. Run `drol backfill`" in stored.run("status").err
    (stored.folder / "data/winter.parquet").write_text("cut short")
    assert "Nothing can be fitted now: winter.parquet" in stored.run("status").err


def test_every_view_follows_a_rollback_and_promote_all(stored):
    stored.run("rollback", "t")
    assert_one_model(stored, "t", "2015-autumn-forward")
    moved = stored.run("promote", "--all").json
    assert [(row["site"], row["model_period"]) for row in moved] == [
        (s, "2015-winter-forward") for s in ("far", "s", "t")
    ]
    assert_one_model(stored, "s", "2015-winter-forward")


def test_retiring_ends_alerts_and_the_alias_keeps_the_history_and_can_be_undone(stored):
    weights = stored.weights()
    assert stored.workspace.alerts.open("far")
    stored.run("retire", "FAR")
    assert not stored.workspace.alerts.open("far") and stored.weights().equals(weights)
    assert "champion" not in stored.registry.get_registered_model("test-far").aliases
    assert "'far' is retired" in stored.refused("promote", "far")
    stored.run("retire", "far", "--undo")
    assert_one_model(stored, "far", "2015-winter-forward")
    assert "Remove it from `sources`" in stored.refused("retire", "a")
    assert "Did you mean 'far'" in stored.refused("retire", "farr")


def test_prune_frees_what_it_said_and_every_rollback_and_version_still_works(stored):
    def size():
        return sum(
            path.stat().st_size for path in Path(stored.store.location).rglob("*.drol") if path.stem != "serving"
        )

    before, weights, versions = size(), stored.weights(), stored.versions()
    planned = stored.run("prune", "--dry-run").json
    assert size() == before and {re.sub("/.*", "", name) for name in planned["records"]} == {
        "mixtures",
        "models",
        "rows",
    }
    assert stored.run("prune").json == {**planned, "dry_run": False}
    assert size() == before - planned["bytes"] and stored.run("prune").json["records"] == []
    assert stored.weights().equals(weights) and stored.versions() == versions
    for _ in range(2):
        stored.run("rollback", "t")
        assert_one_model(stored, "t", "2015-autumn-forward")
    for name, number, _ in (version for version in versions if version[0] == "test-t"):
        assert len(stored.mlflow_model(f"{name}/{number}").predict(samples.target(rows=2))) == 2
