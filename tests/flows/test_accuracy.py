"""What the commands serve, in the outcome's units, and what `evaluate` says of it."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor

from drol import DRoLRegressor
from tests.samples import AGREEING, FEATURES, SLOPE, rmse, seasonal, site_rows, sources, spoiled, weather

FIVE = list(AGREEING)


def agreeing(**options):
    return sources({**AGREEING, "s": SLOPE, "t": SLOPE}, **options)


def test_a_source_that_breaks_is_named_and_spoils_neither_its_season_nor_the_next(make, webhook):
    rows = spoiled(agreeing(rows=4 * 275), "c", "fahrenheit", since="2015-09-01")
    project = make(rows, sources=FIVE, alerts={"webhook": webhook.url})
    ran = project.run("run")
    assert "2015-autumn: Source c gets no weight: its labels seem to be in other units" in ran.err
    assert "Source c gets no weight" in ran.json["models"][0]["notes"][0]
    assert [(alert["site"], alert["check"]) for alert in webhook.received] == [("c", "source_labels")]
    at = site_rows("t", SLOPE, 4 * 150, seed=1, start="2015-09-01")
    assert rmse(project.predict(at).prediction, at) < 0.55
    project.write(agreeing(rows=4 * 275))
    project.run("run")
    assert project.status()["c"]["alerts"] == []


def test_coming_days_are_served_from_the_calendar_by_the_command_and_by_mlflow(make):
    rows = pd.concat([seasonal(site, 550) for site in "abct"])
    project, coming = make(rows[rows.time < "2016-06-01"]), rows[(rows.site == "t") & (rows.time >= "2016-06-01")][:360]
    project.run("run")
    out, model = project.predict(coming), project.mlflow_model("test-t@champion")
    assert set(out.model_period) == {"2016-summer-forward"} and out.warning.isna().all()
    assert rmse(out.prediction, coming) < 0.4 * coming.y.std()
    as_text = coming.assign(time=coming.time.dt.strftime("%Y-%m-%dT%H:%M:%S"))
    assert model.predict(as_text) == pytest.approx(out.prediction.to_numpy())

    undated = project.predict(coming.drop(columns="time"))
    assert set(undated.warning) == {"the row has no time, so it got its mean over 2016-summer"}
    with pytest.warns(UserWarning, match="360 rows have no time"):
        assert model.predict(coming[FEATURES]) == pytest.approx(undated.prediction.to_numpy())
    assert undated.prediction.mean() == pytest.approx(coming.y.mean(), abs=0.5)
    assert model.metadata.metadata["time"] == ["time"]

    project.write(rows)
    project.run("run")
    ran = project.run("evaluate", "--period", "2016-summer")
    scores, summer = (
        pd.DataFrame(ran.json).set_index("method").rmse,
        rows[rows.time.between("2016-06-01", "2016-08-31 23:00")],
    )
    at, known = summer[summer.site == "t"], rows[(rows.site != "t") & (rows.time < "2016-09-01")]
    assert scores["served"] == pytest.approx(rmse(model.predict(at), at))
    assert scores["constant"] == pytest.approx(rmse(summer[summer.site != "t"].y.mean(), at))
    for method, history in (("pooled_before", known[known.time < "2016-06-01"]), ("pooled", known)):
        own = LGBMRegressor(verbose=-1).fit(history[FEATURES], history.y)
        assert scores[method] < 1.02 * rmse(own.predict(at[FEATURES]), at)
    assert "In 1 period that began with a champion" in ran.err and "Keep serving DRoL." in ran.err


def test_a_champion_of_all_time_equals_the_estimator_and_remembers_nothing_on_later_days(make):
    rows = weather("abcdet", days=90)
    known, later = rows[rows.time < "2015-05-10"], rows[(rows.time >= "2015-05-10") & (rows.site == "t")]
    project, own, at = make(known, sources=FIVE, period="all"), known[known.site != "t"], known[known.site == "t"]
    project.configure(model={"calendar": False})
    project.run("run")
    for same_days, scored in ((True, at), (False, later)):
        model = DRoLRegressor(same_days=same_days)
        model.fit(own[FEATURES], own.y, site=own.site, time=own.time, X_target=at[FEATURES])
        assert project.predict(scored).prediction.to_numpy() == pytest.approx(model.predict(scored))


def test_one_setting_lets_labels_set_the_level_and_every_rival_gets_them_too(make):
    sizes = dict(zip([*FIVE, "s", "t"], (0.9e6, 1.2e6, 1.5e6, 1.7e6, 2e6, 1e6, 0.4e6), strict=True))
    rows = agreeing()
    rows["y"] = (rows.site.map(sizes) * (1 + 0.03 * rows.y)).mask(rows.site == "s")
    project, at = make(rows, sources=FIVE, period="all"), rows[rows.site == "t"]
    assert "`model.use_target_labels: true`" in project.run("run").json["models"][0]["notes"][0]
    said = project.run("evaluate").err
    assert "On the labels of 1 of 2 targets" in said and "use `model.use_target_labels: true`" in said
    project.configure(model={"use_target_labels": True, "max_fit_labels": 30})
    project.run("run")
    assert rmse(project.predict(at).prediction, at) < 0.03 * 0.4e6
    ran = project.run("evaluate")
    scores = pd.DataFrame(ran.json).set_index("method")
    assert set(scores.rows) == {270} and scores.bias.abs().max() < 0.1 * 0.4e6
    assert "Keep serving DRoL." in ran.err and "radius" not in ran.err


def test_log1p_serves_the_mean_and_unfamiliar_rows_are_marked_and_counted(make):
    rows = agreeing(rows=1500, step="h")
    rows = rows.assign(y=np.where(rows.y > 1, np.exp(3 + 0.5 * rows.y), 0), w=np.where(rows.w > 0, "wet", "dry"))
    project, at = make(rows, sources=FIVE, period="all", outcome_transform="log1p"), rows[rows.site == "t"]
    project.run("run")
    assert project.predict(at).prediction.mean() == pytest.approx(at.y.mean(), rel=0.1)
    odd = at[:4].assign(u=[0, 50, 0, 0], w=["wet", "wet", "hail", "wet"])
    odd["time"] += pd.to_timedelta([0, 0, 0, 1000], "D")
    notes = project.run("predict", project.write(odd, "odd.csv"), "-o", project.folder / "out.csv").json["notes"]
    assert pd.read_csv(project.folder / "out.csv").warning.fillna("").tolist() == [
        "",
        "'u' is far beyond its fitted range",
        "'w' is a category that the fit never saw",
        "the row is over a year later than any that the model was made for",
    ]
    assert "3 predictions are in doubt. The `warning` column says why." in notes
