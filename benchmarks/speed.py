"""Speed and memory. Each ratio compares two things timed in the same run; keep the machine otherwise idle."""

import sys
from dataclasses import replace

import lightgbm as lgb
import numpy as np
import pandas as pd

from benchmarks import cases
from benchmarks.commands import DROL, Shape, beijing_project, drol, drol_up, measure, timed
from benchmarks.recipe import Recipe
from benchmarks.results import main
from drol import DRoLRegressor
from drol.io.workspace import Workspace
from drol.method.boosting import tree_parameters
from drol.parallel import cores
from drol.project.config import load_config

USUAL = Shape()
SHAPES = {
    "small": Shape(200, 5, 2, 1),
    "usual": USUAL,
    **{
        f"10× {name}": replace(USUAL, **{name: 10 * getattr(USUAL, name)})
        for name in ("rows", "features", "sources", "targets", "periods")
    },
    "100 sources": replace(USUAL, sources=100),
}
_BARE_PREDICT = """
import glob, lightgbm, pandas
frame = pandas.read_parquet("big.parquet")
X = frame.filter(regex="^x").to_numpy()
frame["prediction"] = sum(lightgbm.Booster(model_file=file).predict(X) for file in glob.glob("*.txt"))
frame.to_parquet("bare.parquet")
"""


def _side_by_side(pairs):
    table = pd.DataFrame(pairs, ["drol (s)", "reference (s)"]).T
    return table.assign(
        **{
            "drol ÷ reference": table["drol (s)"] / table["reference (s)"],
            "speed-up": table["reference (s)"] / table["drol (s)"],
        }
    )


def _median(*command, cwd=None):
    return np.median([measure(*command, cwd=cwd).seconds for _ in range(3)])


def recipe():
    """Beijing against the published recipe, which refits for every target. It is timed on one target of each season."""
    seasons = cases.beijing_seasons()
    Recipe(*seasons[0].arrays()), seasons[0].fit()  # start the worker processes and warm the caches
    theirs, one, seven = [], [], []
    for case in seasons:
        first = next(iter(case.targets.values()))
        theirs.append(timed(lambda: Recipe(*case.arrays()).for_target(first[case.features].to_numpy()).predict()))  # noqa: B023
        one.append(timed(replace(case, targets={"": first}).fit))
        seven.append(timed(case.fit))
    with beijing_project() as folder:
        cold, again = (drol(folder, "backfill").seconds for _ in range(2))
    return _side_by_side(
        {
            "estimator, one target": (np.mean(one), np.mean(theirs)),
            "estimator, seven targets": (np.mean(seven), 7 * np.mean(theirs)),
            "cold backfill, 112 models": (cold, 7 * sum(theirs)),
            "second backfill": (again, 7 * sum(theirs)),
        }
    )


def latency():
    """Commands against the least that they could cost. Medians of three."""
    pairs = {
        "--help, against import prefect": (_median(DROL, "--help"), _median(sys.executable, "-c", "import prefect"))
    }
    with USUAL.project() as folder:
        drol(folder, "run")
        imports = _median(sys.executable, "-c", "import lightgbm, mlflow, great_expectations; from prefect import flow")
        with drol_up(folder):
            times = []
            for index in range(3):
                USUAL.site(f"new{index}").to_parquet(folder / "new.parquet")
                times.append(drol(folder, "onboard", "new.parquet").seconds)
        pairs["onboard under drol up, against importing its libraries"] = (np.median(times), imports)
        workspace = Workspace(load_config(folder))
        model = workspace.store.robust_model(workspace.serving("t0").by_label["2010-spring"].mixture)
        for index, text in enumerate(text for source in model.sources for text in source.folds.learner.trees):
            (folder / f"{index}.txt").write_text(text)
        USUAL.site("t0", rows=1_000_000).to_parquet(folder / "big.parquet")
        ours = _median(DROL, "predict", "big.parquet", "-o", "out.parquet", cwd=folder)
        pairs["predict 1M rows, against a bare script"] = (
            ours,
            _median(sys.executable, "-c", _BARE_PREDICT, cwd=folder),
        )
    return _side_by_side(pairs)


def large():
    """One period of 10 sources with 1M rows, 20 features and 20 targets with 100,000 rows, against its bare fits."""
    shape = Shape(1_000_000, 20, 10, 20, target_rows=100_000)
    with shape.project(period="all") as folder:
        run = drol(folder, "run")
        workspace, bare = Workspace(load_config(folder)), 0.0
        for model in workspace.store.source_models(workspace.builds[0].models):
            rows = shape.site(model.site)
            X, y = rows[shape.columns].to_numpy(), rows.y.to_numpy()
            folds = model.folds.plan.folds(rows.time.to_numpy("datetime64[s]").astype(int), None)
            bare += timed(lambda: _bare_fit(X, y, folds, model.folds.learner.boosters))  # noqa: B023
    columns = (shape.rows * shape.sources + shape.target_rows * shape.targets) * (shape.features + 2) * 8 / 2**20
    table = pd.DataFrame(
        {"drol run": [run.seconds, run.megabytes], "reference": [bare, columns]},
        ["seconds, against the fits", "MB, against the columns"],
    )
    return table.assign(ratio=table["drol run"] / table.reference)


def _bare_fit(X, y, folds, boosters):
    with tree_parameters(len(X), 5, 0, cores()) as parameters:
        binned = lgb.Dataset(X, y, params=parameters).construct()
        for fold, booster in enumerate(boosters):
            rows = binned.subset(np.flatnonzero(folds != fold))
            lgb.train(parameters, rows, booster.num_trees(), keep_training_booster=True)


def estimator():
    """Seconds for each estimator call. Usual is 2,000 rows a site, 8 features, 5 sources and 7 targets."""
    return pd.DataFrame({name: _estimator_calls(shape) for name, shape in SHAPES.items() if shape.periods == 1}).T


def _estimator_calls(shape):
    rows = pd.concat(map(shape.site, shape.sites[: shape.sources]))
    first, *others = (shape.site(site)[shape.columns] for site in shape.sites[shape.sources :])
    model = DRoLRegressor()
    return {
        "fit": timed(lambda: model.fit(rows[shape.columns], rows.y, site=rows.site, time=rows.time, X_target=first)),
        "for_target, all others": timed(lambda: [model.for_target(other) for other in others]),
        "predict": timed(lambda: model.predict(first)),
        "diagnostics_": timed(lambda: model.diagnostics_),
    }


def commands():
    """Seconds and peak MB for each command, start-up included. Usual is as for the estimator, over one season."""
    table = {}
    for name, shape in SHAPES.items():
        with shape.project() as folder:
            shape.site("new").to_parquet(folder / "new.parquet")
            steps = {
                "init": ["init", "data", "--site", "site", "--time", "time", "--outcome", "y", "-c", "proposed.yaml"],
                "validate": ["validate"],
                "backfill": ["backfill"],
                "run (up to date)": ["run"],
                "onboard": ["onboard", "new.parquet"],
                "predict": ["predict", "data", "-o", "out.parquet"],
                "weights": ["weights"],
                "evaluate": ["evaluate"],
                "monitor": ["monitor"],
                "report": ["report"],
                "promote": ["promote", "t0"],
                "rollback": ["rollback", "t0"],
                "status": ["status"],
                "retire": ["retire", "new"],
                "prune": ["prune"],
            }
            results = {step: drol(folder, *arguments) for step, arguments in steps.items()}
            results["MLflow load and predict"] = measure(sys.executable, "-c", _MLFLOW_PREDICT, cwd=folder)
        table[name] = {step: f"{result.seconds:.1f} / {result.megabytes:.0f}" for step, result in results.items()}
    return pd.DataFrame(table)


_MLFLOW_PREDICT = """
import mlflow, pandas
mlflow.set_tracking_uri("sqlite:///.drol/mlflow.db")
mlflow.pyfunc.load_model("models:/bench-t0@champion").predict(pandas.read_parquet("new.parquet"))
"""

if __name__ == "__main__":
    main(__doc__, [recipe, latency, large, estimator, commands])
