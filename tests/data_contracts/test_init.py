import numpy as np
import pandas as pd
import pytest

from drol.io.tables.dataset import Dataset
from tests import samples
from tests.harness import Project

ROWS = samples.network()
FIFTH = ROWS.index % 5


def init(tmp_path, rows, *options, code=0):
    project = Project(tmp_path)
    project.path.unlink()
    file = project.write(rows, "data/raw.csv")
    return project, project.run("init", file, "--site", "site", "--time", "time", "--outcome", "y", *options, code=code)


def column(project, name):
    data = Dataset.of(project.config)
    return pd.concat(site.clean[name] for site in data.read(data.periods, data.present))


def test_a_config_validates_unedited(tmp_path):
    rows = ROWS.assign(
        y=ROWS.y.mask(ROWS.index < 3, -999).mask(ROWS.site.isin(["s", "t"])),
        row=range(len(ROWS)),
        ident=[f"r{n}x" for n in range(len(ROWS))],
        pressure=(1000 + 8 * ROWS.v).round(),
        height=ROWS.site.map(ord),
    )
    project, ran = init(tmp_path, rows.rename(columns={"site": "SITE"}))
    assert (ran.json["sources"], ran.json["features"]) == (["a", "b", "c"], ["u", "v", "w", "pressure"])
    assert (project.config.rule("y").missing_values, project.config.rule("pressure").missing_values) == (("-999",), ())
    checked = project.run("validate").json
    assert checked["periods"][0]["sites"] == 5
    assert (
        checked["times"]
        == ran.json["times"]
        == {"first": "2015-03-01 00:00", "last": "2015-05-31 18:00", "step": "6 hours"}
    )
    assert "exists" in project.refused("init", "data", "--site", "site", "--outcome", "y")


def test_each_code_gets_a_rule(tmp_path):
    amounts = np.exp(ROWS.u).round(2).astype(str)
    rows = ROWS.assign(
        y=amounts.mask(FIFTH == 0, "<0,5").mask(FIFTH == 1, "UNK"),
        rain=amounts.mask(FIFTH == 2, "T"),
        lead=np.exp(ROWS.v).round(1).astype(str).mask(FIFTH < 3, "ND"),
        bed=[f"B{n % 7}" for n in ROWS.index],
    ).drop(columns="u")
    project, ran = init(tmp_path, rows, "--features", "rain,lead,bed")
    assert "736 cells of 'y' are no numbers" in ran.err and project.config.columns.categorical == ("bed",)
    assert ((column(project, "y") == 0.25).sum() >= 368, column(project, "y").isna().sum()) == (True, 368)
    assert ((column(project, "rain") == 0).sum(), column(project, "lead").isna().sum()) == (368, 1104)
    assert project.run("validate").json["passed"]


def test_ranges_are_tight(tmp_path):
    project, _ = init(tmp_path, ROWS.assign(y=(ROWS.y > 0).astype(int), pm=np.exp(4 + ROWS.u), rh=60 + 8 * ROWS.w))
    rule = project.config.rule
    assert (rule("y").min, rule("y").max, rule("pm").min, rule("rh").min) == (0, 1, 0, 0)


def test_leaks_and_times_are_not_offered(tmp_path):
    noise = np.random.default_rng(0).normal(size=len(ROWS))
    rows = ROWS.assign(
        index=np.exp(ROWS.y),
        band=pd.qcut(ROWS.y, 6, labels=list("ABCDEF")),
        part=3 * noise,
        rest=ROWS.y - 3 * noise,
        day=ROWS.time.dt.strftime("%d/%m/%Y"),
        stamp=ROWS.time.astype("int64") // 10**6,
    )
    _, ran = init(tmp_path, rows)
    assert ran.json["features"] == ["u", "v", "w", "band"]
    assert "'band' may leak the outcome" in ran.err and 'Left out "index": it seems to leak' in ran.err


@pytest.mark.parametrize(
    ("rows", "period", "why"), [(1830, "season", "20 of 21 are finished"), (300, "all", "needs 200")]
)
def test_the_period_is_explained(tmp_path, rows, period, why):
    project, ran = init(tmp_path, samples.network(rows=rows, step="D"))
    assert ran.json["period"] == period and why in project.path.read_text()


def test_a_long_table_is_named_as_one(tmp_path):
    long = ROWS.rename(columns={"y": "pm"}).melt(["site", "time"], var_name="parameter", value_name="y")
    said = init(tmp_path, long)[1].err
    assert "differ in 'parameter'" in said and "pivot" in said


def test_repeated_headers_are_left_out(tmp_path):
    rows = ROWS.assign(one="R", two="V").rename(columns={"one": "status", "two": "status"})
    assert init(tmp_path, rows)[1].json["features"] == ["u", "v", "w"]


def test_a_refusal_names_the_cause_and_the_flag(tmp_path):
    assert "column 'y' is missing" in init(tmp_path / "typo", ROWS.rename(columns={"y": "yy"}), code=2)[1].err
    assert "numbers or two labels, but has high" in init(tmp_path / "text", ROWS.assign(y="high"), code=2)[1].err
    rows = ROWS.assign(time=ROWS.time.dt.strftime("%y/%m/%d %H:%M"))
    assert "that is --date-order" in init(tmp_path / "open", rows, code=2)[1].err
    assert init(tmp_path, rows, "--date-order", "year_first")[1].json["times"]["first"] == "2015-03-01 00:00"


def test_the_order_of_dates_is_kept_for_files_too_short_to_show_it(tmp_path):
    project, _ = init(tmp_path, ROWS.assign(time=ROWS.time.dt.strftime("%d/%m/%y %H:%M")))
    assert project.config.formats.date_order == "day_first"
