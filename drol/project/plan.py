"""What to fit now. A plan names every period that may have changed; the store then skips what has not."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from statistics import median

from drol.errors import DataError
from drol.project.config import Config
from drol.project.extent import Extent
from drol.project.history import History
from drol.project.ledger import Fit, build_label
from drol.project.periods import Calendar
from drol.project.terms import Terms

_HISTORY_YEARS = 5
_ENOUGH = 2 / 3  # of a usual period's labelled rows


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
    overdue: int | None = None  # a period that has ended with no labelled row in the data


def plan(request: Request, config: Config, extent: Extent, history: History, now: datetime) -> Plan:
    """`now` is on the config's clock."""
    calendar, current = config.calendar, config.calendar.containing(now)
    fits = _fits(history, config)
    standing = [fit for fit in fits if not extent.is_withdrawn(fit)]
    archived = {calendar.parse(fit.period) for fit in standing if extent.is_archived(fit)}
    periods = [period for period in extent.periods if period not in archived]
    overdue = None
    match request:
        case Run(period=str(name)):
            own, to_the_end = [period_named(name, extent)], False
        case Run():
            own, to_the_end = _finished(periods, extent, now)[-1:], True
        case Backfill(first, last):
            low = calendar.parse(first) if first else extent.periods[0]
            high = calendar.parse(last) if last else max(_finished(list(extent.periods), extent, now))
            own, to_the_end = [period for period in periods if low <= period <= high], last is None
            if not own and not any(low <= period <= high for period in archived):
                raise DataError(f"No period of the data lies in that range; they run from {_span(extent)}.")
        case Retrain(include_current):
            ended = [period for period in periods if period < current]
            fitted = [calendar.parse(fit.period) for fit in standing if not fit.forward]
            own = [period for period in ended if period >= min([*fitted, ended[-1]])]
            own += [current] if include_current and current in extent.labelled else []
            overdue, to_the_end = None if current - 1 in {*extent.labelled, *archived} else current - 1, False
    if config.period == "all":
        return Plan((0,), ())

    if isinstance(request, Retrain):
        forward = {current}
    else:
        forward = {period + 1 if extent.is_finished(period, now) else period for period in own[-1:]}
    # However narrow the request, a champion that the data or the config no longer allow gets a successor.
    if to_the_end or _champion_is_lost(fits, config, extent):
        latest = max([calendar.parse(fit.period) for fit in standing if fit.forward], default=0)
        forward |= {max(latest, min(extent.upcoming(), max(current, extent.periods[0])), *forward)}
    if to_the_end or isinstance(request, Retrain):
        own += _outdated_open_periods(standing, config, periods)
    return Plan(tuple(sorted(set(own))), tuple(sorted(forward)), overdue)


def unfitted(request: Request, config: Config, extent: Extent, history: History, now: datetime) -> list[str]:
    """The labels in the plan that lie beyond all that has been fitted. Empty if nothing has."""
    calendar, todo = config.calendar, plan(request, config, extent, history, now)
    fits = [fit for fit in _fits(history, config) if not extent.is_withdrawn(fit)]
    latest = max((fit.rank(calendar) for fit in fits), default=None)
    ranks = sorted([*((period, True) for period in todo.own), *((period, False) for period in todo.forward)])
    return [build_label(calendar.name(rank[0]), forward=not rank[1]) for rank in ranks if latest and rank > latest]


def training_periods(calendar: Calendar, period: int, labelled_rows: Mapping[int, int]) -> list[int]:
    """What to fit on before `period` has rows: the same time of recent years and, if that is thin, the last year."""
    past = sorted(other for other in labelled_rows if other < period)
    recent = [other for other in past if other > past[-1] - _HISTORY_YEARS * calendar.per_year]
    like = [other for other in recent if (period - other) % calendar.per_year == 0]
    if like and sum(labelled_rows[other] for other in like) >= _ENOUGH * median(labelled_rows[p] for p in recent):
        return like
    return sorted({*like, *past[-calendar.per_year :]})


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
    """The newest fit under each label of today's calendar."""
    versions = sorted((v for site in history.sites.values() for v in site.versions), key=lambda v: v.fitted_at)
    return list({v.fit.label: v.fit for v in versions if v.fit.terms.same_calendar(config.terms)}.values())


def _champion_is_lost(fits: list[Fit], config: Config, extent: Extent) -> bool:
    latest = max((fit for fit in fits if fit.forward), key=lambda fit: config.calendar.parse(fit.period), default=None)
    return latest is not None and (extent.is_withdrawn(latest) or bool(latest.terms.conflicts(config.terms)))


def _outdated_open_periods(fits: list[Fit], config: Config, periods: list[int]) -> list[int]:
    """An unfinished period is not refitted as its rows arrive, but it is when the config changes."""
    outdated = {
        config.calendar.parse(fit.period) for fit in fits if not fit.finished and fit.terms.changes(config.terms)
    }
    return [period for period in periods if period in outdated]


def _finished(periods: list[int], extent: Extent, now: datetime) -> list[int]:
    finished = [period for period in extent.periods if extent.is_finished(period, now)]
    if not finished:
        raise DataError(
            "No period is finished: none is over with the sources' labels reaching its end. "
            f"To fit one anyway, name it: `drol run --period {extent.calendar.name(extent.periods[0])}`."
        )
    return [period for period in finished if period in periods]


def _span(extent: Extent) -> str:
    return " to ".join(extent.calendar.name(edge) for edge in (extent.periods[0], extent.periods[-1]))
