"""Puts fitted versions to the gate, and commits a changed history to MLflow and the store."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import cached_property, partial

from drol.checks import contest
from drol.checks.contest import Contest
from drol.errors import DataError, RecordError
from drol.io.registry.mirror import Mirror
from drol.io.registry.tracking import tracker
from drol.io.workspace import Workspace
from drol.method.records import Mixture, SourceModel
from drol.parallel import thread_pool
from drol.project import promotion
from drol.project.history import UNCHECKED, Serving, SiteHistory, Version
from drol.project.ledger import Build, TargetModel
from drol.rows.table import Table


def consider(workspace: Workspace, builds: Sequence[Build], sites: Sequence[str] | None = None) -> None:
    """Offer each build's models for `sites` (default: all), in the workspace's history. Nothing is stored yet."""
    config, now = workspace.config, _now()
    for build in sorted(builds, key=lambda build: build.fit.rank(config.calendar)):
        workspace.add(build)
        targets = [target for target in build.targets if sites is None or target.site in sites]
        targets = [target for target in targets if not workspace.serving(target.site).stopped]
        with thread_pool(config.model.n_jobs) as pool:
            offered = list(pool.map(partial(_offer, workspace, _Trial(workspace, build), now), targets))
        workspace.history = workspace.history.updated(offered)


def _offer(workspace: Workspace, trial: "_Trial", now: datetime, target: TargetModel) -> SiteHistory:
    serving = workspace.serving(target.site)
    doubt = _doubt(workspace, serving, target)
    candidate = Version(target.site, target.mixture, trial.build.fit, now, doubt, target.score)
    return promotion.offer(serving.site, workspace.config, candidate, trial.compare)


def commit(workspace: Workspace, sites: Sequence[str] | None = None) -> int:
    """Mirror the history of `sites` (default: all), then store it. Returns how many versions were registered.

    MLflow goes first: if it is down, nothing has changed and the same command can be given again.
    """
    servings = workspace.servings() if sites is None else list(map(workspace.serving, sites))
    with tracker(workspace.config) as mlflow:
        mirror = Mirror(mlflow, workspace.builds, workspace.servings())
        workspace.history = workspace.history.updated(mirror.update(servings))
    workspace.save()
    return mirror.registered


def move(workspace: Workspace, sites: Sequence[str], change: Callable[[Serving, datetime], SiteHistory]) -> None:
    """Change these sites' histories by hand, and close the alerts that this answers."""
    workspace.history = workspace.history.updated(change(workspace.serving(site), _now()) for site in sites)
    commit(workspace, sites)
    with workspace.alerts_lock:
        alerts = before = workspace.alerts
        for serving in map(workspace.serving, sites):
            name = serving.site.name
            alerts = alerts.silenced(name) if serving.stopped else alerts.cleared(promotion.findings(serving))
        if alerts != before:
            workspace.store.put("alerts", alerts)


def _doubt(workspace: Workspace, serving: Serving, target: TargetModel) -> str:
    if target.rows and target.rows.stand_in:  # the sources overlap with themselves, so go by the site's own periods
        own = [version for version in serving.by_label.values() if not version.fit.forward]
        return own[-1].doubt if own else UNCHECKED
    return workspace.store.get(target.mixture, Mixture).doubt


class _Trial:
    """Compares one build's candidates with their incumbents. Its sources are read once, and only if needed."""

    def __init__(self, workspace: Workspace, build: Build) -> None:
        self.store, self.settings, self.build = workspace.store, workspace.config.settings, build

    def compare(self, candidate: Version, incumbent: Version) -> Contest | None:
        store, target = self.store, self.build.target(candidate.site)
        new = store.robust_model(candidate.mixture)
        try:
            old = store.robust_model(incumbent.mixture)
        except RecordError:
            return None
        explained = contest.explained(new.mixture), contest.explained(old.mixture)
        if target is None or target.rows is None:
            return Contest(explained)
        try:
            if target.rows.fit_labels:
                return Contest(explained, contest.errors_on_labels(new, old, store.table(target.rows.fit_labels)))
            covariates = store.table(target.rows.covariates).sample(contest.ROWS)
            return Contest(explained, contest.errors_on_sources(new, old, self._sources, covariates, self.settings))
        except DataError:  # a feature that was numbers is now text, for one
            return None

    @cached_property
    def _sources(self) -> list[tuple[SourceModel, Table]]:
        samples = [self.store.table(source.sample).sample(contest.ROWS) for source in self.build.sources]
        return list(zip(self.store.source_models(self.build.models), samples, strict=True))


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)
