"""The records that format 2 replaced, and their migration.

Format 1 kept a stack of champions apart from its builds, and did not record the config. Whatever a model's own
schema does not tell is therefore taken from the config at the time of the migration.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from drol.checks.evaluation import Score
from drol.errors import ConfigError
from drol.names import key
from drol.project import history, ledger
from drol.project.config import Config
from drol.project.history import History, SiteHistory, Verdict, Version
from drol.project.ledger import Fit, SourceRows, Span, TargetRows, Validation
from drol.project.periods import Calendar
from drol.project.terms import Terms
from drol.rows.schema import Schema

_KINDS = ("season", "quarter", "month", "year", "all")


@dataclass(frozen=True)
class TargetModel:
    site: str
    mixture: str
    rows: TargetRows | None
    score: Score | None
    version: int


@dataclass(frozen=True)
class Build:
    period: str
    forward: bool
    trained_on: tuple[str, ...]
    schema: Schema
    sources: tuple[SourceRows, ...]
    models: tuple[str, ...]
    targets: tuple[TargetModel, ...]
    validation: Validation
    open_after: str | None


@dataclass(frozen=True)
class Served:
    site: str
    period: str
    label: str
    mixture: str
    version: int


@dataclass(frozen=True)
class Decision:
    candidate: Served
    promoted: bool
    reason: str
    at: str


@dataclass(frozen=True)
class Serving:
    champions: dict[str, tuple[Served, ...]]  # by site key, oldest first
    decisions: tuple[Decision, ...]


def migrate_builds(builds: Sequence[Build], config: Config) -> list[ledger.Build]:
    own = [_migrate_build(build, config) for build in builds if not build.forward]
    migrated = list(own)
    for build in (_migrate_build(build, config) for build in builds if build.forward):
        # The data had got as far as the last period that was fitted before this one.
        start = build.fit.reach
        earlier = [other.fit.reach for other in own if start and other.fit.reach and other.fit.reach <= start]
        migrated.append(replace(build, fit=replace(build.fit, reach=max(earlier, default=None))))
    return migrated


def migrate_history(
    serving: Serving, builds: Sequence[Build], config: Config, describe: Callable[[str], tuple[Schema, str, datetime]]
) -> History:
    """The same champions, the same order to roll back in, and every decision.

    `describe` gives a stored mixture's schema, its doubt, and when it was written.
    """
    fits = {build.fit.label: build.fit for build in migrate_builds(builds, config)}
    scores = {target.mixture: target.score for build in builds for target in build.targets}
    latest = [
        Served(t.site, b.period, ledger.build_label(b.period, forward=b.forward), t.mixture, t.version)
        for b in builds
        for t in b.targets
    ]
    stacked = [served for stack in serving.champions.values() for served in stack]
    everything = [*(decision.candidate for decision in serving.decisions), *stacked, *latest]
    by_site: dict[str, dict[tuple[str, str], Served]] = {}
    for served in everything:  # the last mention has the newest version number, and puts a build's own fit last
        by_site.setdefault(key(served.site), {}).pop((served.label, served.mixture), None)
        by_site[key(served.site)][served.label, served.mixture] = served
    sites = []
    for name, found in by_site.items():
        decisions = [decision for decision in serving.decisions if key(decision.candidate.site) == name]
        versions = []
        for served in found.values():
            schema, doubt, written_at = describe(served.mixture)
            terms = _terms(config, served.period, schema)
            fit = fits.get(served.label) or Fit(served.period, served.label != served.period, terms)
            version = Version(served.site, served.mixture, replace(fit, terms=terms), written_at, doubt)
            versions.append(replace(version, score=scores.get(served.mixture), number=served.version))
        site = SiteHistory(versions[-1].site, tuple(versions), tuple(map(_migrate_decision, decisions)))
        sites.append(_settled(site, serving.champions.get(name, ()), config))
    return History().updated(sites)


def _settled(site: SiteHistory, stack: Sequence[Served], config: Config) -> SiteHistory:
    """Add the decisions that format 1 left implicit, so that the site is served as it was."""
    champions = [(served.label, served.mixture) for served in stack]
    view = history.Serving(site, config)
    newest = {version.fit.label: version for version in site.versions}
    for version in site.versions:
        serves_own_rows = (
            not version.fit.forward and version.fit.period != "all" and newest[version.fit.label] is version
        )
        verdict = view.verdict(version)
        if version.identity in champions:
            continue
        if serves_own_rows:
            site = site.decided(version, "recorded", "it is fitted to the period's own rows", version.fitted_at)
        elif verdict in (None, "promoted"):
            site = site.decided(version, "held back", "it never became champion", version.fitted_at)
    in_order = [
        decision.on for decision in site.decisions if decision.verdict == "promoted" and decision.on in champions
    ]
    if in_order != champions or any(view.verdict(v) != "promoted" for v in site.versions if v.identity in champions):
        for version in _found(site, champions):
            site = site.decided(version, "promoted", "it has been champion", version.fitted_at)
    return site


def _found(site: SiteHistory, identities: Sequence[history.Identity]) -> Iterator[Version]:
    return filter(None, map(site.find, identities))


def _migrate_decision(old: Decision) -> history.Decision:
    refused: Verdict = "rolled back" if old.reason.startswith("rolled back") else "held back"  # its only mark
    identity = old.candidate.label, old.candidate.mixture
    at = datetime.fromisoformat(old.at).astimezone(UTC)
    return history.Decision(identity, "promoted" if old.promoted else refused, old.reason, at)


def _migrate_build(old: Build, config: Config) -> ledger.Build:
    calendar = _calendar(old.period, config)
    fit = Fit(
        old.period, old.forward, _terms(config, old.period, old.schema), old.trained_on, finished=not old.open_after
    )
    if old.sources and calendar.kind != "all":
        period = calendar.parse(old.period)
        if old.forward:
            fit = replace(fit, reach=calendar.start(period))
        else:
            last = datetime.fromisoformat(old.open_after) if old.open_after else calendar.start(period + 1)
            rows = old.validation.rows * len(old.sources) // (len(old.sources) + len(old.targets))
            fit = replace(fit, labelled=Span(last, last, rows), reach=last)
    targets = tuple(ledger.TargetModel(t.site, t.mixture, t.rows, t.score) for t in old.targets)
    return ledger.Build(fit, old.schema, old.sources, old.models, targets, old.validation)


def _terms(config: Config, period: str, schema: Schema) -> Terms:
    terms = Terms.of(config.model_copy(update={"period": _calendar(period, config).kind}), schema.features)
    missing_values = {key(name): tuple(sorted(map(key, values))) for name, values in schema.missing_values.items()}
    return replace(terms, missing_values=missing_values, method={**terms.method, "outcome_transform": schema.transform})


def _calendar(period: str, config: Config) -> Calendar:
    for calendar in (Calendar(kind, config.hemisphere) for kind in _KINDS):
        try:
            calendar.parse(period)
        except ConfigError:
            continue
        return calendar
    raise ConfigError(f"A stored build names the period {period!r}, which no calendar knows.")
