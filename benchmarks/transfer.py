"""The error at sites never seen, level included, against one default LightGBM fitted to all the sources' rows."""

from functools import cache

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.cases import Case, data_folder
from benchmarks.results import main

SEEDS = range(1_000, 1_008)  # defaults were chosen on seeds below these
_SITE_ROWS = 2_000
_LATER = 0.25  # of a draw's span


def draw(frame, seed):
    """Five sources and up to seven targets, cut to about 2,000 rows each."""
    rng = np.random.default_rng(seed)
    if "time" in frame:
        instants = frame.time.drop_duplicates().sort_values()
        start = rng.integers(max(1, len(instants) - _SITE_ROWS))
        frame = frame[frame.time.between(*instants.iloc[start : start + _SITE_ROWS].agg(["min", "max"]))]
    else:
        frame = frame.iloc[rng.permutation(len(frame))].groupby("site").head(_SITE_ROWS).assign(time=None)
    sizes = frame.site.value_counts().sort_index()
    chosen = rng.permutation(sizes.index[sizes >= sizes.median() / 2].to_numpy())[:12]
    return frame[frame.site.isin(chosen)], chosen[:5]


def errors(known, scored, sources, features):
    """One row per target: each method's mean squared error, and the RMSE that drol expected."""
    enough = known.groupby("site").y.transform("size") >= 40
    case = Case.split("", known[enough], features, sources)
    if case.sources.site.nunique() < 2 or not case.targets:
        return
    pooled = LGBMRegressor(verbose=-1).fit(case.sources[features].to_numpy(float), case.sources.y)
    limits, classifiers = (-np.inf, np.inf), {}
    if known.y.isin([0, 1]).all():
        logistic = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1_000))
        limits, classifiers = (0, 1), {"logistic": logistic, "boosted": LGBMClassifier(verbose=-1)}
        for classifier in classifiers.values():
            classifier.fit(case.sources[features], case.sources.y)
    for site, model, alone in zip(case.targets, case.fit(), case.fit(pooling="none"), strict=True):
        rows = scored[scored.site == site]
        if len(rows) >= 20:
            time = rows.time if rows.time.notna().all() else None
            predictions = {
                **{name: each.predict_proba(rows[features])[:, 1] for name, each in classifiers.items()},
                "drol": model.predict(rows[features], time=time),
                "alone": alone.predict(rows[features]),
                "pooled": pooled.predict(rows[features].to_numpy(float)).clip(*limits),
                "constant": case.sources.groupby("site").y.mean().mean(),
            }
            squared = {name: np.mean((rows.y - values) ** 2) for name, values in predictions.items()}
            interval = (
                {} if classifiers else _interval_figures(rows.y, *model.predict_interval(rows[features], time=time).T)
            )
            yield {**squared, **interval, "expected": model.expected_rmse_}


def _interval_figures(outcome, low, high):
    needed = 2 * np.quantile(np.abs(outcome - (low + high) / 2), 0.9)
    return {"covered": outcome.between(low, high).mean(), "width": np.mean(high - low) / needed}


def tasks():
    """Each draw's name and seed, its known and its scored rows, its sources and its features."""
    for path in sorted((data_folder() / "arena").glob("*.parquet")):
        whole = pd.read_parquet(path)
        features = [name for name in whole if name not in ("site", "time", "y")]
        whole = whole.astype(dict.fromkeys([*features, "y"], float))
        for seed in SEEDS:
            frame, sources = draw(whole, seed)
            yield path.stem, seed, frame, frame, sources, features
            if "time" in whole:
                is_later = frame.time > frame.time.quantile(1 - _LATER)
                yield f"{path.stem}, later days", seed, frame[~is_later], frame[is_later], sources, features


@cache
def measured():
    return pd.DataFrame({"task": task, "seed": seed, **row} for task, seed, *rest in tasks() for row in errors(*rest))


def pooled():
    """MSE over pooled LightGBM's. Each site's is first divided by a constant's. Geometric means of 8 draws."""
    results = measured()
    relative = results[["drol", "alone", "pooled"]].div(results.constant, axis=0).groupby([results.task, results.seed])
    columns = {
        f"{site} site{note}": (by_draw[method] / by_draw.pooled)
        for method, note in (("drol", ""), ("alone", ', pooling="none"'))
        for site, by_draw in (("worst", relative.max()), ("mean", relative.mean()))
    }
    logs = np.log(pd.DataFrame(columns)).groupby("task").mean()
    logs.loc["all"] = logs.mean()
    return np.exp(logs)


def expected():
    """The expected RMSE against the realised one, and how often a constant does better, over all those targets."""
    results = measured()
    ratio = results.expected / np.sqrt(results.drol)
    figures = {
        "targets": len(results),
        "median of expected over realised": ratio.median(),
        "median miss": (ratio - 1).abs().median(),
        "within 25%": ((ratio - 1).abs() <= 0.25).mean(),
        "realised over 1.5 times the expected": (ratio < 1 / 1.5).mean(),
        "drol loses to a constant": (results.drol > results.constant).mean(),
        "pooled LightGBM does": (results.pooled > results.constant).mean(),
    }
    return pd.Series(figures).to_frame("measured")


def intervals():
    """90% intervals on the eight sets of numbers. Width is over what the target's own labels would give."""
    results = measured().dropna(subset="covered")
    figures = {
        "targets": len(results),
        "mean coverage": results.covered.mean(),
        "targets covered 80% or more": (results.covered >= 0.8).mean(),
        "median width": results.width.median(),
    }
    return pd.Series(figures).to_frame("measured")


def chances():
    """Mean Brier score at the targets, against two classifiers fitted to all the sources' rows."""
    return (
        measured()
        .dropna(subset="logistic")
        .groupby("task")[["drol", "logistic", "boosted"]]
        .mean()
        .map("{:.4f}".format)
    )


if __name__ == "__main__":
    main(__doc__, [pooled, expected, intervals, chances])
