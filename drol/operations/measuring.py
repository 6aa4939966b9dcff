"""One version's error on its site's stored labels, and that of the two plain rivals on the same labels."""

from dataclasses import dataclass
from functools import cache

from drol.checks.baselines import Predictor, constant, default_lightgbm
from drol.checks.comparison import Site, score_rival
from drol.checks.evaluation import Score, score_model
from drol.errors import DrolError
from drol.io.workspace import Workspace
from drol.maths import Array
from drol.method.records import Mixture
from drol.project.history import Version
from drol.rows.table import Table

_SCORED_ROWS = 2_000
_RIVAL_ROWS = 200_000


@dataclass(frozen=True, eq=False)
class Measured:
    period: str  # of the labels
    mixture: Mixture
    labels: Table
    predicted: Array  # in the outcome's units
    score: Score


def measure(workspace: Workspace, version: Version) -> Measured | None:
    """On the labels of the version's own period, else of one that it learned from, else the latest."""
    fit = version.fit
    by_preference = sorted(workspace.builds, key=lambda b: (b.fit.period == fit.period, b.fit.period in fit.trained_on))
    for build in reversed(by_preference):
        target = build.target(version.site)
        if target and target.rows and target.rows.score_labels:
            try:
                model = workspace.store.robust_model(version.mixture)
                labels = workspace.store.table(target.rows.score_labels).sample(_SCORED_ROWS)
                labels = model.mixture.schema.adopt(labels, build.schema)
            except DrolError:  # `drol predict` names a damaged record
                break
            return Measured(build.fit.period, model.mixture, labels, model.predict(labels), score_model(model, labels))
    return None


class Rivals:
    """A constant and a default LightGBM, from the stored rows of the fit that a version belongs to."""

    def __init__(self, workspace: Workspace) -> None:
        self._store, self._builds = workspace.store, {build.fit.label: build for build in workspace.builds}
        self._fitted = cache(self._fit)

    def errors(self, version: Version, measured: Measured) -> dict[str, float]:
        """By rival, the RMSE. None has one if a later fit has replaced the rows."""
        build = self._builds.get(version.fit.label)
        if not (rows := build.rows_behind(version.site, version.mixture) if build else None):
            return {}
        known = self._store.table(rows.fit_labels) if rows.fit_labels else None
        site, rivals = Site(version.site, measured.labels, measured.labels, known), self._fitted(version.fit.label)
        return {
            name: score_rival(measured.mixture, site, each, on_model_scale=False).rmse for name, each in rivals.items()
        }

    def _fit(self, label: str) -> dict[str, Predictor]:
        build = self._builds[label]
        rows = [self._store.table(source.sample).sample(_RIVAL_ROWS // len(build.sources)) for source in build.sources]
        return {"pooled": default_lightgbm(rows, build.schema), "constant": constant(rows, build.schema)}
