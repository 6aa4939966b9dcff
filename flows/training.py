"""Closes periods and prepares the one that follows."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from prefect import flow, runtime

from drol.checks.drift import Finding
from drol.errors import DataError, listing
from drol.io.store import Store
from drol.io.tables.dataset import Dataset
from drol.project.config import Config
from drol.project.ledger import Build, Decision, Ingested, SourceRows, TargetModel, TargetRows, build_label
from flows.fitting import fit_sources, weigh_targets, workers
from flows.operation import operation, tell
from tasks.ingest import LEFT_OUT, ingest, merge, stand_in_targets
from tasks.promotion import consider_promotion
from tasks.publish import chart_timelines, publish

log = logging.getLogger(__name__)

_ENOUGH_TO_SERVE = 1 / 3  # of the current period, before a fit to its rows so far may challenge the champion


@dataclass
class Outcome:
    """What a flow built."""

    builds: list[Build] = field(default_factory=list)
    fitted: int = 0  # source models
    registered: int = 0  # model versions
    decisions: list[Decision] = field(default_factory=list)

    def add(self, other: "Outcome") -> None:
        self.builds += other.builds
        self.fitted += other.fitted
        self.registered += other.registered
        self.decisions += other.decisions


class NothingToFit(DataError):
    """A period has no usable source, or no usable target."""


@flow(name="drol-period", flow_run_name="{period}")
def fit_period(config: str, period: str) -> Outcome:
    """Validate one period's rows, fit its sources once, and register a model per target."""
    with operation(config, "period") as settings:
        data = Dataset(settings)
        number = data.period_named(period)
        period = settings.calendar.name(number)
        rows = ingest(settings, number)
        if not rows.sources or not rows.targets:
            raise NothingToFit(
                f"{period} has no {'target' if rows.sources else 'source'} with enough rows. "
                + " ".join(rows.validation.notes[-5:])
            )
        open_after = None if data.is_finished(number) else data.last_time(number).isoformat()
        if open_after:
            log.warning(
                "%s is unfinished: its rows end at %s. It is fitted again when more arrive.", period, open_after
            )
        return _build(
            settings, Build(period, False, (period,), rows.schema, (), (), (), rows.validation, open_after), rows
        )


@flow(name="drol-forward", flow_run_name="{period}")
def fit_forward(config: str, period: str) -> Outcome:
    """Build the models that serve `period` before it has rows, and decide whether they become champions."""
    with operation(config, "forward") as settings:
        data, calendar = Dataset(settings), settings.calendar
        number, history = calendar.parse(period), {}
        usable = [other for other in data.periods if other < number]
        while wanted := [other for other in calendar.training_periods(number, usable) if other not in history]:
            try:
                rows = ingest(settings, wanted[0])
                if not rows.sources:
                    raise NothingToFit("it has no source with enough rows")
                history[wanted[0]] = rows
            except DataError as error:
                log.warning("%s cannot help to prepare %s: %s", calendar.name(wanted[0]), period, error)
                usable.remove(wanted[0])
        if not history:
            log.warning("No earlier period can prepare %s, so champions stay as they are.", period)
            return Outcome()
        if not calendar.like(number, usable):
            log.warning(
                "No earlier year covers %s, so it is served by a fit to other times of year. Expect less of it.", period
            )
        rows = merge(settings, [history[other] for other in sorted(history)])
        latest = [period for period in data.periods if period <= number][-calendar.per_year - 1 :]
        active = [site for site in data.targets if data.has_rows(site, latest)]
        targets, blocked = forward_targets(settings, data, number, active, rows.targets, rows.sources)
        trained_on = tuple(map(calendar.name, sorted(history)))
        draft = Build(period, True, trained_on, rows.schema, (), (), (), rows.validation)
        outcome = _build(settings.for_forward_models(), draft, replace(rows, targets=targets))
        outcome.decisions = promote(settings, outcome.builds[0], active, blocked)
        return outcome


@flow(name="drol-run")
def run(config: str, period: str | None = None) -> Outcome:
    """Fit one period, by default the latest finished one, and prepare the next."""
    with operation(config, "run") as settings:
        data = _open(settings)
        return _close(settings, data, [data.period_named(period) if period else data.finished_periods()[-1]])


@flow(name="drol-backfill")
def backfill(config: str, start: str | None = None, end: str | None = None) -> Outcome:
    """Fit each finished period from `start` to `end`, skipping what is up to date, and prepare the next."""
    with operation(config, "backfill") as settings:
        data, parse = _open(settings), settings.calendar.parse
        first, last = parse(start) if start else data.periods[0], parse(end) if end else data.finished_periods()[-1]
        periods = [period for period in data.periods if first <= period <= last]
        if not periods:
            span = " to ".join(settings.calendar.name(edge) for edge in (data.periods[0], data.periods[-1]))
            raise DataError(f"No period of the data lies in that range; they run from {span}.")
        return _close(settings, data, periods)


@flow(name="drol-retrain")
def retrain(config: str, as_of: datetime | None = None, include_current: bool = False) -> Outcome:
    """The scheduled run: close the period that ended before it was due, and any that were missed.

    A run that a drift alert starts also fits the current period, on the rows that it has so far.
    """
    with operation(config, "retrain") as settings:
        data, calendar = _open(settings), settings.calendar
        due = as_of or runtime.flow_run.scheduled_start_time
        current = calendar.containing(settings.local_time(due) if due.tzinfo else due)
        closing = current - (settings.period != "all")
        periods = sorted(
            {*missed_periods(settings, data, closing), closing, current if include_current else closing}
            & set(data.periods)
        )
        outcome = _close(settings, data, periods, serve=current)
        if closing not in data.periods:
            raise DataError(
                f"{calendar.name(closing)} has ended, but none of its rows have arrived. Add them, then `drol run`."
            )
        return outcome


def missed_periods(config: Config, data: Dataset, up_to: int) -> list[int]:
    """Periods since the first fitted one that have rows but no finished build."""
    builds = {
        config.calendar.parse(build.period): build for build in Store.of(config).builds(config) if not build.forward
    }
    wanted = [period for period in data.periods if builds and min(builds) <= period <= up_to]
    return [period for period in wanted if period not in builds or builds[period].open_after]


def forward_targets(
    config: Config,
    data: Dataset,
    period: int,
    sites: Sequence[str],
    found: Sequence[TargetRows],
    sources: Sequence[SourceRows],
) -> tuple[tuple[TargetRows, ...], list[str]]:
    """Covariates for each site's forward model, and the sites whose overlap rules out promotion.

    A site absent from the training periods uses its rows of `period` itself, or else the sources' stand in.
    """
    targets = {target.site: target for target in found if target.site in sites}
    if started := [site for site in sites if site not in targets and data.has_rows(site, [period])]:
        targets |= {
            target.site: replace(target, score_labels=None) for target in ingest(config, period, started).targets
        }
    unseen, store, blocked = [site for site in sites if site not in targets], Store.of(config), []
    if unseen:
        targets |= {target.site: target for target in stand_in_targets(config, unseen, sources)}
        builds = [build for build in store.builds(config) if not build.forward]
        for site in unseen:
            own = [target for build in builds if (target := build.target(site))]
            blocked += [site] * (not own or store.get(own[-1].mixture).verdict == "poor")
    return tuple(targets[site] for site in sites), blocked


def promote(config: Config, build: Build, sites: Sequence[str], blocked: Sequence[str] = ()) -> list[Decision]:
    """Decide on champions, and tell the alert channels about a current candidate that was held back."""
    decisions = consider_promotion(config, build, sites, blocked)
    serving, findings = Store.of(config).serving(), []
    for decision in decisions:
        site = decision.candidate.site
        champion = serving.champion(site)
        if champion is None or not config.calendar.is_later(champion.period, build.period):
            message = f"{build.label} was not promoted: {decision.reason}. To use it anyway, run `drol promote`."
            findings.append(Finding(site, "promotion", "ok" if decision.promoted else "alert", message, build.label))
    tell(config, findings)
    return decisions


def _open(config: Config) -> Dataset:
    data = Dataset(config)
    data.require_sites()
    for note in data.unplaced_notes():
        log.warning(note)
    return data


def _close(config: Config, data: Dataset, periods: Sequence[int], serve: int | None = None) -> Outcome:
    """Fit `periods`, then prepare `serve` (default: what follows them). A bad period does not stop the others."""
    outcome, path, calendar = Outcome(), str(config.path), config.calendar
    failures: dict[str, DataError] = {}
    for position, period in enumerate(periods, 1):
        name = calendar.name(period)
        try:
            result = fit_period(path, name)
        except DataError as error:
            failures[name] = error
            log.warning("[%d/%d] %s was not fitted.", position, len(periods), name)
            continue
        outcome.add(result)
        done = (
            f"{result.fitted} sources fitted, {result.registered} models registered"
            if result.fitted or result.registered
            else "up to date"
        )
        log.info("[%d/%d] %s: %s", position, len(periods), name, done)
    if outcome.builds:
        # A thin period among good ones is reported, but is no reason to fail them.
        for name in [name for name, error in failures.items() if isinstance(error, NothingToFit)]:
            log.warning("%s", failures.pop(name))
        chart_timelines(config, data.targets)
        gone = [note for note in outcome.builds[-1].validation.notes if LEFT_OUT in note]
        tell(
            config,
            [
                Finding(
                    "",
                    "sites_left_out",
                    "alert" if gone else "ok",
                    f"{' '.join(gone[:20])} Check those feeds.",
                    outcome.builds[-1].period,
                )
            ],
        )
    if config.period == "all":
        outcome.decisions = [decision for build in outcome.builds for decision in promote(config, build, data.targets)]
    elif serve is not None or (outcome.builds and calendar.name(periods[-1]) not in failures):
        upcoming = calendar.name(serve if serve is not None else periods[-1] + data.is_finished(periods[-1]))
        outcome.add(fit_forward(path, upcoming))
        log.info("Prepared %s.", build_label(upcoming, forward=True))
        for build in outcome.builds:
            if build.open_after and build.period == upcoming and data.share_elapsed(periods[-1]) >= _ENOUGH_TO_SERVE:
                outcome.decisions += promote(config, build, data.targets)
    if failures:
        first = next(iter(failures.values()))
        raise (
            first
            if len(failures) == 1
            else type(first)(f"{listing(failures)} were not fitted. The first of them:\n{first}")
        )
    return outcome


def _build(config: Config, draft: Build, rows: Ingested) -> Outcome:
    store = Store.of(config)
    earlier: Sequence[TargetModel] = (
        store.get(f"builds/{draft.label}").targets if store.is_sound(f"builds/{draft.label}") else ()
    )
    with workers(config) as pool:
        models, fitted = fit_sources(config, pool, rows.schema, rows.sources)
        targets = weigh_targets(config, pool, rows.schema, rows.sources, models, rows.targets, earlier)
    store.clear_scratch()
    build, registered = publish(config, replace(draft, sources=rows.sources, models=models, targets=targets))
    return Outcome([build], fitted, registered)
