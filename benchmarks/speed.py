"""Speed and memory. Each ratio compares two things timed in the same run; keep the machine otherwise idle."""

import compileall
import shlex
import subprocess
import sys
from dataclasses import replace
from functools import partial

import lightgbm as lgb
import numpy as np
import pandas as pd

from benchmarks import cases
from benchmarks.commands import DROL, Shape, beijing_project, drol, measure, scratch, timed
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
_RELEASED = "844a650"
_AS_RELEASED = "import sys; from flows.cli import main; sys.exit(main())"


def _side_by_side(pairs):
    table = pd.DataFrame(pairs, ["drol (s)", "reference (s)"]).T
    return table.assign(
        **{
            "drol ÷ reference": table["drol (s)"] / table["reference (s)"],
            "speed-up": table["reference (s)"] / table["drol (s)"],
        }
    )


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
    return _side_by_side(
        {
            "estimator, one target": (np.mean(one), np.mean(theirs)),
            "estimator, seven targets": (np.mean(seven), 7 * np.mean(theirs)),
        }
    )


def release():
    """Beijing's commands against those of release 0.1.0, which git supplies. Means of two turns each."""
    found = {"now": [], "released": []}
    with scratch() as old:
        subprocess.run(f"git archive {_RELEASED} | tar -x -C {shlex.quote(str(old))}", shell=True, check=True)
        compileall.compile_dir(old, quiet=1)
        commands = {"now": [DROL], "released": ["env", f"PYTHONPATH={old}", sys.executable, "-P", "-c", _AS_RELEASED]}
        for name in ("now", "released", "released", "now"):  # so that a machine that slows down favours neither
            with beijing_project(commands[name]) as folder:

                def seconds(step):
                    return measure(*commands[name], step, cwd=folder).seconds  # noqa: B023

                turn = {"cold backfill (s)": seconds("backfill")}
                turn["workspace (MB)"] = int(measure("du", "-sk", folder / ".drol").output.split()[0]) / 1024
                turn |= {"backfill with nothing to do (s)": seconds("backfill"), "evaluate (s)": seconds("evaluate")}
                found[name].append(turn)
    table = pd.DataFrame({name: pd.DataFrame(turns).mean() for name, turns in found.items()})
    return table.assign(ratio=table.now / table.released)


def predict():
    """The estimator on a million rows, against one default LightGBM fitted to the same rows. The best of three."""
    rows, seasons = pd.concat(map(USUAL.site, USUAL.sites[:6])), cases.beijing_seasons()
    simulated = cases.Case.split("", rows, USUAL.columns, USUAL.sites[:5])
    return _side_by_side(
        {f"Beijing {case.name}": _predict_a_million(case) for case in seasons[1::5]}
        | {"simulated, the usual size": _predict_a_million(simulated)}
    )


def _predict_a_million(case):
    model, rival = case.fit()[0], lgb.LGBMRegressor(verbose=-1).fit(case.sources[case.features], case.sources.y)
    X = next(iter(case.targets.values()))[case.features].sample(1_000_000, replace=True, random_state=0)
    X += np.random.default_rng(0).normal(0, 0.01, X.shape)
    return [min(timed(partial(each.predict, X)) for _ in range(3)) for each in (model, rival)]


def growth():
    """The estimator with all its targets, and `drol backfill` with its peak memory, on ten times the usual work."""
    _estimator_calls(USUAL)  # warm the caches
    table, ten = {}, replace(USUAL, sources=10)
    for name in ("usual", "10× rows", "10× targets", "10× periods"):
        with SHAPES[name].project() as folder:
            ran = drol(folder, "backfill")
        table[name] = {"backfill (s)": ran.seconds, "peak MB": ran.megabytes}
        if SHAPES[name].periods == 1:
            calls = _estimator_calls(SHAPES[name])
            table[name]["estimator (s)"] = calls["fit"] + calls["for_target, all others"]
    for name, shape in (("10 sources", ten), ("100 sources", SHAPES["100 sources"])):
        table[name] = {"estimator (s)": _estimator_calls(replace(shape, targets=1))["fit"]}
    return pd.DataFrame(table).T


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
            bare += timed(lambda: _bare_fit(X, y, folds, model.folds.learner.rounds))  # noqa: B023
    columns = (shape.rows * shape.sources + shape.target_rows * shape.targets) * (shape.features + 2) * 8 / 2**20
    table = pd.DataFrame(
        {"drol run": [run.seconds, run.megabytes], "reference": [bare, columns]},
        ["seconds, against the fits", "MB, against the columns"],
    )
    return table.assign(ratio=table["drol run"] / table.reference)


def _bare_fit(X, y, folds, rounds):
    with tree_parameters(len(X), 5, 0, cores()) as parameters:
        binned = lgb.Dataset(X, y, params=parameters).construct()
        for fold, count in enumerate(rounds):
            rows = binned.subset(np.flatnonzero(folds != fold))
            lgb.train(parameters, rows, count, keep_training_booster=True)


def _estimator_calls(shape):
    rows = pd.concat(map(shape.site, shape.sites[: shape.sources]))
    first, *others = (shape.site(site)[shape.columns] for site in shape.sites[shape.sources :])
    model = DRoLRegressor()
    return {
        "fit": timed(lambda: model.fit(rows[shape.columns], rows.y, site=rows.site, time=rows.time, X_target=first)),
        "for_target, all others": timed(lambda: [model.for_target(other) for other in others]),
    }


def commands():
    """Seconds and peak MB for each command. Usual is 2,000 rows a site, 8 features, 5 sources and 7 targets."""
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
    main(__doc__, [release, recipe, predict, growth, large, commands])
