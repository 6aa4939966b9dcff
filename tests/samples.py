"""Small seeded data sets."""

import numpy as np
import pandas as pd

from drol import DRoLRegressor

FEATURES = ["u", "v", "w"]
SLOPES = {"a": (2.0, 0.5, 0.0), "b": (0.5, 2.0, 0.3), "c": (1.0, 1.0, -1.5)}
SLOPE = (1.2, 1.2, -0.4)
AGREEING = dict.fromkeys("abcde", SLOPE)
FAULTS = {
    "times 1000": lambda y: 1000 * y,
    "over 1000": lambda y: y / 1000,
    "fahrenheit": lambda y: 1.8 * y + 32,
    "shuffled": lambda y: np.random.default_rng(0).permutation(y),
    "constant": lambda y: 0 * y + 3,
}


def site_rows(site, slopes, rows=300, seed=0, shift=0.0, noise=0.5, start="2015-03-01", step="6h"):
    rng = np.random.default_rng([seed, *site.encode()])
    frame = pd.DataFrame(rng.normal(shift, 1, (rows, 3)).round(4), columns=FEATURES)
    outcome = (frame.to_numpy() @ slopes + rng.normal(0, noise, rows)).round(4)
    return frame.assign(site=site, time=pd.date_range(start, periods=rows, freq=step), y=outcome)


def sources(slopes=SLOPES, **options):
    return pd.concat([site_rows(site, slope, **options) for site, slope in slopes.items()], ignore_index=True)


def target(site="t", shift=0.3, **options):
    return site_rows(site, SLOPE, shift=shift, **options)


def network(rows=368, **options):
    """Three sources and two labelled targets; by default, spring 2015."""
    targets = [target("t", rows=rows, **options), target("s", -0.3, rows=rows, **options)]
    return pd.concat([sources(rows=rows, **options), *targets], ignore_index=True)


def spoiled(rows, site, fault, since="1900"):
    rows, chosen = rows.copy(), (rows.site == site) & (rows.time >= since)
    rows.loc[chosen, "y"] = FAULTS[fault](rows.y[chosen])
    return rows


def weather(sites, days):
    """Hourly sites that share their features and each day's surprise, which only the features' exact values tell."""
    rng = np.random.default_rng(0)
    common = np.repeat(rng.normal(size=(days, 4)), 24, axis=0)
    parts = [site_rows(site, (0, 0, 0), 24 * days, noise=0.2, step="h") for site in sites]
    for own in parts:
        own[FEATURES] = common[:, :3] + 0.02 * own[FEATURES]
        own["y"] += 2 * own.u + common[:, 3]
    return pd.concat(parts, ignore_index=True)


def shocked(sites="abcdet", rows=900, size=2.0, start="2015-03-01", **options):
    """Hourly sites with features of their own, and one shock an hour that no feature tells."""
    parts = [site_rows(site, SLOPE, rows, noise=0.3, step="h", start=start, **options) for site in sites]
    shock = np.random.default_rng(list(start.encode())).normal(0, size, rows)
    return pd.concat([own.assign(y=own.y + shock + at / 10) for at, own in enumerate(parts)], ignore_index=True)


def seasonal(site, days=800, swing=3.0):
    own = site_rows(site, (1, 0, 0), 4 * days)
    summer, clock = np.sin(2 * np.pi * own.time.dt.day_of_year / 365), own.time.dt
    return own.assign(y=own.y + swing * (summer * (1 + own.v) + (clock.hour == 12) - (clock.day_of_week > 4)))


def rmse(prediction, rows):
    return float(np.sqrt(np.mean((np.asarray(prediction) - rows.y.to_numpy()) ** 2)))


def fit(rows=None, at=None, features=FEATURES, y_target=None, **settings):
    rows, at = sources() if rows is None else rows, target() if at is None else at
    model = DRoLRegressor(**settings)
    return model.fit(rows[features], rows.y, site=rows.site, time=rows.time, X_target=at[features], y_target=y_target)
