"""One row per site: what serves it now, why, how well, and what to do."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from drol.checks.evaluation import score
from drol.errors import DrolError, listing
from drol.io.workspace import Workspace
from drol.method.records import Mixture
from drol.names import key
from drol.project import promotion
from drol.project.history import Serving, Version
from drol.project.plan import Backfill, unfitted
from drol.project.terms import quoted

_SCORED_ROWS = 2_000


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


@dataclass(frozen=True)
class Status:
    sites: list[SiteStatus]
    notes: list[str]  # about the whole project


def status(workspace: Workspace) -> Status:
    config, history = workspace.config, workspace.history
    names = {key(site): site for site in (*config.sources, *(config.targets or ()))}
    notes = [alert.message for alert in workspace.alerts.open("")]
    # A federated party's data hold only its own rows, if any.
    if not any(version.fit.federated for site in history.sites.values() for version in site.versions):
        try:
            names |= {key(site): site for site in workspace.targets}
            notes += [note.text for note in workspace.data.stray_notes]
            if waiting := unfitted(Backfill(), config, workspace.data.extent, history, config.local_time()):
                notes.append(f"The data are ahead of the models for {listing(waiting, 4)}. Run `drol backfill`.")
        except DrolError as error:
            notes.append(f"Nothing can be fitted now: {error}")
    names |= {name: site.name for name, site in history.sites.items()}
    sites = [_of_site(workspace, workspace.serving(site)) for _, site in sorted(names.items())]
    return Status(sorted(sites, key=lambda site: site.role != "target"), list(dict.fromkeys(notes)))


def _of_site(workspace: Workspace, serving: Serving) -> SiteStatus:
    config, name = workspace.config, serving.site.name
    sent = workspace.alerts.open(name)
    if config.is_source(name):
        alerts = [alert.message for alert in sent]
        to_do = ["Answer its alerts."] if alerts else []
        return SiteStatus(name, "source", why="its labels train the models", alerts=alerts, to_do=to_do)
    if serving.stopped:
        return SiteStatus(name, "retired" if serving.site.retired else "removed", why=f"it is {serving.stopped}")
    # The gate's conditions are read from the history, which is always up to date.
    gate = promotion.findings(serving)
    alerts = [finding.message for finding in gate if finding.status == "alert"]
    alerts += [alert.message for alert in sent if alert.check not in [finding.check for finding in gate]]
    now = config.local_time()
    version = serving.model_at(now)
    if version is None:
        return SiteStatus(name, "target", why="no model", alerts=alerts, to_do=[f"No model: {serving.why_none}."])
    rmse, period = _error(workspace, version)
    age = (datetime.now(UTC) - version.fitted_at).days
    to_do = list(_to_do(serving, version, now)) or (["Answer its alerts."] if alerts else [])
    why = serving.why(version)
    label, expected = version.fit.label, _expected_error(workspace, version)
    return SiteStatus(name, "target", label, version.number, why, age, rmse, period, alerts, to_do, expected)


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


def _error(workspace: Workspace, version: Version) -> tuple[float | None, str | None]:
    """On the site's stored labels: of the version's own period, else one that it learned from, else the latest."""
    fit = version.fit
    for build in sorted(workspace.builds, key=lambda b: (b.fit.period == fit.period, b.fit.period in fit.trained_on))[
        ::-1
    ]:
        target = build.target(version.site)
        if target and target.rows and target.rows.score_labels:
            try:
                model = workspace.store.robust_model(version.mixture)
                labels = workspace.store.table(target.rows.score_labels).sample(_SCORED_ROWS)
                labels = model.mixture.schema.adopt(labels, build.schema)
            except DrolError:  # `drol predict` names a damaged record
                break
            return score(model.mixture, labels, model.predict_table(labels)).rmse, build.fit.period
    return None, None
