import numpy as np
import pytest

from drol.io.tables.dataset import Dataset
from tests import samples
from tests.harness import CONFIG, Project

ROWS = samples.network().assign(y=lambda rows: rows.y.abs(), kind="wet")


def with_values(column, value, site="b", count=3):
    return ROWS.assign(**{column: ROWS[column].mask(ROWS.index.isin(ROWS.index[ROWS.site == site][:count]), value)})


@pytest.mark.parametrize(
    ("rows", "config", "message"),
    [
        (
            with_values("u", 77.25),
            {"contract": {"u": {"max": 10}}},
            "b, 2015-spring: column 'u' has 3 values that are above 10",
        ),
        (with_values("v", np.inf, "t"), {}, "t, 2015-spring: column 'v' has 3 values that are infinite"),
        (with_values("y", -0.01), {"outcome_transform": "log1p"}, "column 'y' has 3 values that are below 0"),
        (
            with_values("w", np.nan, count=368),
            {"contract": {"w": {"max_missing": 0.5}}},
            "b, 2015-spring: column 'w' has 368 gaps",
        ),
        (
            with_values("kind", "hail"),
            {"contract": {"kind": {"values": ["Wet"]}}},
            "column 'kind' has 3 values not among those allowed",
        ),
        (ROWS.assign(kind=[f"id-{n}" for n in range(len(ROWS))]), {}, "'kind' has 368 categories in 368 rows"),
    ],
)
def test_a_breach_names_site_period_column_and_count(tmp_path, rows, config, message):
    columns = {**CONFIG["columns"], "features": [*samples.FEATURES, "kind"]}
    said = Project(tmp_path, rows, columns=columns, **config).refused("validate")
    assert message in said
    assert "77.25" not in said and "hail" not in said


def test_declared_placeholders_are_gaps_before_the_transform(tmp_path):
    project = Project(
        tmp_path, with_values("y", -999), outcome_transform="log1p", contract={"y": {"missing_values": [-999]}}
    )
    assert project.run("validate").json["passed"]
    data = Dataset.of(project.config)
    assert len(data.read(data.periods, ["b"])[0].table(data.schema, "y").labelled()) == 365


def test_targets_need_no_labels(tmp_path):
    project = Project(tmp_path, samples.sources(), contract={"y": {"max_missing": 0}})
    project.write(samples.target().drop(columns="y"), "data/target.csv")
    assert project.run("validate").json["periods"][0]["sites"] == 4


@pytest.mark.parametrize(
    ("rows", "config", "message"),
    [
        (with_values("kind", None), {"columns": {**CONFIG["columns"], "group": "kind"}}, "'kind' has 3 gaps"),
        (ROWS, {"columns": {**CONFIG["columns"], "group": "kind"}}, "groups cannot fill 3 folds"),
        (with_values("u", np.nan, "t"), {"model": {"anchor": {"column": "u"}}}, "every row needs its anchor"),
        (ROWS.assign(y=np.nan), {}, "No source has a label"),
        (ROWS, {"model": {"learner": {"name": "KNeighborsRegressor"}}}, "cannot be stored safely"),
    ],
)
def test_validate_refuses_what_a_run_would(tmp_path, rows, config, message):
    assert message in Project(tmp_path, rows, **config).refused("validate")
