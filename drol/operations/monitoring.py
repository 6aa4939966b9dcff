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
from drol.io.store import Store
from drol.io.tables.dataset import Dataset
from drol.io.tables.site_rows import SiteRows
from drol.maths.folds import DAY, YEAR
from drol.method import stages
from drol.method.records import RobustModel, SourceModel
from drol.method.weighing import gather_evidence, hold_out_all
from drol.names import key
from drol.project.config import Config
from drol.project.ledger import Build
from drol.rows.table import Table, stack

_SEASON_SLACK = 20 * DAY  # days either side of the window that still count as the same time of year
_REFERENCE_YEARS = 3


class Monitor:
    def __init__(self, config: Config) -> None:
        self.config, self.store = config, Store.of(config)
        self.builds = self.store.builds(config)
        self.closed = [build for build in self.builds if not build.forward and build.sources]
        if not self.closed:
            raise DataError(
                "No period has been fitted here, so there is nothing to compare with. Run `drol run` first."
            )
        self.serving = self.store.serving()
        self._held_out = cache(self._hold_out)

    def check(self, data: Dataset, end: datetime | None, *, whole: bool) -> list[Finding]:
        """Check the `monitor_days` before `end` (default: the data's end), or the `whole` of a file."""
        config, schema = self.config, self.builds[-1].schema
        end = end or data.last_time()
        start = datetime.min if whole else end - timedelta(days=config.monitor_days)
        periods = [
            p
            for p in data.periods
            if whole or config.calendar.containing(start) <= p <= config.calendar.containing(end)
        ]
        known = [*config.sources, *(target.site for target in self.closed[-1].targets)]
        sites = {key(site): site for site in (*data.present, *(() if whole else known))}
        if not whole:
            sites = {
                name: site for name, site in sites.items() if config.is_source(site) or site in (*data.targets, *known)
            }
        rows = {key(part.site): part for part in data.read(periods, sites.values(), schema, require_labels=False)}
        findings: list[Finding] = []
        for name, site in sorted(sites.items()):
            part = rows.get(name)
            if part is not None and not whole:
                part = part.take((part.time > np.datetime64(start)) & (part.time <= np.datetime64(end)))
            if part is None or len(part.time) < drift.MIN_ROWS:
                count, since = len(part.time) if part else 0, "" if whole else f" since {start:%Y-%m-%d}"
                message = f"Only {count} rows{since}, so nothing can be checked. See that this site's feed is running."
                findings.append(Finding(site, "recent_rows", "unknown", message))
            else:
                findings += self._check_site(part)
        return findings

    def _check_site(self, rows: SiteRows) -> Iterator[Finding]:
        site, outcome = rows.site, self.config.columns.outcome
        impossible = np.isinf(rows.clean.select_dtypes("number"))
        if self.config.outcome_transform == "log1p":
            impossible[outcome] |= rows.clean[outcome] < 0
        for name, count in impossible.sum().items():
            if count:
                yield Finding(
                    site, "inputs", "alert", f"{name!r} has {count} impossible values. Correct them.", str(name)
                )
        rows = replace(rows, clean=rows.clean.mask(impossible.reindex(columns=rows.clean.columns, fill_value=False)))
        recent = rows.table(self.builds[-1].schema, outcome).canonical().sample(limits.TARGET_SAMPLE_ROWS)
        build = self._serving_build(site, np.median(rows.time.astype(np.int64)).astype("datetime64[s]").item())
        model = self._model(site, build) if build else None
        reference, like = self._reference(site, recent)
        if reference is None:
            yield Finding(
                site, "inputs", "unknown", "No rows of this site are stored to compare with. Onboard it first."
            )
        else:
            yield from drift.check_inputs(site, recent, reference, model, like=like)

        is_source = self.config.is_source(site)
        label_check, labels = "source_fit" if is_source else "reward", recent.take(~np.isnan(recent.outcome))
        if build is None or model is None:
            yield Finding(site, label_check, "unknown", "No model serves this site's recent rows. Run `drol run`.")
            return
        if not is_source and build.sources:
            yield drift.check_weights(site, model, self._reweighed(site, build, recent), recent)
        if len(labels) < limits.MIN_SOURCE_ROWS:
            yield Finding(
                site, label_check, "unknown", f"Only {len(labels)} recent labels, so the fit cannot be checked."
            )
            return
        usual_error = max(source.residual_variance for source in model.sources)
        prediction = model.predict_table(labels, held_out=is_source)
        yield drift.check_labels(site, label_check, model, labels, prediction, usual_error)

    def _serving_build(self, site: str, moment: datetime) -> Build | None:
        """As `drol predict` chooses: the period's own build, else the champion's."""
        period = self.config.calendar.name(self.config.calendar.containing(moment))
        champion = self.serving.champion(site)
        own = [build for build in self.builds if build.period == period and not build.forward and not build.open_after]
        if self.config.is_source(site):
            forward = [build for build in self.builds if build.period == period]
            return next(
                (b for b in (*own, *forward, self.builds[-1]) if any(key(s.site) == key(site) for s in b.sources)), None
            )
        served = [build for build in self.builds if champion and build.label == champion.label]
        return next((build for build in (*own, *served) if build.target(site)), None)

    def _model(self, site: str, build: Build) -> RobustModel:
        if target := build.target(site):
            champion = self.serving.champion(site)  # it may be an earlier fit than the build's own
            serves = champion.mixture if champion and build.forward else target.mixture
            return self.store.robust_model(serves)
        # A source is judged by its own model alone, against its own held-out reward.
        source = next(model for model in self._sources(build) if key(model.site) == key(site))
        mixture = replace(
            self.store.get(build.targets[0].mixture),
            models={source.site: source.fingerprint},
            weights=np.ones(1),
            intercept=0.0,
            detail=0.0,
            centred=True,
            worst_case_reward=source.outcome_variance - source.residual_variance,
        )
        return RobustModel(mixture, (source,))

    def _reweighed(self, site: str, build: Build, recent: Table) -> RobustModel:
        settings = self.config.settings
        target = build.target(site)
        labels = self.store.get(target.rows.fit_labels) if target and target.rows and target.rows.fit_labels else None
        evidence = gather_evidence(self._held_out(build.label), recent.unlabelled(), settings, labels)
        return evidence.combine(build.schema, settings)

    def _sources(self, build: Build) -> list[SourceModel]:
        return [self.store.get(name) for name in build.models]

    def _hold_out(self, label: str) -> list[stages.HeldOut]:
        build = next(build for build in self.builds if build.label == label)
        return hold_out_all(self._sources(build), [self.store.get(source.sample) for source in build.sources])

    def _reference(self, site: str, recent: Table) -> tuple[Table | None, bool]:
        """The site's rows from the same time of earlier years if there are any, else its latest earlier rows."""
        calendar, first, last = self.config.calendar, int(np.min(recent.time)), int(np.max(recent.time))  # type: ignore[arg-type]
        stored = {
            calendar.parse(build.period): name
            for build in self.closed
            if build.schema.features == self.builds[-1].schema.features and (name := build.stored_rows(site))
        }

        def between(start: int, end: int) -> list[Table]:
            low, high = calendar.of(np.array([start, end], "datetime64[s]"))
            tables = [self.store.get(name) for period, name in stored.items() if low <= period <= high]
            return [table.take((table.time >= start) & (table.time <= end)) for table in tables]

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
        if not stored:
            return None, False
        now = calendar.of(np.array([first], "datetime64[s]"))[0]
        return self.store.get(stored[min(stored, key=lambda period: abs(period - now))]), False
