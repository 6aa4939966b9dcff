"""What to fit now. A plan names every period that may have changed; the store then skips what has not."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from drol.errors import DataError
from drol.project.config import Config
from drol.project.extent import Extent
from drol.project.history import History
from drol.project.ledger import Build, Fit, build_label
from drol.project.periods import Calendar
from drol.project.terms import Terms

_HISTORY_YEARS = 5


@dataclass(frozen=True)
class Run:
    period: str | None = None  # default: the latest finished one


@dataclass(frozen=True)
class Backfill:
    first: str | None = None
    last: str | None = None


@dataclass(frozen=True)
class Retrain:
    """The scheduled run, which goes by the clock and not by where the data end."""

    include_current: bool = False


Request = Run | Backfill | Retrain


@dataclass(frozen=True)
class Plan:
    own: tuple[int, ...]  # periods to fit on their own rows
    forward: tuple[int, ...]  # periods to prepare from earlier rows
    from_store: tuple[int, ...] = ()  # archived periods, to fit on their stored rows under a changed config
    overdue: int | None = None  # a period that has ended with no labelled row in the data


def plan(request: Request, config: Config, extent: Extent, history: History, now: datetime) -> Plan:
    """`now` is on the config's clock."""
    if config.period == "all":
        _requested(request, [], extent, now)  # it refuses a name that is no period
        return Plan((0,), ())
    calendar, current = config.calendar, config.calendar.containing(now)
    fits = _fits(history, config)
    standing = [fit for fit in fits if not extent.is_withdrawn(fit)]
    own_fits = {calendar.parse(fit.period): fit for fit in standing if not fit.forward}
    archived = {period for period, fit in own_fits.items() if extent.is_archived(fit)}
    outdated = {period for period, fit in own_fits.items() if fit.terms.changes(config.terms)}
    requested = _requested(request, sorted(own_fits), extent, now)
    is_named = isinstance(request, Run) and request.period is not None  # then its files count, however few are left
    own = [p for p in extent.periods if p in requested and (p not in archived or is_named)]
    from_store = [p for p in sorted(archived & outdated) if p in requested and p not in own]
    from_store = [p for p in from_store if own_fits[p].terms.rows_are_reusable(config.terms)]

    if isinstance(request, Retrain):
        own, forward = [period for period in own if period < current or period in extent.labelled], {current}
    else:
        forward = {period + 1 if extent.is_finished(period, now) else period for period in own[-1:]}
    to_the_end = request == Run() or (isinstance(request, Backfill) and request.last is None)
    # However narrow the request, a champion that the data or the config no longer allow gets a successor.
    if to_the_end or _champion_is_lost(fits, config, extent):
        prepared = [calendar.parse(fit.period) for fit in standing if fit.forward]
        forward |= {max([*prepared, *forward, min(extent.upcoming(), max(current, extent.periods[0]))])}
    # An unfinished period is not refitted as its rows arrive, but it is when the config changes.
    if to_the_end or isinstance(request, Retrain):
        own += [period for period in extent.periods if period in outdated and not own_fits[period].finished]
    is_overdue = isinstance(request, Retrain) and current - 1 not in {*extent.labelled, *archived}
    return Plan(tuple(sorted(set(own))), tuple(sorted(forward)), tuple(from_store), current - 1 if is_overdue else None)


def unfitted(request: Request, config: Config, extent: Extent, history: History, now: datetime) -> list[str]:
    """The labels in the plan that have other labelled rows than their fit saw, or lie beyond all that is fitted."""
    calendar, todo = config.calendar, plan(request, config, extent, history, now)
    fits = {fit.rank(calendar): fit for fit in _fits(history, config) if not extent.is_withdrawn(fit)}
    ranks = sorted([*((period, True) for period in todo.own), *((period, False) for period in todo.forward)])
    return [
        build_label(calendar.name(period), forward=not is_own)
        for period, is_own in (ranks if fits else ())
        if (period, is_own) > max(fits)
        or (is_own and (period, True) in fits and fits[period, True].labelled != extent.labelled.get(period))
    ]


def training_periods(calendar: Calendar, period: int, labelled: Iterable[int]) -> list[int]:
    """What to fit on before `period` has rows: the last few years that have any."""
    past = sorted(other for other in labelled if other < period)
    return [other for other in past if other > past[-1] - _HISTORY_YEARS * calendar.per_year]


def is_worth_keeping(build: Build, config: Config, at_hand: set[int], targets: Sequence[str]) -> bool:
    """Whether a forward build learned from periods that a refit would lack, and is up to date otherwise."""
    learned = set(map(config.calendar.parse, build.fit.trained_on))
    return not learned <= at_hand and not build.fit.terms.changes(config.terms) and all(map(build.target, targets))


def own_fit(period: int, terms: Terms, extent: Extent, now: datetime) -> Fit:
    calendar = extent.calendar
    name = calendar.name(period)
    reach = None if calendar.kind == "all" else min(extent.end, calendar.start(period + 1))
    return Fit(name, False, terms, (name,), extent.labelled.get(period), extent.is_finished(period, now), reach)


def forward_fit(period: int, trained_on: list[int], terms: Terms, extent: Extent) -> Fit:
    calendar = extent.calendar
    names = tuple(map(calendar.name, trained_on))
    return Fit(calendar.name(period), True, terms, names, reach=min(extent.end, calendar.start(period)))


def period_named(name: str, extent: Extent) -> int:
    period = extent.calendar.parse(name)
    if period not in extent.periods:
        raise DataError(f"The data have no rows in {name}; they run from {_span(extent)}.")
    return period


def _fits(history: History, config: Config) -> list[Fit]:
    """The newest fit under each label of today's calendar. A site that has dropped out may hold an older one."""
    newest = {
        (site.name, version.fit.label): version
        for site in history.sites.values()
        for version in site.versions
        if version.fit.terms.same_calendar(config.terms)
    }
    in_order = sorted(newest.values(), key=lambda v: (not v.fit.terms.changes(config.terms), v.fitted_at))
    return list({version.fit.label: version.fit for version in in_order}.values())


def _champion_is_lost(fits: list[Fit], config: Config, extent: Extent) -> bool:
    latest = max((fit for fit in fits if fit.forward), key=lambda fit: config.calendar.parse(fit.period), default=None)
    return latest is not None and (extent.is_withdrawn(latest) or bool(latest.terms.conflicts(config.terms)))


def _requested(request: Request, fitted: list[int], extent: Extent, now: datetime) -> range:
    """The periods that the request covers, whether or not they have rows."""
    calendar, known = extent.calendar, sorted({*fitted, *extent.periods})
    match request:
        case Run(period):
            first = last = period_named(period, extent) if period else _latest_finished(extent, now)
        case Backfill(start, end):
            first = calendar.parse(start) if start else known[0]
            last = calendar.parse(end) if end else _latest_finished(extent, now)
            if not any(first <= period <= last for period in known):
                raise DataError(f"No period of the data lies in that range; they run from {_span(extent)}.")
        case Retrain(include_current):
            current = calendar.containing(now)
            first = min([*fitted, max((period for period in known if period < current), default=current)])
            last = current if include_current else current - 1
    return range(first, last + 1)


def _latest_finished(extent: Extent, now: datetime) -> int:
    finished = [period for period in extent.periods if extent.is_finished(period, now)]
    if not finished:
        raise DataError(
            "No period is finished: none is over with the sources' labels reaching its end. "
            f"To fit one anyway, name it: `drol run --period {extent.calendar.name(extent.periods[0])}`."
        )
    return finished[-1]


def _span(extent: Extent) -> str:
    return " to ".join(extent.calendar.name(edge) for edge in (extent.periods[0], extent.periods[-1]))
