"""Every target's models and the decisions on them, and the one answer to which model serves a site at a time."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Literal

from drol.checks.evaluation import Score
from drol.names import key
from drol.project.config import Config
from drol.project.ledger import Fit
from drol.project.terms import quoted

# A promoted version may be champion. A recorded one serves only the rows of its own period. The others serve nothing.
Verdict = Literal["promoted", "recorded", "held back", "rolled back"]
Identity = tuple[str, str]  # a label and a mixture
CHAMPION = "champion"
UNCHECKED = "overlap is unchecked, for the site has no rows of its own in a fitted period"


@dataclass(frozen=True)
class Version:
    """One site's model from one fit."""

    site: str
    mixture: str
    fit: Fit
    fitted_at: datetime
    doubt: str = ""  # why its overlap with the sources is in doubt
    score: Score | None = None  # on the labels of its own period
    number: int = 0  # in MLflow, which counts afresh in a new store; 0 while it is not there
    withdrawn: bool = False

    @property
    def identity(self) -> Identity:
        return self.fit.label, self.mixture

    def overlap(self, verdict: str) -> str:
        """Its mixture's verdict speaks of the sources themselves, where they stood in for the site's rows."""
        return verdict if not self.doubt else "unchecked" if self.doubt == UNCHECKED else "poor"


@dataclass(frozen=True)
class Decision:
    on: Identity
    verdict: Verdict
    reason: str
    at: datetime


@dataclass(frozen=True)
class SiteHistory:
    name: str
    versions: tuple[Version, ...] = ()  # of those with one label, the last is the newest
    decisions: tuple[Decision, ...] = ()  # oldest first; the last on a version holds
    retired: bool = False
    added: bool = False  # onboarded beside a list of `targets` that has never named it

    def find(self, identity: Identity) -> Version | None:
        return next((version for version in self.versions if version.identity == identity), None)

    def decided(self, version: Version, verdict: Verdict, reason: str, now: datetime) -> "SiteHistory":
        return replace(self, decisions=(*self.decisions, Decision(version.identity, verdict, reason, now)))

    def updated(self, versions: Iterable[Version]) -> "SiteHistory":
        """With these in the place of the versions that have their identity."""
        new = {version.identity: version for version in versions}
        return replace(self, versions=tuple(new.get(version.identity, version) for version in self.versions))


@dataclass(frozen=True)
class History:
    sites: dict[str, SiteHistory] = field(default_factory=dict)  # by the key of the name

    def of(self, site: str) -> SiteHistory:
        return self.sites.get(key(site)) or SiteHistory(site)

    def updated(self, sites: Iterable[SiteHistory]) -> "History":
        return History(dict(sorted({**self.sites, **{key(site.name): site for site in sites}}.items())))


class Serving:
    """One site's history as today's config sees it. Everything that needs a model asks `model_at`."""

    def __init__(self, site: SiteHistory, config: Config) -> None:
        self.site, self.config = site, config
        self._turn = {decision.on: turn for turn, decision in enumerate(site.decisions)}

    def model_at(self, time: datetime | None) -> Version | None:
        """The model for a row: its period's own, else the one prepared for that period, else the champion."""
        if self.stopped:
            return None
        if time is not None:
            period = self.config.calendar.containing(time)
            here = [version for version in self.in_use if self.rank(version)[0] == period]
            own = here[-1] if here and not here[-1].fit.forward else None
            # A fit to the start of a period serves the rest of it only once it is promoted.
            if own and time <= (own.fit.open_after or time):
                return own
            if promoted := self.promoted(here):
                return promoted[-1]
        return self.best(self.in_use)

    def served_in(self, period: str) -> Version | None:
        """The champion as that period began, which had seen none of its rows."""
        start = (self.config.calendar.parse(period), False)
        return next((version for version in reversed(self.promoted(self.in_use)) if self.rank(version) <= start), None)

    @property
    def champion(self) -> Version | None:
        return self.model_at(None)

    @property
    def stopped(self) -> str:
        """Why the site gets no fits, alerts or predictions; empty for an active target."""
        if self.config.is_source(self.site.name):
            return "a source"
        if self.site.retired:
            return "retired"
        return "" if self.site.added or self.config.may_be_target(self.site.name) else "not in `targets`"

    @cached_property
    def standing(self) -> list[Version]:
        """The versions that agree with the config and rest on rows that were not withdrawn, newest last."""
        terms = self.config.terms
        return [v for v in self.site.versions if not v.withdrawn and not v.fit.terms.conflicts(terms)]

    @cached_property
    def in_use(self) -> list[Version]:
        """Those of them that may serve, in order of rank and then of decision."""
        usable = [version for version in self.standing if self.verdict(version) in ("promoted", "recorded")]
        return sorted(usable, key=lambda version: (self.rank(version), self._turn[version.identity]))

    @cached_property
    def by_label(self) -> dict[str, Version]:
        """What each label stands for, in order: the version in use or, if none is, the newest."""
        chosen = {version.fit.label: version for version in (*self.standing, *self.in_use)}
        return dict(sorted(chosen.items(), key=lambda item: self.rank(item[1])))

    @property
    def timeline(self) -> dict[str, Version]:
        """By name, the versions whose weights are compared: each period's own, and then a forward champion."""
        if self.config.period == "all":  # its one period is fitted again and again
            return {f"fit {count}, {v.fitted_at:%Y-%m-%d}": v for count, v in enumerate(self.in_use, 1)}
        return {label: v for label, v in self.by_label.items() if not v.fit.forward or v == self.champion}

    @property
    def aliases(self) -> dict[str, Version]:
        """What the registry's aliases point at."""
        return {**self.by_label, CHAMPION: self.champion} if self.champion else self.by_label

    @cached_property
    def newest(self) -> Version | None:
        """The latest candidate for champion, whatever became of it."""

        def order(version: Version) -> tuple[int, bool, bool]:
            period, own = self.rank(version)
            return period, self.verdict(version) != "recorded", own

        return max(reversed(self.standing), key=order, default=None)

    @property
    def is_held_back(self) -> bool:
        """Whether the gate, or a rollback, keeps the newest candidate from serving."""
        return self.newest is not None and self.verdict(self.newest) in ("held back", "rolled back")

    def rank(self, version: Version) -> tuple[int, bool]:
        return version.fit.rank(self.config.calendar)

    def best(self, versions: list[Version]) -> Version | None:
        """The champion among some of `in_use`. Where none is promoted, the latest stands in."""
        return (self.promoted(versions) or versions)[-1] if versions else None

    def promoted(self, versions: list[Version]) -> list[Version]:
        return [version for version in versions if self.verdict(version) == "promoted"]

    def decision(self, version: Version) -> Decision:
        return self.site.decisions[self._turn[version.identity]]

    def verdict(self, version: Version) -> Verdict | None:
        return self.decision(version).verdict if version.identity in self._turn else None

    def why(self, version: Version) -> str:
        """How a version that is in use came to serve."""
        newest = self.newest
        if newest and self.is_held_back:
            return (
                f"{'a refit' if newest.fit.label == version.fit.label else newest.fit.label} was {self.verdict(newest)}"
            )
        if self.verdict(version) == "recorded":
            return "no other model is prepared"
        return f"promoted: {self.decision(version).reason}"

    def warnings(self, version: Version, time: datetime | None) -> list[str]:
        """Why this version's prediction for that time deserves less trust."""
        calendar, found = self.config.calendar, [version.doubt] if version.doubt else []
        if time is None:
            return found
        fit, period = version.fit, calendar.containing(time)
        if all((period - calendar.parse(known)) % calendar.per_year for known in (fit.period, *fit.trained_on)):
            found.append(f"the model was made for {fit.period}, another time of year")
        if time > (fit.stale_after(calendar) or time):
            found.append("the row is over a year later than any that the model was made for")
        return found

    def displaced(self, version: Version, time: datetime | None) -> list[str]:
        """The config keys for which that time's own model cannot serve, so that `version` does."""
        calendar = self.config.calendar
        period = version.fit.period if time is None else calendar.name(calendar.containing(time))
        theirs = [other for other in self.site.versions if other.fit.period == period != version.fit.period]
        return theirs[-1].fit.terms.conflicts(self.config.terms) if theirs else []

    @property
    def conflicts(self) -> list[str]:
        """The config keys that keep the latest of the site's unserved versions from serving."""
        found = (version.fit.terms.conflicts(self.config.terms) for version in reversed(self.site.versions))
        return next(filter(None, found), [])

    @property
    def why_none(self) -> str:
        """For an active site with no champion: the cause, and what to run."""
        if self.standing:
            return "the fitted models were held back or rolled back. Run `drol promote`"
        if self.conflicts:
            return f"{quoted(self.conflicts)} changed since the fit. Run `drol backfill`, or change that back"
        if self.site.versions:
            return "the rows behind the fitted models have left the data. Run `drol backfill`"
        return "none has been fitted. Add the site with `drol onboard`, or put its rows in the data and `drol run`"


def active_targets(config: Config, history: History, present: Iterable[str]) -> list[str]:
    """The sites to fit models for, given those that have rows."""
    sites = {key(site): site for site in (*present, *(config.targets or ()))}
    return [site for _, site in sorted(sites.items()) if not Serving(history.of(site), config).stopped]
