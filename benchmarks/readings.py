"""What the sources' readings at the same time add. The paper's figures use none."""

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor

from benchmarks import cases, transfer
from benchmarks.cases import Case, score
from benchmarks.results import main


def _predictions(model, features, rows, given):
    """At one target's `rows`, from the sources' `given` rows."""
    live = model.with_readings(given[features], given.y, site=given.site, time=given.time)
    same_time = rows.time.map(given.groupby("time").y.mean()).fillna(given.y.mean())
    return live, {
        "with readings": live.predict(rows[features], time=rows.time),
        "without": model.predict(rows[features], time=rows.time),
        "mean of the readings": same_time.to_numpy(),
    }


def beijing():
    """Reward at the seven targets, mean of 16 seasons."""
    seasons = []
    for case in cases.beijing_seasons():
        rewards = [
            {
                name: score(rows.y, values)
                for name, values in _predictions(model, case.features, rows, case.sources)[1].items()
            }
            for model, rows in zip(case.fit(), case.targets.values(), strict=True)
        ]
        seasons.append(pd.DataFrame(rewards).agg(["min", "mean"]).rename({"min": "worst site", "mean": "mean site"}))
    return pd.concat(seasons).groupby(level=0, sort=False).mean().T


def _errors(known, scored, sources, features):
    case = Case.split("", known[known.groupby("site").y.transform("size") >= 40], features, sources)
    if case.sources.site.nunique() < 2 or not case.targets:
        return
    pooled = LGBMRegressor(verbose=-1).fit(case.sources[features].to_numpy(float), case.sources.y)
    for site, model in zip(case.targets, case.fit(), strict=True):
        if len(rows := scored[scored.site == site]) >= 20:
            live, predictions = _predictions(model, features, rows, scored[scored.site.isin(sources)])
            predictions["pooled"] = pooled.predict(rows[features].to_numpy(float))
            scale = np.mean((rows.y - case.sources.groupby("site").y.mean().mean()) ** 2)
            found = {name: np.mean((rows.y - values) ** 2) / scale for name, values in predictions.items()}
            if not known.y.isin([0, 1]).all():
                (low, high), plain = (each.predict_interval(rows[features], time=rows.time).T for each in (live, model))
                found |= {
                    "covered": rows.y.between(low, high).mean(),
                    "width": np.mean(high - low) / np.diff(plain, axis=0).mean(),
                }
            yield found


def networks():
    """The mean site's MSE over pooled LightGBM's; the 90% intervals' coverage, and their width over the plain ones'."""
    results = pd.DataFrame(
        {"task": task, "seed": seed, **row}
        for task, seed, known, *rest in transfer.tasks()
        if known.time.notna().all()
        for row in _errors(known, *rest)
    )
    draws = results.groupby(["task", "seed"]).mean()
    logs = np.log(draws[["without", "with readings", "mean of the readings"]].div(draws.pooled, axis=0))
    table = np.exp(logs.groupby("task").mean()).join(draws[["covered", "width"]].groupby("task").mean())
    table.loc["all"] = [*np.exp(logs.mean()), *draws[["covered", "width"]].mean()]
    return table


if __name__ == "__main__":
    main(__doc__, [beijing, networks])
