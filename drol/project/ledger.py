"""What the store remembers about each fit. Rows and models appear as their store names."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from drol.checks.evaluation import Score
from drol.method.notes import Note
from drol.method.readings import Network
from drol.method.records import Correction, SourceModel, TargetSummary
from drol.names import key
from drol.project.periods import Calendar
from drol.project.terms import Terms
from drol.rows.schema import Schema

_SHELF_LIFE = timedelta(days=366)


@dataclass(frozen=True)
class Validation:
    expectations: int
    rows: int
    notes: tuple[Note, ...]


@dataclass(frozen=True)
class SourceRows:
    site: str
    fingerprint: str
    rows: str  # every labelled row; dropped after the run when there are more than `sample` holds
    sample: str

    @property
    def is_small(self) -> bool:
        """Whether the stored sample holds every row."""
        return self.rows == self.sample


@dataclass(frozen=True)
class TargetRows:
    site: str
    covariates: str  # holds no label
    fit_labels: str | None
    score_labels: str | None
    stand_in: bool = False  # the covariates are the sources', for want of the site's own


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


@dataclass(frozen=True)
class Span:
    first: datetime
    last: datetime
    rows: int

    def __or__(self, other: "Span") -> "Span":
        return Span(min(self.first, other.first), max(self.last, other.last), self.rows + other.rows)


@dataclass(frozen=True)
class Fit:
    """What a build's models are for, and what they rest on: the period's own rows or, if `forward`, earlier ones."""

    period: str
    forward: bool
    terms: Terms
    trained_on: tuple[str, ...] = ()
    labelled: Span | None = None  # the sources' rows, in a fit to the period's own
    finished: bool = True
    reach: datetime | None = None  # how far the data went, of the way that matters to this fit
    late_features: tuple[str, ...] = ()  # those that older files lack
    federated: bool = False

    @property
    def label(self) -> str:
        return build_label(self.period, forward=self.forward)

    @property
    def rows_used(self) -> str:
        """In words."""
        if self.forward:
            first, last = self.trained_on[:1], self.trained_on[1:][-1:]
            return f"the sources' rows of {' to '.join((*first, *last)) or 'earlier periods'}"
        dated = self.labelled and self.labelled.last > self.labelled.first
        span = f", {self.labelled.first:%Y-%m-%d} to {self.labelled.last:%Y-%m-%d}" if self.labelled and dated else ""
        return f"the sources' rows{'' if self.period == 'all' else ' of that period'}{span}"

    def rank(self, calendar: Calendar) -> tuple[int, bool]:
        """Later periods outrank earlier ones, and a period's own rows outrank those of earlier periods."""
        return calendar.parse(self.period), not self.forward

    def stale_after(self, calendar: Calendar) -> datetime | None:
        """A year past the end of its period or, with `period: all`, of its labels."""
        if calendar.kind == "all":
            return self.labelled.last + _SHELF_LIFE if self.labelled else None
        return calendar.start(calendar.parse(self.period) + 1) + _SHELF_LIFE

    @property
    def open_after(self) -> datetime | None:
        """The last time that a fit to an unfinished period has seen."""
        return None if self.finished or self.labelled is None else self.labelled.last


@dataclass(frozen=True)
class Build:
    """The latest fit under one label, with the rows and source models that a new target or a check needs."""

    fit: Fit
    schema: Schema
    sources: tuple[SourceRows, ...]
    models: tuple[str, ...]
    targets: tuple[TargetModel, ...]
    validation: Validation
    shared: str | None = None  # the sources' shared model
    broken: tuple[Note, ...] = ()  # one for each source that got no weight
    method: int = 1  # the version of the method that fitted it
    network: Network | None = field(default=None, compare=False)  # if readings help; it follows from the models
    inputs: str = ""  # `Dataset.inputs` of the rows, in a fit to a period's own

    @property
    def ingested(self) -> Ingested:
        return Ingested(self.schema, self.sources, tuple(t.rows for t in self.targets if t.rows), self.validation)

    @property
    def records(self) -> list[str]:
        """Every stored record that it names."""
        rows = [target.rows for target in self.targets if target.rows]
        of_targets = [name for own in rows for name in (own.covariates, own.fit_labels, own.score_labels) if name]
        mixtures = [target.mixture for target in self.targets]
        models = [*self.models, self.shared] if self.shared else self.models
        return [*models, *mixtures, *(source.sample for source in self.sources), *of_targets]

    def target(self, site: str) -> TargetModel | None:
        return next((target for target in self.targets if key(target.site) == key(site)), None)

    def rows_behind(self, site: str, mixture: str) -> TargetRows | None:
        """The rows that this mixture was weighed for. None if a later fit replaced it, or they stayed at their site."""
        target = self.target(site)
        return target.rows if target and target.mixture == mixture else None

    def stored_rows(self, site: str, *, labelled: bool = False) -> str | None:
        """The store name of the site's rows, be it a source or a target. A target's `labelled` ones, if it has any."""
        target = self.target(site)
        if target and target.rows:
            return (labelled and target.rows.score_labels) or target.rows.covariates
        return next((source.sample for source in self.sources if key(source.site) == key(site)), None)


def build_label(period: str, *, forward: bool = False) -> str:
    """A build's name in the store and its alias in the registry."""
    return f"{period}-forward" if forward else period


@dataclass(frozen=True)
class Parcel:
    """One file of a federated exchange."""

    project: str
    period: str
    sender: str
    agreement: str  # fingerprint of the settings that sender and receiver must share
    validation: Validation
    content: SourceModel | TargetSummary | Correction
