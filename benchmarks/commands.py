"""Runs commands in processes of their own, and makes projects to run them on."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks.cases import data_folder

DROL = str(Path(sys.executable).with_name("drol"))
ENVIRONMENT = {**os.environ, "MLFLOW_DISABLE_TELEMETRY": "true", "GX_ANALYTICS_ENABLED": "false", "DO_NOT_TRACK": "1"}
# A child's peak memory starts from its parent's, so a small go-between launches and measures the command.
_MEASURE = (
    "import resource, subprocess, sys, time; start = time.perf_counter(); code = subprocess.call(sys.argv[1:]);"
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(code)"
)


@dataclass
class Measured:
    seconds: float
    megabytes: float  # peak resident memory of the largest process
    output: str

    @property
    def json(self):
        return json.loads(self.output)


def measure(*command, cwd=None, codes=(0,)):
    done = subprocess.run(
        [sys.executable, "-S", "-c", _MEASURE, *map(str, command)],
        cwd=cwd,
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
    )
    if done.returncode not in codes:
        raise SystemExit(f"{command} failed:\n{done.stderr}")
    output, _, figures = done.stdout.rstrip().rpartition("\n")
    seconds, peak = map(float, figures.split())
    return Measured(seconds, peak / (2**20 if sys.platform == "darwin" else 2**10), output)


def drol(folder, *arguments):
    return measure(DROL, *arguments, "--json", cwd=folder, codes=(0, 3))


def timed(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextmanager
def beijing_project(command=(DROL,)):
    with scratch() as folder:
        measure(*command, "example", "beijing", folder, "--from", (data_folder() / "beijing").resolve(), cwd=folder)
        yield folder


@dataclass(frozen=True)
class Shape:
    """A synthetic network. Each site mixes smooth, stepped and interacting effects in its own proportions."""

    rows: int = 2_000  # per source and period
    features: int = 8
    sources: int = 5
    targets: int = 7
    periods: int = 1
    target_rows: int | None = None

    @property
    def columns(self):
        return [f"x{index}" for index in range(self.features)]

    def site(self, name, period=0, rows=None):
        rows = rows or (self.target_rows if name.startswith("t") and self.target_rows else self.rows)
        own, rng = np.random.default_rng(list(name.encode())), np.random.default_rng([period, *name.encode()])
        X = rng.normal(own.normal(0, 0.15, self.features), size=(rows, self.features))
        effects = [np.sin(2 * X[:, 0]), X[:, 1] * (X[:, 2] > 0), np.abs(X[:, 3]), X[:, 4] > 0.5, X.mean(axis=1)]
        y = own.normal(1, 0.6, len(effects)) @ effects + rng.normal(size=rows)
        start = pd.Timestamp("2010-03-01") + pd.DateOffset(months=3 * period)
        time = pd.date_range(start, start + pd.DateOffset(months=3), rows + 1)[:-1].floor("s")
        return pd.DataFrame(X, columns=self.columns).assign(site=name, time=time, y=y)

    @property
    def sites(self):
        return [f"s{index}" for index in range(self.sources)] + [f"t{index}" for index in range(self.targets)]

    @contextmanager
    def project(self, **config):
        with scratch() as folder:
            (folder / "data").mkdir()
            for period in range(self.periods):
                for site in self.sites:
                    self.site(site, period).to_parquet(folder / f"data/{period}-{site}.parquet")
            columns = {"site": "site", "time": "time", "outcome": "y", "features": self.columns}
            content = {
                "name": "bench",
                "data": "data",
                "columns": columns,
                "sources": self.sites[: self.sources],
                **config,
            }
            (folder / "drol.yaml").write_text(yaml.safe_dump(content))
            yield folder
