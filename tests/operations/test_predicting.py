import pandas as pd
import pytest

from tests import samples
from tests.harness import CONFIG


def winter(site="t", **options):
    return samples.target(site, **{"start": "2015-12-01", "rows": 5, **options})


def test_doubtful_rows_are_served_and_say_why(stored):
    out = stored.predict(pd.concat([winter(rows=1), winter("far", rows=1), winter(start="2017-07-01", rows=1)]))
    assert out.prediction.notna().all() and pd.isna(out.warning[0])
    assert "overlap with the sources is poor" in out.warning[1] and "'v'" in out.warning[1]
    assert out.warning[2] == "the row is over a year later than any that the model was made for"


def test_all_unknown_sites_are_named_at_once_or_left_blank(stored):
    file, out = stored.write(pd.concat(map(winter, ["t", "tt", "x"])), "new.csv"), stored.folder / "out.csv"
    assert "No model serves 'tt', 'x'" in stored.refused("predict", file, "-o", out)
    assert "5 rows of x have no prediction" in stored.run("predict", file, "-o", out, "--skip-unknown").err
    assert pd.read_csv(out).groupby("site").prediction.count().to_dict() == {"t": 5, "tt": 0, "x": 0}


def test_a_retired_or_removed_site_gets_blanks(stored):
    stored.configure(targets=["s"])
    out = stored.predict(pd.concat([winter("old", rows=1), winter(rows=1)]))
    assert out.prediction.isna().all()
    assert out.warning.tolist() == ["the site is retired", "the site is not in `targets`"]


def test_an_input_column_named_like_an_added_one_is_kept(stored):
    rows = winter().assign(Prediction=1.5, prediction=2.5, prediction_input=3.5, warning="mine")
    out = stored.predict(rows)
    kept = out.loc[0, ["Prediction", "prediction_input_input", "prediction_input", "warning_input"]]
    assert kept.tolist() == [1.5, 2.5, 3.5, "mine"]
    assert out.prediction.equals(stored.predict(winter()).prediction)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("columns.outcome", {"columns": {**CONFIG["columns"], "outcome": "z"}}),
        ("hemisphere", {"hemisphere": "south"}),
        ("contract.u.missing_values", {"contract": {"u": {"missing_values": [-999]}}}),
        ("name", {"name": "another"}),
    ],
)
def test_every_reader_refuses_a_config_that_its_models_disagree_with(stored, name, change):
    file = stored.write(winter(), "new.csv")
    stored.configure(**change)
    for command in (
        ["predict", file, "-o", stored.folder / "out.csv"],
        ["weights"],
        ["report"],
        ["prune"],
        ["rollback", "t"],
    ):
        said = stored.refused(*command)
        assert f"`{name}`" in said and "Run `drol " in said
    assert stored.status()["t"]["model_period"] is None


def test_a_new_feature_or_learner_is_named_while_the_champion_serves(stored):
    before = stored.predict(winter())
    stored.configure(columns={**CONFIG["columns"], "features": [*samples.FEATURES, "x"]}, model={"n_folds": 4})
    said = stored.run("predict", stored.folder / "new.parquet", "-o", stored.folder / "out.csv").err
    assert "fitted before `columns.features`, `model.n_folds` changed. `drol backfill`" in said
    assert stored.predict(winter()).equals(before)


def test_text_that_a_spreadsheet_would_run_stays_text(stored):
    cells = ["+1+1", "-2-3", "=A1", "@x", "-1e2+3", "-1.5", "+3e-2", "-", "a+b"]
    file = stored.write(winter(rows=len(cells)).assign(remark=cells), "new.parquet")
    stored.run("predict", file, "-o", stored.folder / "out.csv")
    assert list(pd.read_csv(stored.folder / "out.csv").remark) == [*(f"'{cell}" for cell in cells[:5]), *cells[5:]]
