"""Folders as warehouses and loggers leave them, and rows whose site or label is somewhere else."""

import gzip
import os
import subprocess
import sys
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from drol import limits
from drol.errors import DataError
from drol.io.tables.dataset import Dataset
from tests.io.test_tables import COLUMNS, DAILY, ROWS, csv, fingerprints, parquet, saved


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return fingerprints(saved(tmp_path_factory.mktemp("clean"), parquet(ROWS)))


def arrow(table, **options):
    return lambda folder: pq.write_table(table, folder / "part-0.parquet", **options)


def by_site(name):
    def save(folder):
        for site, own in ROWS.groupby("site"):
            own.drop(columns="site").to_csv(folder / name.format(site), index=False)

    return save


def spark(folder):
    utc = pa.Table.from_pandas(ROWS.assign(time=ROWS.time - pd.Timedelta(hours=9)))
    arrow(utc, use_deprecated_int96_timestamps=True, store_schema=False)(folder)
    pq.write_table(utc.slice(0, 0), folder / "part-1.parquet")
    (folder / "_SUCCESS").touch()


def logger(folder):
    names, *lines = ROWS.to_csv(index=False).splitlines()
    head = ['"TOA5","mast","CR300","1","OS","CPU:x","2","Table1"', names, "m,m,m,,TS,ug,", "Avg,Avg,Avg,,,Avg,"]
    (folder / "mast.dat").write_text("\r\n".join([*head, *lines]))


def late_labels(folder):
    ROWS.drop(columns="y").to_parquet(folder / "rows.parquet")
    for half in (0, 1):
        ROWS[["y", "site", "time"]][half::2][::-1].to_csv(folder / f"labels{half}.csv", index=False)


DECIMALS = ROWS.assign(**{name: [Decimal(f"{value:.4f}") for value in ROWS[name]] for name in "uvwy"})
TABLE = pa.Table.from_pandas(ROWS)
VIEWS = TABLE.cast(pa.schema(f.with_type(pa.string_view()) if f.name in ("site", "kind") else f for f in TABLE.schema))
SAME = {
    "decimals": (parquet(DECIMALS), {"formats": {"decimal": ","}}),
    "string views": (arrow(VIEWS), {}),
    "spark": (spark, {"timezone": "Asia/Tokyo"}),
    "logger": (logger, {"data": "data/*.dat"}),
    "late labels": (late_labels, {}),
    "file names": (by_site("{}.csv.gz"), {"columns": {**COLUMNS, "site": {"from": "file_name"}}}),
    "part of a name": (
        by_site("2015_{}_v2.csv"),
        {"columns": {**COLUMNS, "site": {"from": "file_name", "pattern": "_(.+)_"}}},
    ),
    "date and clock": (
        csv(ROWS.assign(day=ROWS.time.dt.strftime("%m/%d/%Y"), time=ROWS.time.dt.strftime("%H:%M"))),
        {"columns": {**COLUMNS, "time": ["day", "time"]}},
    ),
}


@pytest.mark.parametrize("form", SAME)
def test_an_export_gives_the_same_rows(form, tmp_path, clean):
    save, config = SAME[form]
    assert fingerprints(saved(tmp_path, save, **config)) == clean


@pytest.mark.parametrize("parts", [{"date": "%Y-%m-%d"}, {"year": "%Y", "month": "%m", "day": "%d"}])
def test_the_time_may_be_hive_partitions(tmp_path, parts):
    days = DAILY[DAILY.time < "2015-03-05"]
    rows = days.assign(**{name: days.time.dt.strftime(part) for name, part in parts.items()}).drop(columns="time")
    project = saved(
        tmp_path,
        lambda folder: rows.to_parquet(folder, partition_cols=list(parts)),
        columns={**COLUMNS, "time": list(parts)},
    )
    assert fingerprints(project) == fingerprints(saved(tmp_path / "plain", parquet(days)))


def test_several_columns_name_a_site(tmp_path, clean):
    rows = ROWS.assign(
        county=ROWS.site.map({"a": "01", "b": "02", "c": "01", "s": "02", "t": "03"}),
        site=ROWS.site.map({"a": 7, "b": 7, "c": 8, "s": 8, "t": 7}),
    )
    said = saved(tmp_path / "merged", csv(rows), sources=["7"]).run("validate").err
    assert "360 rows of 7, 8 repeat a site and time" in said and "list more columns under `columns.site`" in said
    project = saved(tmp_path, csv(rows), columns={**COLUMNS, "site": ["county", "site"]}, sources=["01-7"])
    assert fingerprints(project) == dict(zip(["01-7", "02-7", "01-8", "02-8", "03-7"], clean.values(), strict=True))
    assert not project.run("validate").err


def test_rows_saved_twice_in_one_file_are_named_and_a_repeated_hour_is_not(tmp_path):
    twice = pd.concat([ROWS, ROWS[ROWS.site == "b"]])
    assert "120 rows of b are exact repeats" in saved(tmp_path / "twice", csv(twice)).run("validate").err
    hours = pd.date_range("2015-10-23", periods=120, freq="h", tz="Europe/Berlin").tz_localize(None)
    assert not saved(tmp_path, csv(ROWS.assign(time=list(hours) * 5))).run("validate").err


@pytest.mark.parametrize("name", ["Hà Nội", "São Paulo", "Łódź", "北京", "é"])
def test_valid_utf8_is_utf8(tmp_path, name):
    rows = ROWS.assign(site=ROWS.site.replace("t", name), kind="wet")
    assert name in Dataset.of(saved(tmp_path, csv(rows)).config).present


def test_late_labels_that_match_nothing_are_counted_and_unclear_ones_refused(tmp_path):
    project = saved(tmp_path, late_labels)
    labels = ROWS[["site", "time", "y"]][:3]
    project.write(labels.assign(time=labels.time + pd.Timedelta(minutes=1)), "data/more.csv")
    assert "3 late labels of a match no row" in project.run("validate").err
    project.write(labels.assign(y=0.5), "data/more.csv")
    assert "a has several rows or labels at 2015-03-01" in project.refused("validate")


@pytest.mark.parametrize("location", ["data", "data/*/*.parquet", "data/site=a"])
@pytest.mark.parametrize(("log", "kind"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")])
def test_a_table_with_a_log_is_refused_by_name(tmp_path, location, log, kind):
    project = saved(tmp_path, lambda folder: ROWS.to_parquet(folder, partition_cols=["site"]), data=location)
    (tmp_path / "data" / log).parent.mkdir()
    (tmp_path / "data" / log).write_text("{}")
    assert f"{kind} table" in project.refused("validate")


@pytest.mark.parametrize(
    ("location", "read", "skipped"),
    [
        ("data", ["rows.csv", "x.csv"], "Skipped y.csv, west.txt."),
        ("data/*.csv", ["rows.csv"], ""),
        ("data/*/*.csv", ["x.csv"], "Skipped y.csv."),
        ("data/**/*.csv", ["rows.csv", "x.csv"], "Skipped y.csv."),
        ("data/_temporary/*.csv", ["y.csv"], ""),
        ("data/*", ["rows.csv", "west.txt", "x.csv"], "Skipped y.csv."),
    ],
)
def test_no_file_is_skipped_in_silence(tmp_path, location, read, skipped):
    project = saved(tmp_path / "a [1]", csv(), data=location)
    for name in ("old/x.csv", "_temporary/y.csv", "west.txt", "_SUCCESS", ".rows.csv.crc"):
        (project.folder / "data" / name).parent.mkdir(exist_ok=True)
        ROWS.to_csv(project.folder / "data" / name)
    data = Dataset.of(project.config)
    assert sorted(file.name for file in data.files) == read
    assert [note.text.partition(" A folder")[0] for note in data.notes] == [skipped] * bool(skipped)


@pytest.mark.parametrize(
    ("save", "location", "message"),
    [
        (by_site("{}.csv"), "data", "set `columns.site` to `{from: file_name}`.*reshape the table"),
        (lambda folder: ROWS.to_csv(folder / "rows.csv.zip"), "data/rows.csv.zip", "rows.csv.zip: this is an archive"),
    ],
)
def test_a_rare_layout_is_refused_with_its_cure(tmp_path, save, location, message):
    with pytest.raises(DataError, match=message):
        fingerprints(saved(tmp_path, save, data=location))


def test_only_a_truncated_file_is_called_truncated(tmp_path):
    whole = ROWS.to_parquet()
    project = saved(
        tmp_path, lambda folder: (folder / "rows.parquet").write_bytes(whole[:4] + bytes(3000) + whole[3004:])
    )
    said = project.refused("validate")
    assert "rows.parquet cannot be read" in said and "truncated" not in said


def test_text_that_expands_past_the_limit_is_refused_before_it_is_all_read(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CSV_BYTES", 2**25)
    endless = gzip.compress(b"a,1\n" * 2**22) * 500  # 8 GB
    project = saved(tmp_path, lambda folder: (folder / "rows.csv.gz").write_bytes(endless))
    assert "rows.csv.gz: it holds more text than the limit" in project.refused("validate")


def test_the_next_run_clears_the_rows_that_a_killed_one_left_and_no_others(tmp_path):
    saved(tmp_path, csv())
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    reads = f"from tests.harness import *; Project({str(tmp_path)!r}).workspace.data; print(flush=True); input()"
    options = {"env": {**os.environ, "TMPDIR": str(temporary)}, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    def clear():
        code = "from drol.io.tables.finding import find_files; find_files([])"
        subprocess.run([sys.executable, "-c", code], check=True, **options)
        return list(temporary.rglob("*.parquet"))

    with subprocess.Popen([sys.executable, "-c", reads], **options) as run:
        run.stdout.readline()
        assert len(clear()) == 1
        run.kill()
    assert not clear() and not list(temporary.iterdir())
