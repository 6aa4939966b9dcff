"""Drift checks on simulated rows, serving and crash recovery."""

import shutil
import subprocess
import time
from itertools import islice

import numpy as np
import pandas as pd
from mlflow import MlflowClient

from benchmarks.cases import score
from benchmarks.commands import DROL, ENVIRONMENT, Shape, drol
from benchmarks.drift_cases import FAULTS, alerts_on, series
from benchmarks.replay import arrivals
from benchmarks.results import main
from drol.io.registry.connection import tracking_uri
from drol.project.config import load_config

SEEDS = range(20_000, 20_400)  # the thresholds were chosen on seeds below 1,000


def drift():
    """Share of runs that alert, on hourly AR(1) features with coefficient 0.95. 400 seeds; 40 for the largest."""
    table = {}
    for rows, seeds in ((100, SEEDS), (200, SEEDS), (720, SEEDS), (2_160, SEEDS), (200_000, SEEDS[:40])):
        outcomes = []
        for seed in seeds:
            reference, recent = series(seed, rows)
            outcome = {"no fault": bool(alerts_on(reference, recent))}
            for name, fault in FAULTS.items():
                found = alerts_on(reference, recent.assign(temperature=fault(recent.temperature)))
                outcome[name] = any(alert.subject == "temperature" for alert in found)
            outcomes.append(outcome)
        table[f"{rows:,} rows"] = pd.DataFrame(outcomes).mean()
    return pd.DataFrame(table)


def served():
    """Beijing as it would have arrived: each season is predicted first, and only then added and run."""
    worst = []
    for config, file in islice(arrivals("beijing"), 3, None):
        drol(config.path.parent, "predict", file, "-o", "served.parquet")
        rows = pd.read_parquet(config.path.parent / "served.parquet").drop(columns="warning").dropna()
        worst.append(min(score(np.log1p(own["PM2.5"]), np.log1p(own.prediction)) for _, own in rows.groupby("station")))
    return pd.Series({"worst-site reward, last 12 seasons": np.mean(worst)}).to_frame("measured")


def crashes():
    """A new workspace's backfill is killed (SIGKILL) at 20 random moments, and each time run again."""
    shape = Shape(rows=600, sources=3, targets=4, periods=8)
    with shape.project() as folder:
        seconds, expected, rows = drol(folder, "backfill").seconds, _state(folder), []
        rng = np.random.default_rng(0)
        while len(rows) < 20:
            shutil.rmtree(folder / ".drol")
            with subprocess.Popen(
                [DROL, "backfill"], cwd=folder, env=ENVIRONMENT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ) as run:
                time.sleep(rng.uniform(0.05, 1) * seconds)
                run.kill()
            rerun = drol(folder, "backfill")
            if run.returncode:  # else it had already ended
                rows.append(
                    {
                        "equal to an unbroken run": _state(folder) == expected,
                        "killed after registering": rerun.json["registered"] < 36,
                    }
                )
    return pd.DataFrame(rows).sum().to_frame("of 20")


def _state(folder):
    """Weights, versions and aliases, read from a copy because MLflow keeps its connections open."""
    config = load_config(folder)
    copy = shutil.copy(tracking_uri(config).removeprefix("sqlite:///"), folder / f"{time.monotonic_ns()}.db")
    client = MlflowClient(f"sqlite:///{copy}", f"sqlite:///{copy}")
    versions = sorted(
        (version.name, version.version, version.tags["drol.key"]) for version in client.search_model_versions()
    )
    return (
        drol(folder, "weights").json,
        versions,
        {model.name: model.aliases for model in client.search_registered_models()},
    )


if __name__ == "__main__":
    main(__doc__, [drift, served, crashes])
