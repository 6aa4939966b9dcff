"""Whatever way a table was saved, the same rows come in."""

import shutil

import numpy as np
import pandas as pd
import pytest

from drol.errors import DataError
from drol.io.tables.dataset import Dataset
from tests import samples
from tests.harness import CONFIG, Project

ROWS = samples.network(rows=120).assign(kind=lambda rows: np.where(rows.u > 0, "sécheresse", "wet"))
COLUMNS = {**CONFIG["columns"], "features": [*samples.FEATURES, "kind"]}
DAILY = ROWS.assign(time=ROWS.time.dt.floor("D"))


def fingerprints(project):
    """Equal fingerprints mean equal weights: they are all that a fit depends on."""
    data = Dataset.of(project.config)
    sites = data.read(data.periods, data.present)
    return {rows.site.lower(): rows.table(data.schema, "y").canonical().fingerprint for rows in sites}


def saved(tmp_path, save, **config):
    project = Project(tmp_path, **{"columns": COLUMNS, **config})
    save(project.folder / "data")
    return project


def csv(rows=ROWS, edit=lambda text: text, encoding="utf-8", **options):
    return lambda folder: (folder / "rows.csv").write_bytes(edit(rows.to_csv(index=False, **options)).encode(encoding))


def parquet(rows, **options):
    return lambda folder: rows.to_parquet(folder / "rows.parquet", **options)


def in_two_files(folder):
    ROWS[::2].to_parquet(folder / "even.parquet")
    ROWS[1::2].iloc[:, ::-1].to_csv(folder / "odd.csv", index=False)


SAME = {
    "csv": csv(),
    "hive": lambda folder: ROWS.to_parquet(folder, partition_cols=["site"]),
    "row groups": parquet(ROWS.sample(frac=1, random_state=0), row_group_size=50),
    "two files": in_two_files,
    "tabs": csv(sep="\t"),
    "decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "bom and crlf": csv(encoding="utf-8-sig", lineterminator="\r\n"),
    "utf-16": csv(encoding="utf-16"),
    "windows-1252": csv(encoding="cp1252"),
    "empty rows": csv(edit=lambda text: text.replace("\n", "\n\n,,,,,,\n  \n", 3)),
    "title": csv(edit=lambda text: "Station readings\n\n" + text),
    "padded title": csv(edit=lambda text: "Station readings,,,,,,\n,,,,,,\n" + text),
    "totals row": csv(edit=lambda text: text + "1,2,3,Total,,4,\n"),
    "case and spaces": csv(
        ROWS.assign(site=" " + ROWS.site.str.upper(), kind=ROWS.kind.str.title()).rename(
            columns=lambda name: f" {name.upper()} "
        )
    ),
    "day first": csv(date_format="%d/%m/%Y %H:%M"),
    "month first": csv(date_format="%m/%d/%y %I:%M %p"),
    "milliseconds": parquet(ROWS.astype({"time": "datetime64[ms]"})),
    "nanoseconds and categories": parquet(
        ROWS.astype({"time": "datetime64[ns]", "site": "category", "kind": "category"})
    ),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return fingerprints(saved(tmp_path_factory.mktemp("clean"), parquet(ROWS)))


@pytest.mark.parametrize("form", SAME)
def test_every_usual_form_gives_the_same_rows(form, tmp_path, clean):
    assert fingerprints(saved(tmp_path, SAME[form])) == clean


def test_a_glob_and_time_parts_give_the_same_rows(tmp_path, clean):
    parts = (
        ROWS.assign(Y=ROWS.y)
        .drop(columns=["time", "y"])
        .assign(**{p: getattr(ROWS.time.dt, p) for p in ("year", "month", "day", "hour")})
    )
    project = saved(
        tmp_path, csv(parts), data="d*/*.csv", columns={**COLUMNS, "time": ["year", "month", "day", "hour"]}
    )
    assert fingerprints(project) == clean


@pytest.mark.parametrize(
    "spell", [lambda t: t.dt.strftime("%Y%m%d").astype(int), lambda t: t.dt.date, lambda t: t.dt.strftime("%d-%b-%y")]
)
def test_dates_without_a_time_of_day(tmp_path, spell):
    expected = fingerprints(saved(tmp_path / "plain", parquet(DAILY)))
    assert fingerprints(saved(tmp_path, parquet(DAILY.assign(time=spell(DAILY.time))))) == expected


def test_an_integer_column_in_one_file_and_a_float_in_another(tmp_path):
    rows = ROWS.assign(u=ROWS.u.round(), site=ROWS.site.map({"a": 7, "b": 8, "c": 9, "s": 10, "t": 11}))

    def mixed(folder):
        rows[::2].astype({"u": int}).to_parquet(folder / "int.parquet")
        rows[1::2].astype({"site": float}).to_parquet(folder / "float.parquet")

    expected = fingerprints(saved(tmp_path / "plain", parquet(rows.astype({"site": str})), sources=["7", "8", "9"]))
    assert fingerprints(saved(tmp_path, mixed, sources=[7, 8.0, "9"])) == expected


@pytest.mark.parametrize(
    "spelling",
    ["2015-05-31T16:00:00Z", "2015-06-01T00:00:00+08:00", "2015-06-01 00:00", pd.Timestamp("2015-05-31 16:00Z")],
)
def test_one_instant_at_a_seasons_edge(tmp_path, spelling):
    data = Dataset.of(saved(tmp_path, parquet(ROWS.assign(time=spelling)), timezone="Asia/Shanghai").config)
    assert [data.calendar.name(period) for period in data.periods] == ["2015-summer"]


@pytest.mark.parametrize("aware", [True, False])
def test_an_hour_repeated_by_daylight_saving_loses_no_row(tmp_path, aware):
    time = pd.date_range("2015-10-24", periods=len(ROWS), freq="h", tz="Europe/Berlin")
    rows = ROWS.assign(site="a", time=time if aware else time.tz_localize(None))
    data = Dataset.of(saved(tmp_path, parquet(rows), timezone="Europe/Berlin").config)
    assert len(data.read(data.periods, ["a"])[0].time) == len(ROWS)


def test_a_file_matched_or_delivered_twice_counts_once_and_says_so(tmp_path, clean):
    project = saved(tmp_path, parquet(ROWS), data=["data", "data/rows.parquet"])
    shutil.copy(tmp_path / "data/rows.parquet", tmp_path / "data/again.parquet")
    assert fingerprints(project) == clean
    said = project.run("validate").err
    assert "rows.parquet is matched twice" in said
    assert "120 rows of a are in more than one of again.parquet, rows.parquet" in said


def test_labels_that_arrive_in_a_second_file_replace_the_unlabelled_rows(tmp_path, clean):
    project = saved(tmp_path, parquet(ROWS))
    project.write(ROWS[ROWS.site == "t"].drop(columns="y"), "data/early.parquet")
    assert fingerprints(project) == clean


def test_rows_with_no_site_or_time_are_counted(tmp_path):
    project = saved(tmp_path, csv(edit=lambda text: text + "1,2,3,,2015-03-01,4,\n1,2,3,a,Total,4,\n"))
    assert "rows.csv: 2 rows with no site or time were dropped" in project.run("validate").err


def beside_good_rows(name, content):
    def save(folder):
        ROWS.to_parquet(folder / "good.parquet")
        (folder / name).write_bytes(content)

    return save


EARLY = ROWS[ROWS.time < "2015-03-10"]
REFUSED = {
    "lacks a feature": (
        beside_good_rows("bad.parquet", ROWS.drop(columns="v").to_parquet()),
        "bad.parquet: column 'v' is missing",
    ),
    "lacks labels": (
        beside_good_rows("bad.parquet", ROWS.drop(columns="y").to_parquet()),
        "bad.parquet: column 'y' is missing.*source 'a'",
    ),
    "truncated parquet": (beside_good_rows("bad.parquet", ROWS.to_parquet()[:-200]), "bad.parquet cannot be read"),
    "truncated csv": (
        beside_good_rows("bad.csv", ROWS.to_csv(index=False).encode()[:-30]),
        "bad.csv: .*(truncated|saved whole)",
    ),
    "empty": (beside_good_rows("bad.csv", b""), "bad.csv: the file is empty"),
    "header only": (beside_good_rows("bad.csv", ROWS[:0].to_csv().encode()), "bad.csv: no row has"),
    "no table": (beside_good_rows("bad.csv", bytes(range(256)) * 9), "bad.csv: "),
    "spreadsheet": (beside_good_rows("bad.xlsx", b"PK"), "bad.xlsx: spreadsheets are not read"),
    "ambiguous dates": (csv(EARLY, date_format="%d/%m/%Y %H:%M"), "day and month cannot be told apart"),
    "ambiguous comma": (csv(ROWS.assign(u="1,234", v=1, w=2, y=3)), "decimals or thousands"),
    "month 13": (csv(edit=lambda text: text.replace("2015-03-02", "2015-13-02")), "which is no date"),
    "no date": (csv(edit=lambda text: text.replace("2015-03-02", "2015-02-31")), "'2015-02-31 00:00:00' in data row 5"),
    "text among numbers": (
        csv(ROWS.assign(u=ROWS.u.astype(object).mask(ROWS.index == 2, "broken"))),
        "'u' should hold numbers.*'broken' in data row 3",
    ),
    "two columns alike": (csv(ROWS.assign(U=1)), "2 columns are named 'u'"),
    "too many sites": (parquet(samples.sources(rows=2000).assign(site=range(6000), kind="x")), "Is it a time or an ID"),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_faulty_file_is_named_with_its_cause(fault, tmp_path):
    save, message = REFUSED[fault]
    with pytest.raises(DataError, match=message):
        fingerprints(saved(tmp_path, save))


def test_an_option_settles_ambiguous_dates(tmp_path):
    project = saved(tmp_path, csv(EARLY, date_format="%d/%m/%Y %H:%M"), formats={"date_order": "day_first"})
    assert fingerprints(project) == fingerprints(saved(tmp_path / "plain", parquet(EARLY)))


def test_too_many_periods_are_refused(tmp_path):
    rows = samples.site_rows("a", (1, 1, 1), 1300, start="1900-01-01", step="MS").assign(kind="x")
    with pytest.raises(DataError, match="limit is 1,200"):
        Dataset.of(saved(tmp_path, parquet(rows), period="month").config)
