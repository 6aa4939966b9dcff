import re

import numpy as np
import pandas as pd
import pytest

from drol.io.tables.dataset import Dataset
from drol.operations.monitoring import Monitor
from tests import samples


def recent(site=None, **changes):
    rows = samples.network(start="2016-06-01", rows=160, seed=5)
    return rows.assign(
        **{name: rows[name].mask(rows.site == site, change(rows[name])) for name, change in changes.items()}
    )


def raised(project, rows, code=3, *options):
    found = project.run("monitor", project.write(rows, "recent.csv"), *options, code=code).json
    return [(row["site"], row["check"], row["message"]) for row in found if row["status"] == "alert"]


def test_untouched_rows_pass_every_check(project):
    found = pd.DataFrame(project.run("monitor").json)
    assert set(found.status) == {"ok"} and set(found.check) == {"inputs", "source_fit", "weights", "reward"}
    assert raised(project, recent(), code=0) == []


def test_broken_inputs_are_ranked_by_their_effect(project):
    found = [
        row
        for row in raised(project, recent("t", w=lambda w: w + 4, u=lambda u: u * float("nan")))
        if row[1] == "inputs"
    ]
    assert [(site, message[:3]) for site, _, message in found] == [("t", "'w'"), ("t", "'u'")]
    effects = [float(re.search(r"predictions by about ([\d.]*\d)", message)[1]) for _, _, message in found]
    assert effects[0] > effects[1] > 0


@pytest.mark.parametrize(("site", "check"), [("a", "source_fit"), ("t", "reward")])
@pytest.mark.parametrize("fault", [lambda y: y.to_numpy()[::-1], lambda y: y + 10])
def test_labels_that_no_longer_follow_the_model_alert(project, site, check, fault):
    assert [row[:2] for row in raised(project, recent(site, y=fault))] == [(site, check)]


def test_weights_that_move_predictions_alert(make):
    slopes = {"a": (2, 0, 0), "b": (0, 2, 0)}
    project = make(
        pd.concat([samples.sources(slopes, rows=2200, step="h"), samples.target(rows=2200, step="h")]),
        sources=list(slopes),
    )
    project.run("run")
    calm = samples.target(start="2015-06-01")
    _, (_, check, message) = raised(project, calm.assign(u=0.1 * calm.u).drop(columns="y"))
    assert check == "weights" and re.search(r"a goes from 0.[45]. to (0.9|1.0)|b goes from 0.[45]. to 0.0", message)


def test_no_recent_rows_is_unknown_never_ok(project):
    rows = pd.read_parquet(project.folder / "data/rows.parquet")
    project.write(rows[(rows.site != "t") | (rows.time < "2016-04-01")])
    assert [row["status"] for row in project.run("monitor").json if row["site"] == "t"] == ["unknown"]


def seasons(days=915, start="2013-03-01", step="6h"):
    """Every site feels the same year, which is several times the size of its weather."""
    rows = samples.network(rows=days * pd.Timedelta("1D") // pd.Timedelta(step), start=start, step=step)
    summer = 6 * np.sin(2 * np.pi * (rows.time.dt.day_of_year - 105) / 365)
    return rows.assign(u=rows.u + summer, y=rows.y + 1.2 * summer)


def checked(project, rows=None, due=None):
    """The findings that are not `ok`, without a flow."""
    file = None if rows is None else Dataset.at(project.config, [str(project.write(rows, "recent.parquet"))])
    return [(f.site, f.check, f.status) for f in Monitor(project.workspace).check(file, due) if f.status != "ok"]


@pytest.mark.parametrize("since", ["2013-03-01", "2015-06-01"])
def test_the_turn_of_a_season_is_quiet_and_a_fault_in_it_is_not(make, since):
    rows = seasons(1005)
    past, autumn = rows[(rows.time >= since) & (rows.time < "2015-09-01")], rows[rows.time >= "2015-09-01"]
    project, at_t = make(past), autumn.site == "t"
    slopes = {site: slope[1] for site, slope in {**samples.SLOPES, "s": samples.SLOPE, "t": samples.SLOPE}.items()}
    project.run("run")
    assert checked(project, autumn) == []
    assert checked(project, autumn.assign(v=autumn.v + 3, y=autumn.y + 3 * autumn.site.map(slopes))) == []
    assert checked(project, autumn.assign(v=autumn.v + 3 * at_t))[0] == ("t", "inputs", "alert")
    assert checked(project, autumn.drop(columns="w"))[0] == ("a", "inputs", "alert")
    assert checked(project, autumn.assign(w=100 * autumn.w))[0] == ("", "inputs", "alert")
    if since < "2015":  # only summer was fitted, and yet the data's autumns are the reference
        assert checked(project, autumn[at_t]) == []
    project.write(autumn, "data/autumn.parquet")
    assert checked(project) == []


def test_a_fault_stays_open_while_it_lasts(project):
    rows = project.rows
    at_t = (rows.site == "t") & (rows.time >= "2016-03-01")
    project.write(rows.assign(u=rows.u + 4 * at_t, v=rows.v.mask(at_t, 0.5)))
    found = [f.message for f in Monitor(project.workspace).check() if f.status == "alert" and f.check == "inputs"]
    assert [message[:7] for message in sorted(found)] == ["'u' is ", "'v' has"] and "since 2016-03-01" in max(found)


def test_a_target_whose_sources_conflict_is_judged_by_its_own_past(make):
    slopes, options = {"a": (3, 0, 0), "b": (-3, 0, 0)}, {"rows": 181, "step": "D", "start": "2022-09-01"}
    rows = pd.concat([samples.sources(slopes, **options), samples.site_rows("t", (3, 3, 0), **options)])
    project = make(rows.assign(y=rows.y.mask(rows.time == "2023-02-20")), sources=list(slopes))
    project.run("backfill")
    found = {row["check"]: row for row in project.run("monitor").json if row["site"] == "t"}
    now, then = map(float, re.findall(r"\d\.\d+", found["reward"]["message"]))
    assert "on 44 labels" in found["reward"]["message"] and 3 < min(now, then) < max(now, then) < 5.5


def test_weekly_rows_are_checked_and_only_a_feed_that_stopped_alerts(make):
    rows = samples.network(rows=150, step="7D")
    project, end = make(rows, period="all"), rows.time.max().to_pydatetime()
    project.run("run")
    assert checked(project, due=end + pd.Timedelta(days=9)) == []
    project.write(rows[(rows.site != "t") | (rows.time < end - pd.Timedelta(days=40))])
    assert checked(project, due=end + pd.Timedelta(days=9)) == [("t", "recent_rows", "alert")]


def test_a_model_that_predicts_a_constant_gets_a_sane_message(make):
    rows = samples.network(rows=736)
    project = make(rows, model={"learner": {"name": "DummyRegressor"}, "pooling": "none"})
    project.run("run")
    ((_, _, message),) = raised(project, recent("t", w=lambda w: w + 6))
    assert "predictions do not depend on it" in message and not re.search(r"\d{7}", message)


def test_renamed_categories_alert_and_warn(make):
    def windy(rows, names):
        return rows.assign(wind=np.random.default_rng(0).choice(names, len(rows)))

    columns = {"site": "site", "time": "time", "outcome": "y", "features": [*samples.FEATURES, "wind"]}
    project = make(windy(samples.network(rows=184, step="D"), list("NESW")), columns=columns)
    project.run("backfill")
    renamed = windy(samples.target(start="2015-09-01", step="h"), ["North", "East", "South", "West"])
    ((site, check, message),) = raised(project, renamed)
    assert (site, check) == ("t", "inputs") and "'wind' has categories never seen here before in 100%" in message
    assert project.predict(renamed).warning.str.contains("wind").all()


def test_rows_with_no_time_are_compared_with_those_that_were_fitted(make):
    rows, columns = (
        samples.network().drop(columns="time"),
        {"site": "site", "outcome": "y", "features": samples.FEATURES},
    )
    project = make(rows, columns=columns, period="all")
    project.run("run")
    assert checked(project) == checked(project, recent().drop(columns="time")) == []
    project.write(rows.assign(w=rows.w + 3 * (rows.site == "t")))
    assert checked(project)[0] == ("t", "inputs", "alert")
