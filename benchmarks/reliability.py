"""Drift alerts, serving and crash recovery, measured through the product itself."""

import shutil
import subprocess
import time

import numpy as np
import pandas as pd
from mlflow import MlflowClient

from benchmarks.cases import score
from benchmarks.commands import DROL, ENVIRONMENT, Shape, beijing_project, drol
from benchmarks.drift_cases import FAULTS, alerts_on, series
from benchmarks.results import main
from drol.io.registry.connection import tracking_uri
from drol.io.tables.dataset import Dataset
from drol.io.workspace import Workspace
from drol.operations.monitoring import Monitor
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


def unattended():
    """Beijing as it would have arrived: each season is monitored and predicted first, and only then added and run."""
    worst, alerted, caught = [], [], []
    with beijing_project() as folder:
        config = load_config(folder)
        waiting = sorted(
            (folder / "data").rename(folder / "waiting").iterdir(), key=lambda file: config.calendar.parse(file.stem)
        )
        (folder / "data").mkdir()
        for index, file in enumerate(waiting):
            if index:
                alerts = _alerts(config, file)
                alerted.append(
                    {
                        site: any(alert.site == site for alert in alerts)
                        for site in pd.read_parquet(file).station.unique()
                    }
                )
            if index >= 4:
                drol(folder, "predict", file, "-o", "served.parquet")
                rows = pd.read_parquet(folder / "served.parquet").drop(columns="warning").dropna()
                worst.append(
                    min(
                        score(np.log1p(site["PM2.5"]), np.log1p(site.prediction)) for _, site in rows.groupby("station")
                    )
                )
                for fault in FAULTS.values():
                    rows = pd.read_parquet(file)
                    rows.assign(TEMP=rows.groupby("station").TEMP.transform(fault)).to_parquet(
                        folder / "faulty.parquet"
                    )
                    named = {
                        alert.site for alert in _alerts(config, folder / "faulty.parquet") if alert.subject == "TEMP"
                    }
                    caught.append(len(named) / rows.station.nunique())
            shutil.copy(file, folder / "data")
            drol(folder, "run")
    alerted = pd.DataFrame(alerted)
    figures = {
        "worst-site reward, last 12 seasons": np.mean(worst),
        "untouched site-seasons that alert, seasons 2 to 16": alerted.mean(axis=None),
        "the same, seasons 5 to 16": alerted[3:].mean(axis=None),
        "faults injected into TEMP that are caught": np.mean(caught),
    }
    return pd.Series(figures).to_frame("measured")


def _alerts(config, file):
    findings = Monitor(Workspace(config)).check(Dataset.at(config, [str(file)]), None, whole=True)
    return [finding for finding in findings if finding.status == "alert"]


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
    main(__doc__, [drift, unattended, crashes])
