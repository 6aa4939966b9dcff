"""One row per site: what serves it now, why, how well, and what to do."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from drol.errors import DrolError, listing
from drol.io.workspace import Workspace
from drol.method.records import Mixture
from drol.names import key
from drol.operations.feeds import check_feed
from drol.operations.measuring import measure
from drol.project import promotion
from drol.project.alerts import Alert, AlertLog
from drol.project.history import Serving, Version
from drol.project.plan import Backfill, unfitted
from drol.project.terms import quoted

ANSWER = "Answer its alerts."


@dataclass(frozen=True)
class SiteStatus:
    site: str
    role: str  # "target", "source", "retired" or "removed"
    model_period: str | None = None
    model_version: int | None = None
    why: str = ""
    age_days: int | None = None
    rmse: float | None = None  # of that very model, in the outcome's units
    rmse_period: str | None = None  # whose labels it was measured on
    alerts: list[str] = field(default_factory=list)
    to_do: list[str] = field(default_factory=list)
    expected_rmse: float | None = None  # from left-out sources
    last_row: str | None = None  # its date


@dataclass(frozen=True)
class Status:
    sites: list[SiteStatus]
    notes: list[str]  # about the whole project


def status(workspace: Workspace) -> Status:
    config, history, has_data = workspace.config, workspace.history, False
    names = {key(site): site for site in (*config.sources, *(config.targets or ()))}
    notes = [alert.now for alert in workspace.alerts.open("")]
    # A federated party's data hold only its own rows, if any.
    if not any(version.fit.federated for site in history.sites.values() for version in site.versions):
        try:
            names |= {key(site): site for site in workspace.targets}
            notes += [note.text for note in workspace.data.stray_notes]
            has_data = True
            if waiting := unfitted(Backfill(), config, workspace.data.extent, history, config.local_time()):
                notes.append(f"The data are ahead of the models for {listing(waiting, 4)}. Run `drol backfill`.")
        except DrolError as error:
            notes.append(f"Nothing can be fitted now: {error}")
    names |= {name: site.name for name, site in history.sites.items()}
    log = workspace.alerts
    sites = [_of_site(workspace, workspace.serving(site), log) for _, site in sorted(names.items())]
    sites = [_with_feed(workspace, site, log) for site in sites] if has_data else sites
    notes += [
        f"{channel} refused the alert on {alert.subject} ({answer}), so it was set aside."
        for alert in filter(log.is_open, log.alerts)
        for channel, answer in alert.set_aside.items()
    ]
    return Status(sorted(sites, key=lambda site: site.role != "target"), list(dict.fromkeys(notes)))


def open_alerts(serving: Serving, log: AlertLog) -> list[Alert]:
    """The gate's conditions are read from the history, which is always up to date."""
    name, sent = serving.site.name, log.open(serving.site.name)
    if serving.stopped:
        return sent if serving.config.is_source(name) else []
    gate, by_check = promotion.findings(serving), {alert.check: alert for alert in sent}
    held = [
        replace(by_check.get(found.check) or Alert(name, found.check, "", ""), latest=found.message)
        for found in gate
        if found.status == "alert"
    ]
    return [*held, *(alert for alert in sent if alert.check not in [found.check for found in gate])]


def _of_site(workspace: Workspace, serving: Serving, log: AlertLog) -> SiteStatus:
    config, name = workspace.config, serving.site.name
    alerts = [alert.now for alert in open_alerts(serving, log)]
    if config.is_source(name):
        to_do = [ANSWER] if alerts else []
        return SiteStatus(name, "source", why="its labels train the models", alerts=alerts, to_do=to_do)
    if serving.stopped:
        return SiteStatus(name, "retired" if serving.site.retired else "removed", why=f"it is {serving.stopped}")
    now = config.local_time()
    version = serving.model_at(now)
    if version is None:
        return SiteStatus(name, "target", why="no model", alerts=alerts, to_do=[f"No model: {serving.why_none}."])
    trial = measure(workspace, version)
    rmse, period = (trial.score.rmse, trial.period) if trial else (None, None)
    age = (datetime.now(UTC) - version.fitted_at).days
    to_do = list(_to_do(serving, version, now)) or ([ANSWER] if alerts else [])
    why = serving.why(version)
    label, expected = version.fit.label, _expected_error(workspace, version)
    return SiteStatus(name, "target", label, version.number, why, age, rmse, period, alerts, to_do, expected)


def _with_feed(workspace: Workspace, site: SiteStatus, log: AlertLog) -> SiteStatus:
    span = workspace.data.spans.get(key(site.site)) if workspace.config.columns.time else None
    is_told = any(alert.check == "recent_rows" for alert in log.open(site.site))
    feed = check_feed(workspace, site.site) if site.role in ("source", "target") and not is_told else None
    to_do = [*site.to_do, feed.message] if feed else site.to_do
    return replace(site, last_row=f"{span.last:%Y-%m-%d}" if span else None, to_do=to_do)


def _expected_error(workspace: Workspace, version: Version) -> float | None:
    try:
        return workspace.store.get(version.mixture, Mixture).expected_rmse
    except DrolError:
        return None


def _to_do(serving: Serving, version: Version, now: datetime) -> Iterator[str]:
    config, newest = serving.config, serving.newest
    refit = "the `drol federate` steps" if version.fit.federated else "`drol backfill`"
    if newest and serving.is_held_back:
        yield f"{newest.fit.label} was {serving.verdict(newest)}. Mend the cause, or accept it with `drol promote`."
    if changes := (newest or version).fit.terms.changes(config.terms):
        yield f"{quoted(changes)} changed. Run {refit}."
    current = config.calendar.containing(now)
    if serving.rank(newest or version)[0] < current:
        yield f"No model is made for {config.calendar.name(current)}. Add recent rows and run {refit}."
