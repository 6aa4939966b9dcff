"""Public data as they would have arrived: one period at a time, with a run after each."""

import shutil
from contextlib import contextmanager

import numpy as np
import pandas as pd
import yaml

from benchmarks.cases import data_folder
from benchmarks.commands import beijing_project, drol, scratch
from drol.project.config import load_config
from drol.project.periods import Calendar

_SEASONS = 16
_FIRST_YEARS = 4  # of monthly rows, before a source has enough for a fit


@contextmanager
def arena_project(name, seed):
    """Five sources and seven targets: 16 seasons of daily rows, or year after year of monthly ones."""
    rng, rows = np.random.default_rng(seed), pd.read_parquet(data_folder() / f"arena/{name}.parquet")
    monthly = rows.groupby("site").time.diff().median() > pd.Timedelta(days=20)
    calendar = Calendar("year" if monthly else "season")
    period = calendar.of(rows.time.to_numpy())
    if monthly:
        period = np.maximum(period, period.min() + _FIRST_YEARS)
    else:
        first = rng.integers(period.min() + 8, period.max() - _SEASONS)
        chosen = (first <= period) & (period < first + _SEASONS)
        rows, period = rows[chosen], period[chosen]
    at_first = rows.site[period == period.min()].value_counts().sort_index()
    sites = rng.permutation(at_first.index[at_first >= 36].to_numpy())[:12].tolist()
    features = [column for column in rows if column not in ("site", "time", "y")]
    config = {
        "name": name,
        "data": "data",
        "columns": {"site": "site", "time": "time", "outcome": "y", "features": features},
        "sources": sites[:5],
        "period": "all" if monthly else "season",
    }
    with scratch() as folder:
        (folder / "data").mkdir()
        (folder / "drol.yaml").write_text(yaml.safe_dump(config))
        for number, own in rows.groupby(period):
            own[own.site.isin(sites)].to_parquet(folder / f"data/{calendar.name(number)}.parquet", index=False)
        yield folder


def arrivals(name, seed=0):
    """Yields the config and each next period's file, which is not in the data yet. All before it were run."""
    with beijing_project() if name == "beijing" else arena_project(name, seed) as folder:
        config = load_config(folder)
        calendar = Calendar("year") if config.period == "all" else config.calendar
        waiting = (folder / "data").rename(folder / "waiting")
        first, *others = sorted(waiting.iterdir(), key=lambda file: calendar.parse(file.stem))
        (folder / "data").mkdir()
        for latest, following in zip([first, *others], others, strict=False):
            shutil.copy(latest, folder / "data")
            drol(folder, "run")
            yield config, following
