"""What the store remembers about builds, champions and alerts. Rows and models appear as their store names."""

from dataclasses import dataclass, field
from typing import Any

from drol.checks.evaluation import Score
from drol.names import key
from drol.rows.schema import Schema


@dataclass(frozen=True)
class Validation:
    expectations: int
    rows: int
    notes: tuple[str, ...]


@dataclass(frozen=True)
class SourceRows:
    site: str
    fingerprint: str
    rows: str  # every labelled row; dropped after the run when there are more than `sample` holds
    sample: str


@dataclass(frozen=True)
class TargetRows:
    site: str
    covariates: str  # holds no label
    fit_labels: str | None
    score_labels: str | None


@dataclass(frozen=True)
class Ingested:
    """Checked rows, ready to fit on."""

    schema: Schema
    sources: tuple[SourceRows, ...]
    targets: tuple[TargetRows, ...]
    validation: Validation


@dataclass(frozen=True)
class TargetModel:
    site: str
    mixture: str
    rows: TargetRows | None  # None when the rows stayed at their site
    score: Score | None = None
    version: int = 0


@dataclass(frozen=True)
class Build:
    """The models of one period: fitted on its own rows or, if `forward`, on earlier ones before it began."""

    period: str
    forward: bool
    trained_on: tuple[str, ...]
    schema: Schema
    sources: tuple[SourceRows, ...]
    models: tuple[str, ...]
    targets: tuple[TargetModel, ...]
    validation: Validation
    open_after: str | None = None  # the last time in the data, while the period is unfinished

    @property
    def label(self) -> str:
        return build_label(self.period, forward=self.forward)

    @property
    def mixtures(self) -> tuple[str, ...]:
        return tuple(target.mixture for target in self.targets)

    def target(self, site: str) -> TargetModel | None:
        return next((target for target in self.targets if key(target.site) == key(site)), None)

    def served(self, target: TargetModel) -> "Served":
        return Served(target.site, self.period, self.label, target.mixture, target.version)

    def stored_rows(self, site: str) -> str | None:
        """The store name of the site's rows, be it a source or a target."""
        target = self.target(site)
        if target and target.rows:
            return target.rows.covariates
        return next((source.sample for source in self.sources if key(source.site) == key(site)), None)


def build_label(period: str, *, forward: bool = False) -> str:
    """A build's name in the store and its alias in the registry."""
    return f"{period}-forward" if forward else period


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
    champions: dict[str, tuple[Served, ...]] = field(default_factory=dict)  # by site key, oldest first
    decisions: tuple[Decision, ...] = ()

    def champion(self, site: str) -> Served | None:
        history = self.champions.get(key(site))
        return history[-1] if history else None


@dataclass(frozen=True)
class Alert:
    site: str
    check: str
    message: str
    at: str
    undelivered: tuple[str, ...] = ()  # the channels that have yet to take it


@dataclass(frozen=True)
class AlertLog:
    alerts: tuple[Alert, ...] = ()
    active: dict[str, str] = field(default_factory=dict)  # condition to the time it was last sent


@dataclass(frozen=True)
class Parcel:
    """One file of a federated exchange."""

    project: str
    period: str
    sender: str
    agreement: str  # fingerprint of the settings that sender and receiver must share
    validation: Validation
    content: Any
