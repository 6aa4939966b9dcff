"""The paper's studies and drol's own accuracy figures, all with default settings."""

import copy
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks import cases
from benchmarks.cases import Case, score
from benchmarks.recipe import Recipe
from benchmarks.results import main, plot
from drol import Ball, DRoLRegressor
from drol.checks.baselines import Baselines
from drol.datasets.simulation import TARGET_MEAN, simulate
from drol.maths.density_ratio import normalise
from drol.maths.gamma import corrected, correction_column
from drol.method import stages
from drol.method.settings import Settings
from drol.rows.schema import Schema

SEED = 1_000  # defaults were chosen on seeds below this


def fit(draw, **settings):
    return DRoLRegressor(**settings).fit(draw.X, draw.y, site=draw.site, X_target=draw.X_target)


def again(model, X_target, y_target=None, **settings):
    """The same source models under other settings."""
    return copy.copy(model).set_params(**settings).for_target(X_target, y_target)


class Staged:
    """Sources as the stages take them, for what the estimator does not expose."""

    def __init__(self, X, y, site, time=None):
        X, y = pd.DataFrame(X).rename(columns=str), np.asarray(y)
        self.schema, self.settings = Schema(tuple(X.columns)), Settings()
        self.tables = {
            str(name): self.schema.table(
                X[site == name], y[site == name], None if time is None else time[site == name]
            ).labelled()
            for name in np.unique(site)
        }
        self.models = [stages.fit_source(name, rows, self.schema, self.settings) for name, rows in self.tables.items()]

    def encode(self, X):
        return self.schema.encode(pd.DataFrame(X).rename(columns=str))

    def baselines(self):
        return Baselines(list(self.tables.values()), self.models, self.schema, self.settings)


def simulation():
    """Three sources of 2,000 rows, 24 draws. Shortfall from the best attainable worst-case reward; error of Γ."""
    rows = []
    for seed in range(SEED, SEED + 24):
        draw = simulate(seed)
        X, model, recipe = draw.X_target, fit(draw), Recipe(draw.X, draw.y, draw.site).for_target(draw.X_target)
        variants = {
            "drol": model,
            **{f"drol, correction {rule}": again(model, X, correction=rule) for rule in ("none", "full")},
        }
        results = {name: (variant.predict(X), variant.gamma_.to_numpy()) for name, variant in variants.items()}
        results["equal weights"] = (again(model, X, prior=Ball(radius=0), pooling="none").predict(X), np.nan)
        results |= {
            "recipe": (recipe.predict(), recipe.gamma),
            "recipe, plug-in": (recipe.predict(False), recipe.plugin),
        }
        own_plugin = draw.shortfall(results["drol, correction none"][0])
        for name, (prediction, gamma) in results.items():
            shortfall = draw.shortfall(prediction)
            rows.append((name, shortfall, shortfall - own_plugin, np.linalg.norm(gamma - draw.gamma)))
    by_method = pd.DataFrame(rows, columns=["method", "shortfall", "above own plug-in", "error of Γ"]).groupby(
        "method", sort=False
    )
    return by_method.mean().assign(**{"SE of that difference": by_method["above own plug-in"].sem()})


def calibration():
    """100 draws a size: error of the estimated worst-case reward; how often a range holds the true best weight."""
    table = {}
    for size in (500, 2_000, 8_000):
        errors, covered, widths = [], [], []
        for seed in range(SEED, SEED + 100):
            draw = simulate(seed, rows=size)
            model = fit(draw)
            low, high, best = model.diagnostics_.weight_low, model.diagnostics_.weight_high, draw.best_weights
            errors.append(abs(model.worst_case_reward_ / draw.worst_case_reward(model.predict(draw.X_target)) - 1))
            covered.append(np.mean((low - 1e-6 <= best) & (best <= high + 1e-6)))
            widths.append(np.mean(high - low))
        table[f"{size} rows"] = {
            "median relative error": np.median(errors),
            "coverage": np.mean(covered),
            "width": np.mean(widths),
        }
    return pd.DataFrame(table).T


def sources():
    """Worst-case reward against the number of sources: 1,000 rows a source, mean of 12 draws."""
    rows = []
    for count in range(3, 11):
        for seed in range(SEED, SEED + 12):
            draw = simulate(seed, count, 1_000, 10_000)
            staged = Staged(draw.X, draw.y, draw.site)
            target = staged.encode(draw.X_target)
            predictions = {name: predict(target) for name, predict in staged.baselines().for_target(target).items()}
            predictions = {"drol": fit(draw).predict(draw.X_target), **predictions}
            rows.append(
                {"sources": count, **{name: draw.worst_case_reward(values) for name, values in predictions.items()}}
            )
    return plot("sources", pd.DataFrame(rows).groupby("sources").mean(), "worst-case reward")


def correction():
    """Median error of Γ (Frobenius) against rows a source: three sources, 40 draws."""
    rows = []
    for size in (200, 500, 1_000, 2_000, 5_000, 10_000):
        for seed in range(SEED, SEED + 40):
            draw = simulate(seed, rows=size)
            staged, settings = Staged(draw.X, draw.y, draw.site), Settings(correction="full")
            target = staged.encode(draw.X_target).canonical()
            summary = stages.summarise_target("target", target, staged.models, settings)
            estimated, oracle = [], []
            for own, (name, table) in enumerate(staged.tables.items()):
                held = stages.hold_out(name, table, staged.models, staged.schema)
                estimated.append(stages.correct_source(held, summary, target, settings).column)
                ratio = normalise(table.values @ TARGET_MEAN).values
                residual = held.predictions[:, own] - table.outcome
                residual -= np.average(residual, weights=ratio)
                oracle.append(correction_column(held.predictions - summary.centres, residual, ratio, table.group, 1)[0])
            gammas = {"plug-in": summary.plugin}
            gammas |= {
                name: corrected(summary.plugin, np.transpose(columns))
                for name, columns in (("corrected", estimated), ("true ratios", oracle))
            }
            rows.append(
                {"rows a source": size, **{name: np.linalg.norm(gamma - draw.gamma) for name, gamma in gammas.items()}}
            )
    return plot("correction", pd.DataFrame(rows).groupby("rows a source").median(), "error of Γ", logx=True)


def radius():
    """Reward against the prior's radius: four sources, a target that is 0.6 of the first, mean of 20 draws."""
    rows = []
    for seed in range(SEED, SEED + 20):
        draw = simulate(seed, 4, target_rows=5_000)
        truth, X, model = draw.truth @ [0.6, 0.4 / 3, 0.4 / 3, 0.4 / 3], draw.X_target, fit(draw, same_days=False)
        labels = truth + np.random.default_rng(seed).normal(size=len(truth))
        default = score(truth[100:], model.predict(X[100:]))
        for size in (0, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9):
            priors = {"uniform centre": (None, "uniform")}
            priors |= {
                f"{count} labels": (np.where(np.arange(len(X)) < count, labels, np.nan), "labels")
                for count in (20, 50, 100)
            }
            fits = {name: again(model, X, known, prior=Ball(center, size)) for name, (known, center) in priors.items()}
            rows.append(
                {
                    "radius": size,
                    **{name: score(truth[100:], m.predict(X[100:])) for name, m in fits.items()},
                    "no prior": default,
                }
            )
    return plot("radius", pd.DataFrame(rows).groupby("radius").mean(), "reward")


def _site_rewards(case, *, baselines=False):
    """By method, the reward at each target."""
    models, targets = case.fit(), list(case.targets.values())
    rewards = {"drol": case.scores(models)}
    variants = {
        "drol, radius auto": {"prior": Ball(radius="auto")},
        "drol, moment ratios": {"density_ratio": "moments"},
        'drol, pooling="none"': {"pooling": "none"},
        "equal weights": {"prior": Ball(radius=0), "pooling": "none"},
    }
    for name, settings in variants.items():
        rewards[name] = case.scores([again(models[0], target[case.features], **settings) for target in targets])
    recipe = Recipe(*case.arrays())
    rewards["recipe"] = [score(t.y, recipe.for_target(t[case.features].to_numpy(float)).predict()) for t in targets]
    if baselines:
        rows = case.sources
        staged = Staged(
            rows[case.features], rows.y, rows.site.to_numpy(), rows.time.to_numpy("datetime64[s]").astype(int)
        )
        fitted = staged.baselines()
        for target in targets:
            table = staged.encode(target[case.features])
            for name, predict in fitted.for_target(table).items():
                if name != "equal_weights":
                    rewards.setdefault(name.replace("_", " "), []).append(score(target.y, predict(table)))
    return pd.DataFrame(rewards)


def _worst_and_mean(results):
    return pd.DataFrame(
        {
            f"{kind} site": pd.DataFrame([r.agg(how) for r in results]).mean()
            for kind, how in (("worst", "min"), ("mean", "mean"))
        }
    )


def beijing():
    """Seven targets, mean of 16 seasons."""
    results = {case.name: _site_rewards(case, baselines=True) for case in cases.beijing_seasons()}
    worst = pd.DataFrame({name: rewards.min() for name, rewards in results.items()}).T
    plot(
        "beijing",
        worst[["drol", "recipe", "equal weights", "pooled", "group dro"]],
        "worst site's reward",
        rot=60,
        xticks=range(16),
    )
    as_category = [
        pd.DataFrame({"drol, wind as a category": case.scores(case.fit())}) for case in cases.beijing_seasons(["wd"])
    ]
    return pd.concat([_worst_and_mean(results.values()), _worst_and_mean(as_category)])


def nongzhanguan():
    """Reward with 100 labels, which are left out of the score; mean of 5 draws of them."""
    rows = []
    for case in [case for case in cases.beijing_seasons() if "summer" in case.name]:
        target = case.targets["Nongzhanguan"]
        (model,), X, known_rows = replace(case, targets={"": target}).fit(), target[case.features], case.sources
        labelled = DRoLRegressor(prior=Ball("labels"))
        for seed in range(SEED, SEED + 5):
            known = np.random.default_rng(seed).permutation(len(target)) < 100
            fits = {
                "default": model,
                "prior centred on the labels": labelled.fit(
                    known_rows[case.features],
                    known_rows.y,
                    site=known_rows.site,
                    time=known_rows.time,
                    X_target=X,
                    y_target=target.y.where(known),
                ),
                "the labels alone": Case("", case.features, target[known], {"": target}).fit()[0],
            }
            rows.append(
                {
                    "season": case.name,
                    **{name: score(target.y[~known], m.predict(X[~known])) for name, m in fits.items()},
                }
            )
    table = plot("nongzhanguan", pd.DataFrame(rows).groupby("season").mean(), "reward", xticks=range(4))
    return pd.concat([table, table.mean().to_frame("mean").T])


def seoul():
    """Mean of 8 random choices of 5 sources; the other 20 stations are targets."""
    return _worst_and_mean([_site_rewards(case) for case in cases.seoul(8, SEED)])


def solar():
    """Mean of 12 random choices of 5 sources; the other 7 sites are targets."""
    return _worst_and_mean([_site_rewards(case) for case in cases.solar(12, SEED)])


if __name__ == "__main__":
    main(__doc__, [simulation, calibration, sources, correction, radius, beijing, nongzhanguan, seoul, solar])
