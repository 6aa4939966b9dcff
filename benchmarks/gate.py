"""The promotion gate on real data: its decisions beside what the targets' own labels then showed."""

import io
import logging
from contextlib import redirect_stderr, redirect_stdout

import numpy as np
import pandas as pd
import yaml

from benchmarks.cases import data_folder
from benchmarks.commands import scratch
from benchmarks.results import main
from drol.datasets import beijing
from drol.io.workspace import Workspace
from drol.project.config import load_config
from drol.project.periods import Calendar
from flows import cli
from flows.servers.services import prefect_api

FEATURES = {
    "seoul": ["Present_Tmax", "LDAPS_RHmin", "LDAPS_Tmax_lapse", "LDAPS_WS", "LDAPS_LH", "LDAPS_CC2", "LDAPS_PPT2"],
    "solar": ["Humidity", "AmbientTemp", "Wind.Speed", "Cloud.Ceiling", "Hour"],
}
# What is done to the labels, and whether at one source or at all.
FAULTS = {
    "none": (lambda y, rng: y, 1),
    "one source times 1,000": (lambda y, rng: 1000 * y, 1),
    "one source in °F": (lambda y, rng: 1.8 * y + 32, 1),
    "one source shuffled": (lambda y, rng: rng.permutation(y), 1),
    "all sources shuffled": (lambda y, rng: rng.permutation(y), 5),
}


def data_sets():
    """Each as columns site, time, y and features."""
    folder = data_folder()
    air = beijing.load(str(folder / "beijing")).rename(columns={"station": "site", "timestamp": "time"})
    yield "beijing", air[["site", "time", *beijing.FEATURES]].assign(y=np.log1p(air[beijing.OUTCOME]))
    seoul = pd.read_csv(folder / "seoul/temperature.csv").dropna(subset="station")
    when = pd.to_datetime(seoul.Date, dayfirst=True)
    yield (
        "seoul",
        seoul[FEATURES["seoul"]].assign(site=seoul.station.astype(int).astype(str), time=when, y=seoul.Next_Tmax),
    )
    solar = pd.read_csv(folder / "solar/Pasion et al dataset.csv")
    when = pd.to_datetime(solar.Date.astype(str))
    yield "solar", solar[FEATURES["solar"]].assign(site=solar.Location, time=when, y=solar.PolyPwr)


class Replay:
    """A project with five random sources, run through the commands in this process."""

    def __init__(self, folder, rows, period, seed):
        self.folder, self.rows = folder, rows.dropna(subset="y")
        self.sources = list(np.random.default_rng(seed).choice(sorted(rows.site.unique()), 5, replace=False).tolist())
        features = [name for name in rows if name not in ("site", "time", "y")]
        columns = {"site": "site", "time": "time", "outcome": "y", "features": features}
        config = {"name": "gate", "data": "rows.parquet", "columns": columns, "sources": self.sources, "period": period}
        (folder / "drol.yaml").write_text(yaml.safe_dump(config))

    def run(self, rows, *arguments):
        rows.to_parquet(self.folder / "rows.parquet")
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            cli.main([*arguments, "-c", str(self.folder)])
        return {serving.site.name: serving for serving in Workspace(load_config(self.folder)).servings()}

    def decisions(self, before, after, later):
        """For each new candidate: whether it was held back, and its RMSE over the incumbent's on `later` rows."""
        store = Workspace(load_config(self.folder)).store
        for site, own in later.groupby("site"):
            if site in before and before[site].champion and before[site].champion != after[site].newest:
                new, old = (store.robust_model(v.mixture) for v in (after[site].newest, before[site].champion))
                predictions = [
                    model.predict(model.mixture.schema.encode(own).at(own.time.to_numpy())) for model in (new, old)
                ]
                errors = [np.sqrt(np.mean((prediction - own.y) ** 2)) for prediction in predictions]
                yield {"held": after[site].is_held_back, "ratio": errors[0] / errors[1]}


def seasons(sets=None):
    """Untouched data, a season at a time: each forward candidate against the champion, on the season that follows."""
    found, calendar = [], Calendar()
    for name, rows in sets or data_sets():
        with scratch() as folder:
            replay, before = Replay(folder, rows, "season", 1), {}
            periods = calendar.of(replay.rows.time.to_numpy())
            for period in np.unique(periods)[-13:-1]:
                after = replay.run(replay.rows, "run", "--period", calendar.name(period))
                later = replay.rows[periods == period + 1]
                found += [{"data": name, **row} for row in replay.decisions(before, after, later)]
                before = after
    return _summary(pd.DataFrame(found), "data")


def refits(sets=None):
    """`period: all`, fitted on the first 60% of the time and again on 80%, with a fault. Scored on the rest."""
    found = []
    for _, rows in sets or data_sets():
        first, second = rows.time.quantile([0.6, 0.8])
        for fault, (change, count) in FAULTS.items():
            with scratch() as folder:
                replay, rng = Replay(folder, rows, "all", 2), np.random.default_rng(0)
                before = replay.run(replay.rows[replay.rows.time < first], "run")
                more = replay.rows[replay.rows.time < second].copy()
                for source in replay.sources[:count]:
                    more.loc[more.site == source, "y"] = change(more.y[more.site == source].to_numpy(), rng)
                after, later = replay.run(more, "run"), replay.rows[replay.rows.time >= second]
                found += [{"fault": fault, **row} for row in replay.decisions(before, after, later)]
    return _summary(pd.DataFrame(found), "fault")


def _summary(found, by):
    found = found.assign(needless=found.held & (found.ratio < 1), harmful=~found.held & (found.ratio > 1.5)).groupby(
        by, sort=False
    )
    columns = {
        "candidates": found.size(),
        "median RMSE over the incumbent's": found.ratio.median(),
        "held back": found.held.sum(),
        "held back, yet better": found.needless.sum(),
        "promoted, yet over 1.5 times worse": found.harmful.sum(),
    }
    return pd.DataFrame(columns)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with scratch() as home:
        Replay(home, pd.DataFrame({"site": list("abcde"), "x": 0, "y": 0}), "all", 0)
        with prefect_api(load_config(home)) as wait:  # one server for every run
            wait()
            main(__doc__, [seasons, refits])
