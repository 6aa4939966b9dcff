"""Runs the drift checks on each site, with the model that serves it."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from functools import cache, partial

import numpy as np

from drol.checks import drift, fit
from drol.checks.findings import Finding
from drol.checks.observed import SiteSeries
from drol.checks.windows import MIN_ROWS, times_of
from drol.errors import DataError
from drol.io.store import model_name
from drol.io.tables.dataset import Dataset
from drol.io.workspace import Workspace
from drol.maths import Array
from drol.maths.folds import YEAR
from drol.method.records import Mixture, SourceModel
from drol.method.robust import RobustModel
from drol.method.weighing import Sources
from drol.names import key
from drol.operations.feeds import check_feed
from drol.operations.recent import Reading, moment_of, seconds
from drol.project.history import Version, active_targets
from drol.rows.table import Table

_PAST_LABELS = 6_000
_MOST_COMPARED = 11  # sources whose errors tell what the weather does


class Monitor:
    def __init__(self, workspace: Workspace) -> None:
        workspace.require_models()
        self.workspace, self.config, self.store = workspace, workspace.config, workspace.store
        self.builds = [build for build in workspace.builds if not build.fit.terms.conflicts(self.config.terms)]
        if not any(build.sources for build in self.builds):
            raise DataError("No period has been fitted here, so there is nothing to check. Run `drol run` first.")
        self.schema = self.builds[-1].schema
        self._held_out, self._served = cache(self._hold_out), cache(self._latest_mixture)
        self._source_labels = cache(self._predicted)

    def check(self, file: Dataset | None = None, due: datetime | None = None) -> list[Finding]:
        """Check the whole of `file`, or the data's last window. Feeds are judged as of when a run was `due`."""
        sites, findings = self._sites(file), []
        seen, impossible = Reading(self.workspace, self.schema, sites, file).observe(due)
        inputs = drift.Inputs(seen) if seen.sites else None
        for site in sites:
            rows = seen.sites.get(site)
            if not file and (feed := check_feed(self.workspace, site, due)):
                findings.append(feed)
            elif rows is None or inputs is None or len(rows.recent) < MIN_ROWS:
                message = f"Only {len(rows.recent) if rows else 0} recent rows, so nothing can be checked."
                findings.append(Finding(site, "recent_rows", "unknown", message))
            else:
                findings += [finding for finding in impossible if finding.site == site]
                findings += self._check_site(rows, inputs)
        return [*(inputs.check_network() if inputs else ()), *findings]

    def _sites(self, file: Dataset | None) -> list[str]:
        """Those in a file; else all that should be delivering. Never one that was retired or removed."""
        config, servings = self.config, self.workspace.servings()
        if file:
            ended = {key(s.site.name) for s in servings if s.stopped and not config.is_source(s.site.name)}
            return [site for site in file.present if key(site) not in ended]
        served = [serving.site.name for serving in servings if serving.champion]
        targets = active_targets(config, self.workspace.history, [*served, *self.workspace.data.present])
        return sorted([*config.sources, *targets], key=key)

    def _check_site(self, rows: SiteSeries, inputs: drift.Inputs) -> Iterator[Finding]:
        site, seen = rows.site, inputs.seen
        windows, time = seen.windows(rows)[0], moment_of((seen.start + seen.end) // 2)
        model, label_check = self._model(site, time), "source_fit" if rows.is_source else "reward"
        yield from inputs.check(rows, partial(self._predict, model, rows.dated) if model else None)
        if model is None:
            yield Finding(site, label_check, "unknown", "No model serves this site's recent rows. Run `drol run`.")
            return
        if version := self.workspace.serving(site).model_at(time):
            rows = _before_fit(rows, version, time)
            yield self._check_weights(version, model, self._as_read_by(model, rows.recent, rows.dated))
        own = (self._source_labels if rows.is_source else self._predicted)(rows, time)
        others = [self._source_labels(source, time) for source in seen.sources[:_MOST_COMPARED] if source is not rows]
        own_errors, *of_sources = (fit.Errors(*each, windows) for each in (own, *others) if each)
        yield fit.check_labels(label_check, own_errors, of_sources)

    def _predicted(self, rows: SiteSeries, time: datetime) -> tuple[SiteSeries, RobustModel] | None:
        """The site's labelled rows, each with its model's prediction. No model has learned from the row it predicts."""
        if (model := self._model(rows.site, time)) is None:
            return None

        def predicted(table: Table, most: int) -> Table:
            table = table.take(~np.isnan(table.outcome)).sample(most)
            own = self._as_read_by(model, table, rows.dated)
            values = model.predict_table(own, held_out=True) if len(own) else np.empty(0)
            return replace(own, features=("prediction",), levels={}, values=values[:, None], time=table.time)

        past = rows.past if np.isfinite(rows.recent.outcome).any() else rows.past.take(slice(0))
        return replace(rows, past=predicted(past, _PAST_LABELS), recent=predicted(rows.recent, _PAST_LABELS)), model

    def _predict(self, model: RobustModel, dated: bool, rows: Table) -> Array:
        return model.predict(self._as_read_by(model, rows, dated))

    def _as_read_by(self, model: RobustModel, rows: Table, dated: bool) -> Table:
        """A model may be older than some of the features."""
        return model.mixture.schema.adopt(rows if dated else replace(rows, time=None), self.schema)

    def _model(self, site: str, time: datetime) -> RobustModel | None:
        if self.config.is_source(site):
            return self._source_alone(site, time)
        version = self.workspace.serving(site).model_at(time)
        return self.store.robust_model(version.mixture) if version else None

    def _latest_mixture(self, time: datetime) -> Mixture | None:
        served = (serving.model_at(time) for serving in self.workspace.servings())
        latest = max(filter(None, served), key=lambda version: version.fit.rank(self.config.calendar), default=None)
        return self.store.get(latest.mixture, Mixture) if latest else None

    def _source_alone(self, site: str, time: datetime) -> RobustModel | None:
        """A source is judged by its own part of what serves the targets, against its own held-out reward."""
        mixture = self._served(time)
        names = [name for source, name in mixture.models.items() if key(source) == key(site)] if mixture else []
        if not mixture or not names:
            return None
        source = self.store.get(model_name(names[0]), SourceModel)
        alone = replace(
            mixture,
            models={source.site: source.fingerprint},
            weights=np.ones(1),
            intercept=0.0,
            detail=0.0,
            link=None,
            pooling=0.0,
            scale=1.0,
            centred=True,
            worst_case_reward=source.outcome_variance - source.residual_variance,
        )
        return RobustModel(alone, (source,))

    def _check_weights(self, version: Version, model: RobustModel, recent: Table) -> Finding:
        """Solve again, for the recent rows, with all else as it was."""
        site, settings = version.site, self.config.settings
        build = next((build for build in self.builds if build.fit.label == version.fit.label), None)
        rows = build.rows_behind(site, version.mixture) if build else None
        outdated = any(name.startswith("model.") for name in version.fit.terms.changes(self.config.terms))
        if not (build and rows) or outdated:
            message = "The model in use is not the latest fit under this config, so its weights are not checked."
            return Finding(site, "weights", "unknown", message)
        labels = self.store.table(rows.fit_labels) if rows.fit_labels else None
        evidence = self._held_out(build.fit.label).evidence(recent.unlabelled(), settings, labels)
        return fit.check_weights(site, model, evidence.combine(build.schema, settings), evidence.models, recent)

    def _hold_out(self, label: str) -> Sources:
        build = next(build for build in self.builds if build.fit.label == label)
        samples = [self.store.table(source.sample) for source in build.sources]
        models, shared = self.store.source_models(build.models), self.store.shared_model(build.shared)
        return Sources.of(models, samples, build.schema, self.config.settings, shared)


def _before_fit(rows: SiteSeries, version: Version, now: datetime) -> SiteSeries:
    """A model that has served for a year is judged by the past it was fitted to, or its decay would become the norm."""
    if not rows.dated or version.fit.reach is None or seconds(now) - seconds(version.fit.reach) < YEAR:
        return rows
    known = rows.past.take(times_of(rows.past) <= seconds(version.fit.reach))
    return replace(rows, past=known) if len(known.labelled()) >= MIN_ROWS else rows
