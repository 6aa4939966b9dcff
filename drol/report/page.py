"""Gathers what the store knows into one page, with no script and nothing fetched."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from drol.checks.evaluation import METHODS, Evaluation, comparable, score_rows, summary_table
from drol.checks.verdict import figure, verdict
from drol.errors import DataError
from drol.io.store import Store, evaluation_name
from drol.io.workspace import Workspace
from drol.method.notes import ASSUMPTION
from drol.method.records import Mixture
from drol.project.history import Version

_PERIODS = 16
_SOURCES_PER_TARGET = 8
_TARGETS_IN_DETAIL = 60
_RECENT = 40


@dataclass(frozen=True)
class LineChart:
    """Series over periods, with positions as shares of the plot's width and height."""

    periods: list[tuple[float, str]]
    ticks: list[tuple[float, str]]
    series: dict[str, list[tuple[float, float]]]


def render(workspace: Workspace) -> str:
    workspace.require_models()
    config, store = workspace.config, workspace.store
    servings = [serving for serving in workspace.servings() if serving.champion]
    if not servings:
        raise DataError("No site is being served, so there is nothing to report. See `drol status`.")
    champions = {serving.site.name: serving.champion for serving in servings}
    versions = {serving.site.name: serving.by_label for serving in servings}
    fits = {label: version.fit for by_label in versions.values() for label, version in by_label.items()}
    in_order = sorted(fits.values(), key=lambda fit: fit.rank(config.calendar))
    shown = ([fit for fit in in_order if not fit.forward] or in_order)[-_PERIODS:]
    periods, latest = [fit.label for fit in shown], shown[-1]
    latest_versions = {site: by_label[latest.label] for site, by_label in versions.items() if latest.label in by_label}
    current = {site: store.get(version.mixture, Mixture) for site, version in latest_versions.items()}
    in_use = {version.mixture for serving in workspace.servings() for version in serving.by_label.values()}
    stored = [store.find(evaluation_name(fit.period), Evaluation) for fit in shown]
    evaluations = comparable([found for found in stored if found and in_use.issuperset(found.mixtures)])
    weights = pd.DataFrame({site: mixture.diagnostics()["weight"] for site, mixture in current.items()}).fillna(0.0)
    decisions = [
        (decision, serving.site.find(decision.on))
        for serving in workspace.servings()
        for decision in serving.site.decisions
        if decision.verdict != "recorded"
    ]
    environment = Environment(
        loader=PackageLoader("drol.report"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["figure"] = figure
    return environment.get_template("page.html").render(
        config=config,
        assumption=ASSUMPTION,
        names=METHODS,
        latest=latest,
        builds=workspace.builds[::-1][:_RECENT],
        periods=periods,
        current=current,
        latest_versions=latest_versions,
        weights=weights,
        champions=champions,
        histories={site: _history(store, periods, versions[site]) for site in list(current)[:_TARGETS_IN_DETAIL]},
        diagnostics={site: _diagnostics(mixture) for site, mixture in list(current.items())[:_TARGETS_IN_DETAIL]},
        verdict=verdict(evaluations) if evaluations else None,
        methods=summary_table(evaluations).to_dict("index") if evaluations else {},
        chart=_worst_site_chart(evaluations) if len(evaluations) > 1 else None,
        decisions=sorted(decisions, key=lambda pair: pair[0].at)[::-1][:_RECENT],
        alerts=workspace.alerts.alerts[::-1][:_RECENT],
    )


def _history(store: Store, periods: list[str], by_label: dict[str, Version]) -> dict[str, Any]:
    """The heaviest sources' (weight, low, high) in each period, and what the others hold together."""
    mixtures = {label: store.get(by_label[label].mixture, Mixture) for label in periods if label in by_label}
    frames = {label: mixture.diagnostics() for label, mixture in mixtures.items()}
    table = pd.concat(frames, names=["period"])[["weight", "weight_low", "weight_high"]]
    order = table["weight"].groupby("source").sum().sort_values(ascending=False, kind="stable").index
    top, rest = order[:_SOURCES_PER_TARGET], order[_SOURCES_PER_TARGET:]
    rows = {source: table.xs(source, level="source").T.to_dict("list") for source in top}
    others = table["weight"][table.index.isin(rest, level="source")].groupby("period").sum().to_dict()
    pooling, highest = {label: mixture.pooling for label, mixture in mixtures.items()}, table["weight_high"].max()
    return {"rows": rows, "rest": len(rest), "others": others, "top": max(highest, 0.05), "pooling": pooling}


def _diagnostics(mixture: Mixture) -> dict[str, dict[str, Any]]:
    return mixture.diagnostics().sort_values("weight", ascending=False, kind="stable").to_dict("index")


def _worst_site_chart(evaluations: list[Evaluation]) -> LineChart:
    worst = pd.DataFrame(score_rows(evaluations)).pivot_table("reward", "period", "method", "min", sort=False)
    worst = worst.dropna(axis=1).drop(columns="constant", errors="ignore")
    low, high = min(0.0, worst.min().min()), max(0.0, worst.max().max())
    step = 10 ** np.floor(np.log10((high - low) or 1))
    step *= next(factor for factor in (0.2, 0.5, 1, 2) if (high - low) / (step * factor) <= 6)
    ticks = step * np.arange(np.floor(low / step), max(np.ceil(high / step), np.floor(low / step) + 1) + 1)
    across = (np.arange(len(worst)) + 0.5) / len(worst)

    def height(values: Any) -> Any:
        return (values - ticks[0]) / (ticks[-1] - ticks[0])

    return LineChart(
        periods=list(zip(across, worst.index, strict=True)),
        ticks=[(height(tick), f"{tick:.3g}") for tick in ticks],
        series={method: list(zip(across, height(worst[method]), strict=True)) for method in worst},
    )
