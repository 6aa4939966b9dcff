"""Pairs each site's recent rows with the stored rows and models that the drift checks compare them to."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cache

import numpy as np

from drol import limits
from drol.checks import drift
from drol.checks.drift import Finding
from drol.errors import DataError
from drol.io.store import model_name
from drol.io.tables.dataset import Dataset
from drol.io.tables.site_rows import SiteRows
from drol.io.workspace import Workspace
from drol.maths.folds import DAY, YEAR
from drol.method.records import Mixture, RobustModel, SourceModel
from drol.method.weighing import Sources
from drol.names import key
from drol.project.history import Version, active_targets
from drol.rows.schema import Schema
from drol.rows.table import Table, stack

_SEASON_SLACK = 20 * DAY  # days either side of the window that still count as the same time of year
_REFERENCE_YEARS = 3


class Monitor:
    def __init__(self, workspace: Workspace) -> None:
        workspace.require_models()
        self.workspace, self.config, self.store = workspace, workspace.config, workspace.store
        self.builds = [build for build in workspace.builds if not build.fit.terms.conflicts(self.config.terms)]
        self.closed = [build for build in self.builds if not build.fit.forward and build.sources]
        if not self.closed:
            raise DataError(
                "No period has been fitted here, so there is nothing to compare with. Run `drol run` first."
            )
        self._held_out, self._served = cache(self._hold_out), cache(self._latest_mixture)

    def check(self, data: Dataset, end: datetime | None, *, whole: bool) -> list[Finding]:
        """Check the `monitor_days` before `end` (default: the data's end), or the `whole` of a file."""
        config, calendar = self.config, self.config.calendar
        windowed = bool(config.columns.time) and not whole
        end = end if end and windowed else data.extent.end
        start = end - timedelta(days=config.monitor_days) if windowed else data.start
        middle = start + (end - start) / 2
        periods = [p for p in data.periods if calendar.containing(start) <= p <= calendar.containing(end)]
        models = {site: self._model(site, middle) for site in self._sites(data, whole=whole)}
        # Each site is read as its own model reads it, whatever features the config has gained since.
        schemas = {site: model.mixture.schema if model else self.builds[-1].schema for site, model in models.items()}
        rows: dict[str, SiteRows] = {}
        for schema in {repr(schema): schema for schema in schemas.values()}.values():
            alike = [site for site in schemas if schemas[site] == schema]
            rows |= {key(part.site): part for part in data.read(periods, alike, schema, require_labels=False)}
        findings: list[Finding] = []
        for site, model in models.items():
            part = rows.get(key(site))
            if part is not None and part.time is not None and windowed:
                part = part.take((part.time > np.datetime64(start)) & (part.time <= np.datetime64(end)))
            if part is None or len(part) < drift.MIN_ROWS:
                count, since = len(part) if part else 0, f" since {start:%Y-%m-%d}" if windowed else ""
                message = f"Only {count} rows{since}, so nothing can be checked. See that this site's feed is running."
                findings.append(Finding(site, "recent_rows", "unknown", message))
            else:
                findings += self._check_site(part, schemas[site], model, middle)
        return findings

    def _sites(self, data: Dataset, *, whole: bool) -> list[str]:
        """Those in a file; else all that should be delivering. Never one that was retired or removed."""
        config, servings = self.config, self.workspace.servings()
        if whole:
            ended = {key(s.site.name) for s in servings if s.stopped and not config.is_source(s.site.name)}
            return [site for site in data.present if key(site) not in ended]
        served = [serving.site.name for serving in servings if serving.champion]
        targets = active_targets(config, self.workspace.history, [*served, *data.present])
        return sorted([*config.sources, *targets], key=key)

    def _check_site(
        self, rows: SiteRows, schema: Schema, model: RobustModel | None, time: datetime
    ) -> Iterator[Finding]:
        site, outcome = rows.site, self.config.columns.outcome
        impossible = np.isinf(rows.clean.select_dtypes("number"))
        if schema.transform == "log1p":
            impossible[outcome] |= rows.clean[outcome] < 0
        for name, count in impossible.sum().items():
            if count:
                yield Finding(
                    site, "inputs", "alert", f"{name!r} has {count} impossible values. Correct them.", str(name)
                )
        rows = replace(rows, clean=rows.clean.mask(impossible.reindex(columns=rows.clean.columns, fill_value=False)))
        recent = rows.table(schema, outcome).canonical().sample(limits.TARGET_SAMPLE_ROWS)
        reference, like = self._reference(site, recent, schema)
        if reference is None:
            yield Finding(
                site, "inputs", "unknown", "No rows of this site are stored to compare with. Onboard it first."
            )
        else:
            yield from drift.check_inputs(site, recent, reference, model, like=like)

        is_source = self.config.is_source(site)
        label_check, labels = "source_fit" if is_source else "reward", recent.take(~np.isnan(recent.outcome))
        if model is None:
            yield Finding(site, label_check, "unknown", "No model serves this site's recent rows. Run `drol run`.")
            return
        if version := self.workspace.serving(site).model_at(time):
            yield self._check_weights(version, model, recent)
        if len(labels) < limits.MIN_SOURCE_ROWS:
            yield Finding(
                site, label_check, "unknown", f"Only {len(labels)} recent labels, so the fit cannot be checked."
            )
            return
        usual_error = max(source.residual_variance for source in model.sources)
        prediction = model.predict_table(labels, held_out=is_source)
        yield drift.check_labels(site, label_check, model, labels, prediction, usual_error)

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
        target = build.target(site) if build else None
        outdated = any(name.startswith("model.") for name in version.fit.terms.changes(self.config.terms))
        if not (build and target and target.rows) or target.mixture != version.mixture or outdated:
            message = "The model in use is not the latest fit under this config, so its weights are not checked."
            return Finding(site, "weights", "unknown", message)
        labels = self.store.table(target.rows.fit_labels) if target.rows.fit_labels else None
        evidence = self._held_out(build.fit.label).evidence(recent.unlabelled(), settings, labels)
        return drift.check_weights(site, model, evidence.combine(build.schema, settings), recent)

    def _hold_out(self, label: str) -> Sources:
        build = next(build for build in self.builds if build.fit.label == label)
        samples = [self.store.table(source.sample) for source in build.sources]
        models, shared = self.store.source_models(build.models), self.store.shared_model(build.shared)
        return Sources.of(models, samples, build.schema, shared)

    def _reference(self, site: str, recent: Table, schema: Schema) -> tuple[Table | None, bool]:
        """The site's rows from the same time of earlier years if there are any, else its latest earlier rows."""
        calendar = self.config.calendar
        stored = {calendar.parse(b.fit.period): (name, b.schema) for b in self.closed if (name := b.stored_rows(site))}

        def rows_of(period: int) -> Table:
            name, written_by = stored[period]
            return schema.adopt(self.store.table(name), written_by)

        def between(start: int, end: int) -> list[Table]:
            low, high = calendar.of(np.array([start, end], "datetime64[s]"))
            tables = [rows_of(period) for period in stored if low <= period <= high]
            return [t.take((t.time >= start) & (t.time <= end)) for t in tables if t.time is not None]

        if not stored:
            return None, False
        if recent.time is None:
            return replace(rows_of(max(stored)), time=None), False
        first, last = int(recent.time.min()), int(recent.time.max())
        like = [
            table
            for years in range(_REFERENCE_YEARS, 0, -1)
            for table in between(
                first - years * YEAR - _SEASON_SLACK, min(last - years * YEAR + _SEASON_SLACK, first - 1)
            )
        ]
        if sum(map(len, like)) >= max(drift.MIN_ROWS, len(recent) // 2):
            return stack(like), True
        earlier = between(first - YEAR // 4, first - 1)
        if sum(map(len, earlier)) >= drift.MIN_ROWS:
            return stack(earlier), False
        now = calendar.of(np.array([first], "datetime64[s]"))[0]
        return rows_of(min(stored, key=lambda period: abs(period - now))), False
