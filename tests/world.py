"""A project with no files and no fits, for the pure core: a model is a hash of all that it would learn from."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import pandas as pd

from drol.checks.contest import Contest, Errors
from drol.fingerprint import fingerprint
from drol.project import lifecycle, promotion
from drol.project.config import parse_config
from drol.project.extent import Extent
from drol.project.history import History, Serving, Version, active_targets
from drol.project.ledger import Span
from drol.project.plan import forward_fit, own_fit, plan, training_periods
from tests.harness import CONFIG, ROOT

ROWS_A_DAY = 12


@dataclass(frozen=True)
class Month:
    """One month's file."""

    revision: int = 0
    broken: bool = False
    labelled: bool = True  # False while only the targets have delivered
    first_day: int = 1


class World:
    def __init__(self, first="2015-03", last="2016-05", **config):
        self.content = {**CONFIG, **config}
        self.months = dict.fromkeys(pd.period_range(first, last, freq="M"), Month())
        self.now = (pd.Period(last) + 1).start_time.to_pydatetime() + timedelta(hours=3)
        self.history, self.sites, self.doubts = History(), ["s", "t"], {}
        self.broken, self.stored = set(), {}
        self.configure()

    def configure(self, **changes):
        self.content |= changes
        self.config = parse_config(self.content, ROOT / "drol.yaml")

    def change(self, month, **changes):
        old = self.months.get(pd.Period(month), Month())
        self.months[pd.Period(month)] = replace(old, revision=old.revision + 1, **changes)

    def deliver(self, first, last, **state):
        for month in pd.period_range(first, last, freq="M"):
            self.months[month] = Month(**state)
        self.now = max(self.now, (pd.Period(last) + 1).start_time.to_pydatetime() + timedelta(hours=3))

    def remove(self, first, last):
        self.months = {m: state for m, state in self.months.items() if not pd.Period(first) <= m <= pd.Period(last)}

    def serving(self, site="t"):
        return Serving(self.history.of(site), self.config)

    def label_at(self, time=None, site="t"):
        version = self.serving(site).model_at(time and datetime.fromisoformat(time))
        return version and version.fit.label

    def by_hand(self, change, site="t"):
        self.history = self.history.updated([change(self.serving(site), self.now)])

    @property
    def targets(self):
        return active_targets(self.config, self.history, self.sites)

    @property
    def extent(self):
        labelled = {}
        for month, state in self.months.items():
            if state.labelled:
                days = month.days_in_month - state.first_day + 1
                span = Span(datetime(month.year, month.month, state.first_day), _end(month), ROWS_A_DAY * days)
                period = self._period(month)
                labelled[period] = labelled[period] | span if period in labelled else span
        periods = tuple(sorted(set(map(self._period, self.months))))
        return Extent(self.config.calendar, periods, _end(max(self.months)), labelled)

    def run(self, request):
        """As the flows do it: plan, follow the data, fit, and offer in order of rank."""
        config, extent, calendar = self.config, self.extent, self.config.calendar
        todo = plan(request, config, extent, self.history, self.now)
        self.history = lifecycle.follow_data(self.history, config, extent)
        rows = {
            p: [(str(m), s) for m, s in sorted(self.months.items()) if s.labelled and self._period(m) == p]
            for p in extent.labelled
        }
        labelled = set(extent.labelled)
        fits = [(own_fit(p, config.terms, extent, self.now), rows[p]) for p in todo.own if p in rows]
        for fit, learned in self.stored.values():
            if fit.terms.same_calendar(config.terms) and calendar.parse(fit.period) in todo.from_store:
                fits.append((replace(fit, terms=config.terms), learned))
        self.stored |= {fit.label: (fit, learned) for fit, learned in fits}
        for fit, learned in self.stored.values():
            if fit.terms.rows_are_reusable(config.terms) and extent.is_archived(fit):
                rows[calendar.parse(fit.period)] = learned
                labelled.add(calendar.parse(fit.period))
        for period in todo.forward:
            if past := training_periods(calendar, period, labelled):
                fits.append((forward_fit(period, past, config.terms, extent), [row for p in past for row in rows[p]]))
        for fit, learned in sorted(fits, key=lambda pair: pair[0].rank(calendar)):
            for site in self.targets:
                mixture = fingerprint(site, learned, config.terms, fit.forward)
                if any(state.broken for _, state in learned):
                    self.broken.add(mixture)
                version = Version(site, mixture, fit, self.now, self.doubts.get(site, ""))
                self.history = self.history.updated(
                    [promotion.offer(self.history.of(site), config, version, self._compare)]
                )
        return todo

    def _compare(self, candidate, incumbent):
        new, old = (10.0 if version.mixture in self.broken else 1.0 for version in (candidate, incumbent))
        return Contest((0.5, 0.5), Errors(new, old, new - old))

    def _period(self, month):
        return self.config.calendar.containing(month.start_time.to_pydatetime())


def _end(month):
    return datetime(month.year, month.month, month.days_in_month, 22)
