"""Each target as the report shows it. Every figure is of the model that serves it now."""

from dataclasses import dataclass, field

import pandas as pd

from drol.charts import periods, rows
from drol.checks.evaluation import Score, by_risk
from drol.checks.findings import Trace
from drol.io.registry.run_content import stored_importances
from drol.io.workspace import Workspace
from drol.method.records import Mixture
from drol.operations.measuring import Rivals, measure
from drol.operations.status import SiteStatus
from drol.project.history import Version

_PERIODS = 13
_POINTS = 1_000
_IN_PICTURES = 250  # targets


@dataclass(frozen=True, eq=False)
class Target:
    status: SiteStatus
    version: Version | None = None
    mixture: Mixture | None = None
    rivals: dict[str, float] = field(default_factory=dict)  # RMSE on the labels that the status was measured on
    labels: int = 0
    predictions: str = ""  # this and the next are pictures
    weights: str = ""
    importances: dict[str, float] = field(default_factory=dict)
    score: Score | None = None


def targets(workspace: Workspace, sites: list[SiteStatus]) -> list[Target]:
    """Those that need attention first, and then those with the highest error."""
    rivals, now, found = Rivals(workspace), workspace.config.local_time(), list[Target]()
    for site in sorted(sites, key=lambda site: (not site.alerts, site.role != "target", -(site.rmse or 0))):
        version = workspace.serving(site.site).model_at(now)
        found.append(
            _target(workspace, site, version, rivals, drawn=len(found) < _IN_PICTURES) if version else Target(site)
        )
    return found


def _target(workspace: Workspace, site: SiteStatus, version: Version, rivals: Rivals, *, drawn: bool) -> Target:
    mixture, measured = workspace.store.get(version.mixture, Mixture), measure(workspace, version)
    errors, labels = (rivals.errors(version, measured), len(measured.labels)) if measured else ({}, 0)
    if not drawn:
        return Target(site, version, mixture, errors, labels)
    if measured:
        pairs = measured.predicted, mixture.schema.to_own_units(measured.labels.outcome)
        predictions = (
            rows.against_observed(*pairs) if measured.score.brier is None else rows.calibration(*by_risk(*pairs)[:2])
        )
    else:
        predictions = _predictions_over_time(workspace, version)
    timeline = workspace.serving(site.site).timeline
    timeline = timeline if version in timeline.values() else {**timeline, version.fit.label: version}
    weights = {
        "Serving now" if each == version else name: workspace.store.get(each.mixture, Mixture).weight_by_source
        for name, each in list(timeline.items())[-_PERIODS:]
    }
    build = next((build for build in workspace.builds if build.fit.label == version.fit.label), None)
    bars, shares = periods.weights_bars(pd.DataFrame(weights).T), stored_importances(workspace.store, version, build)
    return Target(
        site, version, mixture, errors, labels, predictions, bars, shares, measured.score if measured else None
    )


def _predictions_over_time(workspace: Workspace, version: Version) -> str:
    """For a site with no labels, on its rows of the latest fitted period."""
    for build in reversed(workspace.builds):
        if not build.fit.forward and (name := build.stored_rows(version.site)):
            model = workspace.store.robust_model(version.mixture)
            own = model.mixture.schema.adopt(workspace.store.table(name).sample(_POINTS), build.schema)
            series, label = pd.Series(model.predict(own), own.time), f"Predicted {workspace.config.columns.outcome}"
            return rows.over_time(Trace.of(label, series, (), None, dated=own.time is not None, usual=None))
    return ""
