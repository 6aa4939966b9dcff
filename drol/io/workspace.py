"""One project as it stands: its config, its stored history and builds, and its data."""

from datetime import UTC, datetime, timedelta
from functools import cached_property

from filelock import FileLock

from drol.errors import DataError, RecordError, listing, suggest
from drol.io import codec, format1
from drol.io.locks import file_lock
from drol.io.store import Store, build_name
from drol.io.tables.dataset import Dataset
from drol.io.tables.reader import Reader
from drol.method.records import Mixture
from drol.names import key
from drol.project import lifecycle
from drol.project.alerts import AlertLog
from drol.project.config import Config
from drol.project.history import History, Serving, active_targets
from drol.project.ledger import Build, Ingested
from drol.rows.schema import Schema

_HISTORY = "serving"


class Workspace:
    def __init__(self, config: Config) -> None:
        self.config, self.store = config, Store.of(config)
        self._added: dict[str, Build] = {}

    @cached_property
    def history(self) -> History:
        """Assign to it to change it in this process, and `save` to store the change."""
        return self._stored_history

    @property
    def all_builds(self) -> list[Build]:
        """The latest undamaged build under each label, whatever its config."""
        return list((self._stored_builds | self._added).values())

    @property
    def builds(self) -> list[Build]:
        """Those whose rows mean what the config says and were not withdrawn, each period's forward build first."""
        versions = [version for site in self.history.sites.values() for version in site.versions]
        withdrawn = {version.mixture for version in versions if version.withdrawn}
        builds = [
            build
            for build in self.all_builds
            if not build.fit.terms.other_rows(self.config.terms)
            and not any(target.mixture in withdrawn for target in build.targets)
        ]
        return sorted(builds, key=lambda build: build.fit.rank(self.config.calendar))

    @cached_property
    def data(self) -> Dataset:
        return Dataset.of(self.config, self.store.onboarded_files())

    @property
    def targets(self) -> list[str]:
        return active_targets(self.config, self.history, self.data.present)

    @property
    def alerts(self) -> AlertLog:
        return self.store.find("alerts", AlertLog) or AlertLog()

    @property
    def alerts_lock(self) -> FileLock:
        """Not the writer's, for a server can die while a run holds that."""
        return file_lock(self.config.workspace_path / "alerts.lock")

    @property
    def settled_until(self) -> datetime:
        """Until when, on the config's clock, time alone brings no new period and no alert to send."""
        now, alerts, calendar = self.config.local_time(), self.alerts, self.config.calendar
        if any(alert.undelivered for alert in alerts.alerts):
            return now
        turn = datetime.max if calendar.kind == "all" else calendar.start(calendar.containing(now) + 1)
        return min(turn, now + timedelta(hours=1)) if alerts.active else turn

    def serving(self, site: str) -> Serving:
        return Serving(self.history.of(site), self.config)

    def servings(self) -> list[Serving]:
        """Of every site that has a history, active or not."""
        return [Serving(site, self.config) for site in self.history.sites.values()]

    def require_models(self) -> None:
        """Say why, if no site has a model under this config."""
        fitted = [serving for serving in self.servings() if serving.site.versions]
        if not fitted:
            raise DataError(
                f"No model has been fitted yet in {self.store.location}. Run `drol run` first, "
                "or check the config's `name`, `workspace` and `store`."
            )
        if not any(serving.standing for serving in fitted):
            raise DataError(f"No model can be served: {fitted[0].why_none}.")

    def require_known(self, site: str) -> Serving:
        if key(site) not in self.history.sites:
            self.require_models()
            known = [known.name for known in self.history.sites.values()]
            raise DataError(f"Site {site!r} has no model. {suggest(site, known)}")
        return self.serving(site)

    def require_fittable(self) -> None:
        """Catch a misspelled site, a wrong column or a learner that cannot be stored before any work is done."""
        if self.config.settings.learner is not None:
            codec.require_storable(self.config.settings.learner)
        config, targets = self.config, self.targets
        self.data.require_rows_of([*config.sources, *(site for site in targets if key(site) not in self.history.sites)])
        if not targets:
            stopped = [serving.site.name for serving in self.servings() if serving.site.retired]
            raise DataError(
                f"Every site in the data is a source{f', or retired ({listing(stopped)})' if stopped else ''}, "
                "so there is no target. Add a site, or list fewer sources."
            )

    def unchanged(self, period: int, schema: Schema) -> Build | None:
        """The period's own build, if the same files and config gave it, and all that it names is sound."""
        build = (self._stored_builds | self._added).get(self.config.calendar.name(period))
        inputs = self.data.inputs(period, [*self.config.sources, *self.targets], schema)
        return build if build and build.inputs == inputs and all(map(self.store.is_sound, build.records)) else None

    def unchanged_rows(self, period: int, schema: Schema) -> Ingested | None:
        """What reading the period again would give. A large source is stored only as a sample, so it must be read."""
        build = self.unchanged(period, schema)
        return build.ingested if build and all(source.is_small for source in build.sources) else None

    def add(self, build: Build) -> None:
        """Like a change to the history, it holds in this process until `save` stores it."""
        self._added[build.fit.label] = build

    def save(self) -> None:
        """The history goes last, so that it names only what is stored. The caller holds the lock."""
        for label, build in self._added.items():
            if build != self._stored_builds.get(label):
                self.store.put(build_name(label), build)
        if self.history != self._stored_history:
            self.store.put(_HISTORY, self.history)
        self._stored_history, self._stored_builds = self.history, self._stored_builds | self._added

    def upgrade(self) -> None:
        """Write a format-1 workspace's migration down, before the config can change. The caller holds the lock."""
        if self._old_builds:
            self.store.put(_HISTORY, self.history)
            for build in format1.migrate_builds(self._old_builds, self.config):
                self.store.put(build_name(build.fit.label), build)

    @cached_property
    def _stored_history(self) -> History:
        stored = self.store.find(_HISTORY, object)
        return stored if isinstance(stored, History) else self._migrated(stored)

    @cached_property
    def _stored_builds(self) -> dict[str, Build]:
        current = [build for build in self._build_records if isinstance(build, Build)]
        return {build.fit.label: build for build in (*current, *format1.migrate_builds(self._old_builds, self.config))}

    @cached_property
    def _build_records(self) -> list[object]:
        return [self.store.get(name, object) for name in self.store.names("builds") if self.store.is_sound(name)]

    @property
    def _old_builds(self) -> list[format1.Build]:
        return [build for build in self._build_records if isinstance(build, format1.Build)]

    def _migrated(self, stored: object) -> History:
        """From format 1, or from nothing: a lost history starts again from the sites that were onboarded."""
        serving = stored if isinstance(stored, format1.Serving) else format1.Serving({}, ())
        history = format1.migrate_history(serving, self._old_builds, self.config, self._describe)
        files = [] if self.config.targets is None else self.store.onboarded_files()
        onboarded = [site for file in files for site in Reader(file, self.config, needs_time=False).sites()]
        return history.updated(lifecycle.admit(history.of(site), self.config) for site in onboarded)

    def _describe(self, name: str) -> tuple[Schema, str, datetime]:
        try:
            mixture = self.store.get(name, Mixture)
        except RecordError:  # whatever needs it will name it
            return Schema(self.config.columns.features), "", datetime.now(UTC)
        return mixture.schema, mixture.doubt, self.store.written_at(name)
