"""Small seeded data sets."""

import numpy as np
import pandas as pd

from drol import DRoLRegressor

FEATURES = ["u", "v", "w"]
SLOPES = {"a": (2.0, 0.5, 0.0), "b": (0.5, 2.0, 0.3), "c": (1.0, 1.0, -1.5)}


def site_rows(site, slopes, rows=300, seed=0, shift=0.0, noise=0.5, start="2015-03-01", step="6h"):
    rng = np.random.default_rng([seed, *site.encode()])
    frame = pd.DataFrame(rng.normal(shift, 1, (rows, 3)).round(4), columns=FEATURES)
    outcome = (frame.to_numpy() @ slopes + rng.normal(0, noise, rows)).round(4)
    return frame.assign(site=site, time=pd.date_range(start, periods=rows, freq=step), y=outcome)


def sources(slopes=SLOPES, **options):
    return pd.concat([site_rows(site, slope, **options) for site, slope in slopes.items()], ignore_index=True)


def target(site="t", shift=0.3, **options):
    return site_rows(site, (1.2, 1.2, -0.4), shift=shift, **options)


def network(rows=368, **options):
    """Three sources and two labelled targets; by default, spring 2015."""
    targets = [target("t", rows=rows, **options), target("s", -0.3, rows=rows, **options)]
    return pd.concat([sources(rows=rows, **options), *targets], ignore_index=True)


def fit(rows=None, at=None, features=FEATURES, y_target=None, **settings):
    rows, at = sources() if rows is None else rows, target() if at is None else at
    model = DRoLRegressor(**settings)
    return model.fit(rows[features], rows.y, site=rows.site, time=rows.time, X_target=at[features], y_target=y_target)
