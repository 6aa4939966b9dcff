"""The public data sets, cut into cases of sources and targets. DROL_TEST_DATA names their folder."""

import os
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from drol import DRoLRegressor, DrolWarning
from drol.datasets import beijing
from drol.maths.reward import reward_terms
from drol.project.periods import Calendar

warnings.simplefilter("ignore", DrolWarning)


def data_folder():
    if "DROL_TEST_DATA" not in os.environ:
        raise SystemExit("Set DROL_TEST_DATA to the folder of public data; docs/accuracy.md says what it holds.")
    return Path(os.environ["DROL_TEST_DATA"])


def score(outcome, prediction):
    return reward_terms(np.asarray(outcome), prediction, centred=True).mean()


@dataclass
class Case:
    """Frames with the columns `site`, `time`, `y` and the features."""

    name: str
    features: list
    sources: pd.DataFrame
    targets: dict

    @classmethod
    def split(cls, name, frame, features, sources):
        is_source = frame.site.isin(sources)
        return cls(name, features, frame[is_source], dict(iter(frame[~is_source].groupby("site"))))

    def fit(self, **settings):
        """One fitted estimator per target."""
        rows, (first, *others) = self.sources, self.targets.values()
        model = DRoLRegressor(**settings)
        time = rows.time if rows.time.notna().any() else None
        model.fit(rows[self.features], rows.y, site=rows.site, time=time, X_target=first[self.features])
        return [model, *(model.for_target(target[self.features]) for target in others)]

    def scores(self, models):
        return [score(t.y, m.predict(t[self.features])) for m, t in zip(models, self.targets.values(), strict=True)]

    def arrays(self):
        """The sources as the published recipe takes them: each site's labels centred on their own mean."""
        centred = self.sources.y - self.sources.groupby("site").y.transform("mean")
        return self.sources[self.features].to_numpy(float), centred.to_numpy(), self.sources.site.to_numpy()


@cache
def beijing_rows():
    frame = (
        beijing.load(str(data_folder() / "beijing")).dropna().rename(columns={"station": "site", "timestamp": "time"})
    )
    angle = frame.wd.map(beijing.COMPASS.index) * np.pi / 8
    period = Calendar().of(frame.time.to_numpy())
    return frame.assign(y=np.log1p(frame[beijing.OUTCOME]), wd_sin=np.sin(angle), wd_cos=np.cos(angle), period=period)


def beijing_seasons(wind=("wd_sin", "wd_cos")):
    features = [*beijing.FEATURES[:-1], *wind]
    return [
        Case.split(Calendar().name(period), rows, features, beijing.SOURCES)
        for period, rows in beijing_rows().groupby("period")
    ]


def seoul(draws, seed):
    frame = pd.read_csv(data_folder() / "seoul/temperature.csv")
    features = ["Present_Tmax", *frame.filter(like="LDAPS")]
    frame = frame.assign(site=frame.station, time=pd.to_datetime(frame.Date, dayfirst=True), y=frame.Next_Tmax)
    return _random_sources(frame, features, draws, seed)


def solar(draws, seed):
    frame = pd.read_csv(next((data_folder() / "solar").glob("*.csv")))
    features = ["Humidity", "AmbientTemp", "Wind.Speed", "Cloud.Ceiling", "Hour", "Month"]
    frame = frame.assign(site=frame.Location, time=pd.to_datetime(frame.Date.astype(str)), y=frame.PolyPwr)
    return _random_sources(frame, features, draws, seed)


def _random_sources(frame, features, draws, seed):
    frame = frame[["site", "time", "y", *features]].dropna()
    rng, sites = np.random.default_rng(seed), sorted(frame.site.unique())
    return [Case.split(str(draw), frame, features, rng.choice(sites, 5, replace=False)) for draw in range(draws)]
