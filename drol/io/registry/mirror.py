"""Makes MLflow's registry say what the history says, from whatever state it is in. It decides nothing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion, RegisteredModel
from mlflow.exceptions import MlflowException

from drol.errors import ConfigError
from drol.fingerprint import fingerprint
from drol.io.pyfunc import Clock
from drol.io.registry import accounts, run_content, timelines
from drol.io.registry.model_files import has_model, log_model
from drol.io.registry.tracking import KEY, Tracker, every, with_opening
from drol.names import slug
from drol.parallel import thread_pool
from drol.project.history import CHAMPION, Serving, SiteHistory, Version
from drol.project.ledger import Build, Fit

_BUILD, _TARGET, _PROMOTION, _STANDING = "drol.build", "drol.target", "drol.promotion", "drol.standing"


class Mirror:
    def __init__(self, tracker: Tracker, builds: Sequence[Build], everyone: Sequence[Serving]) -> None:
        self.tracker, self.client, self.config = tracker, tracker.client, tracker.config
        self.builds = {build.fit.label: build for build in builds}
        self.everyone, self.registered = everyone, 0

    def update(self, servings: Sequence[Serving]) -> list[SiteHistory]:
        """Register what is missing and move the aliases. Returns each history with MLflow's version numbers."""
        servings = [serving for serving in servings if serving.site.versions]
        models = [self._registered_model(serving.site.name) for serving in servings]  # a refusal changes nothing
        overview = timelines.chart_project(self.tracker, self.everyone)
        self.tracker.describe(
            f"[Worst-case rewards by period]({overview}) · [Each target's model and weights](#/models)"
        )
        sites = [self._update_site(serving, model, overview) for serving, model in zip(servings, models, strict=True)]
        for build in self.builds.values():
            digest = fingerprint(build.targets, build.validation)
            self.tracker.fill(self._parent(build.fit), digest, partial(run_content.of_build, build))
        return sites

    def _update_site(self, serving: Serving, model: RegisteredModel | None, overview: str) -> SiteHistory:
        site, name = serving.site, self.config.registered_name(serving.site.name)
        model = model or self.client.create_registered_model(name, {_TARGET: site.name})
        found = sorted(every(self.client.search_model_versions, filter_string=f"name = '{name}'"), key=_number)
        by_key = {registered.tags.get(KEY): registered for registered in found}
        aliased = serving.aliases
        # A replaced version is not registered again until a rollback needs it.
        newest = {version.fit.label: version for version in serving.standing}
        wanted = sorted({_key(v): v for v in (*aliased.values(), *newest.values())}.values(), key=serving.rank)
        with thread_pool(1) as pool:  # a new version's importances are worked out while MLflow writes the last one
            ahead = {_key(v): pool.submit(self._content, v).result for v in wanted if _key(v) not in by_key}
            for version in wanted:
                content = ahead.get(_key(version)) or partial(self._content, version)
                by_key[_key(version)] = self._ensure(serving, version, by_key.get(_key(version)), content)
        known = {_key(version): version for version in site.versions}
        for identity, registered in by_key.items():
            if identity:
                self._explain(serving, known.get(identity), registered)
        numbers = {key: _number(registered) for key, registered in by_key.items()}
        ours = {CHAMPION, *(registered.tags.get(_BUILD) for registered in found)}
        for alias in ours & set(model.aliases) - set(aliased):
            self.client.delete_registered_model_alias(name, alias)
        for alias, version in aliased.items():
            if int(model.aliases.get(alias, 0)) != numbers[_key(version)]:
                self.client.set_registered_model_alias(name, alias, str(numbers[_key(version)]))
        about = accounts.of_model(serving, timelines.chart_target(self.tracker, serving), overview)
        if about != (model.description or ""):
            self.client.update_registered_model(name, about)
        return site.updated(replace(version, number=numbers.get(_key(version), 0)) for version in site.versions)

    def _explain(self, serving: Serving, version: Version | None, registered: ModelVersion) -> None:
        """Its tags, its description and its run's name. Only what a label stands for keeps the plain name."""
        name, label = registered.name, registered.tags.get(_BUILD, "")
        tags = _standing_tags(serving, version) if version else {_STANDING: "replaced"}
        for tag in (tag for tag, value in tags.items() if registered.tags.get(tag, "") != value):
            self.client.set_model_version_tag(name, registered.version, tag, tags[tag])
        opening, said = accounts.opening(serving, version), registered.description or ""
        if said.partition("\n")[0] != opening:
            if version and not said.startswith(accounts.OPENINGS):
                opening = accounts.of_version(serving, version, self.tracker.mixture(version.mixture))
            self.client.update_model_version(name, registered.version, with_opening(opening, said, accounts.OPENINGS))
        is_current = version is not None and serving.by_label.get(label) == version
        mark = "" if is_current else f" (version {registered.version}, {tags[_STANDING]})"
        self.tracker.rename(registered.tags[KEY], f"{serving.site.name} {label}{mark}")

    def _content(self, version: Version) -> run_content.Content:
        build = self.builds.get(version.fit.label)
        if build and version.mixture not in [target.mixture for target in build.targets]:
            build = None
        return run_content.of_version(version, self.tracker.mixture(version.mixture), build, self.tracker.store)

    def _ensure(
        self,
        serving: Serving,
        version: Version,
        registered: ModelVersion | None,
        content: Callable[[], run_content.Content],
    ) -> ModelVersion:
        """The version's run, files and entry. The files are complete before the entry exists, so it always loads."""
        fit, mixture = version.fit, self.tracker.mixture(version.mixture)
        tags = {**_tags(fit), **run_content.tags(version, mixture), "mlflow.parentRunId": self._parent(fit).info.run_id}
        run = self.tracker.run(_key(version), f"{version.site} {fit.label}", tags)
        run_id = run.info.run_id
        if registered and registered.run_id != run_id:  # its run is gone for good, and with it the files
            registered = None
        is_whole = registered is not None and has_model(self.client, run, mixture)
        digest = fingerprint(version.mixture, version.score)
        self.tracker.fill(run, digest, content, again=not is_whole)
        if not is_whole:
            config, span = self.config, self.config.calendar.seconds(fit.period)
            columns, formats = config.columns, config.formats
            clock = Clock(
                columns.time,
                config.timezone,
                formats.date_order,
                span,
                formats.time,
                columns.site_columns,
                columns.outcome,
            )
            log_model(self.client, run_id, self.tracker.store, mixture, clock)
        if registered:
            return registered
        self.registered += 1
        own_tags = {tag: value for tag, value in tags.items() if tag.startswith("drol.")}
        own_tags |= {tag: value for tag, value in _standing_tags(serving, version).items() if value}
        name, source = self.config.registered_name(version.site), f"{run.info.artifact_uri}/model"
        about = accounts.of_version(serving, version, mixture)
        return self.client.create_model_version(
            name, source, run_id, {**own_tags, KEY: _key(version)}, description=about
        )

    def _parent(self, fit: Fit) -> Run:
        return self.tracker.run(fit.label, fit.label, _tags(fit))

    def _registered_model(self, site: str) -> RegisteredModel | None:
        name = self.config.registered_name(site)
        try:
            model = self.client.get_registered_model(name)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise
        if slug(owner := model.tags.get(_TARGET, site)) != slug(site):
            raise ConfigError(
                f"MLflow's model {name!r} belongs to site {owner!r} of another project, so site {site!r} cannot have "
                "it. Change `name` in the config."
            )
        return model


def _key(version: Version) -> str:
    return fingerprint(*version.identity)


def _number(registered: ModelVersion) -> int:
    return int(registered.version)


def _tags(fit: Fit) -> dict[str, str]:
    return {_BUILD: fit.label, "drol.period": fit.period}


def _standing_tags(serving: Serving, version: Version) -> dict[str, str]:
    return {_STANDING: accounts.standing(serving, version)[0], _PROMOTION: run_content.promotion(serving, version)}
