"""Adds target sites from the stored source models."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from drol import limits
from drol.errors import DataError, listing
from drol.io.tables.dataset import Dataset
from drol.io.workspace import Workspace
from drol.names import key
from drol.project import lifecycle
from drol.project.history import Verdict
from drol.project.ledger import Build, TargetModel, TargetRows
from drol.project.terms import quoted
from flows.accounts import of_training
from flows.building import forward_targets
from flows.fitting import weigh_targets, workers
from flows.operation import Outcome, champion_findings, operation, tell
from flows.recording import recorded
from tasks.ingest import ingest, merge
from tasks.onboarding import stage_new_sites
from tasks.publish import publish
from tasks.stages import is_current

log = logging.getLogger(__name__)


@recorded("onboard", of_training)
def onboard(config: str, file: str, period: str | None = None) -> Outcome:
    """Add target sites, from the stored source models. Each also gets a model for the coming period.

    Args:
        config: The path of drol.yaml.
        file: The new sites' rows. A relative path starts from the config's folder.
        period: Such as 2015-winter. By default, each fitted one that the file has rows in.
    """
    with operation(config, "onboard") as workspace:
        builds = _builds_to_extend(workspace, period)
        arrived, copies = stage_new_sites(workspace, file)
        data = Dataset(workspace.config, [*workspace.data.files, *copies])
        sites = [data.sites.get(key(site), site) for site in arrived]
        found = [(build, _rows_of(workspace, data, build, sites)) for build in builds]
        if missing := set(sites) - {target.site for _, rows in found for target in rows}:
            raise DataError(f"{listing(sorted(missing))} in {file} needs {limits.MIN_TARGET_ROWS} rows for a model.")
        extended = [_extend(workspace, build, rows) for build, rows in found if rows]
        history = workspace.history
        workspace.history = history.updated(lifecycle.admit(history.of(site), workspace.config) for site in sites)
        registered = publish(workspace, extended, sites)
        for copy in copies:  # last, so that a failure leaves no rows for later runs to trip over
            workspace.store.keep_onboarded(copy)
        tell(workspace.config, champion_findings(workspace))
        new = [replace(build, targets=tuple(t for t in build.targets if t.site in sites)) for build in extended]
        return Outcome(new, 0, registered)


def _builds_to_extend(workspace: Workspace, period: str | None) -> list[Build]:
    workspace.require_models()
    config, builds = workspace.config, [build for build in workspace.builds if build.sources]
    name = period and config.calendar.name(config.calendar.parse(period))
    own = [build for build in builds if not build.fit.forward and name in (None, build.fit.period)]
    if not own:
        raise DataError(f"No source models are stored{f' for {name}' if name else ''}. Run `drol run` first.")
    chosen = [*own, *[build for build in builds if build.fit.forward][-1:]]
    for build in (build for build in chosen if not is_current(config, build)):
        changed = quoted(build.fit.terms.changes(config.terms)) or "The config"
        if build is chosen[-1]:
            raise DataError(f"{changed} changed since {build.fit.label} was fitted. Run `drol backfill` first.")
        log.warning("%s is skipped: %s changed since it was fitted.", build.fit.label, changed)
    # A new site has no champion to protect it, so the others' verdict on the fit speaks for it.
    verdicts = [_verdict(workspace, chosen[-1], target) for target in chosen[-1].targets]
    if 2 * verdicts.count("held back") > len(verdicts):
        raise DataError(
            f"{chosen[-1].fit.label} was held back at most sites, so no new one gets it. "
            "Mend the cause that `drol status` gives, or accept it with `drol promote --all`."
        )
    return [build for build in chosen if is_current(config, build)]


def _verdict(workspace: Workspace, build: Build, target: TargetModel) -> Verdict | None:
    serving = workspace.serving(target.site)
    version = serving.site.find((build.fit.label, target.mixture))
    return serving.verdict(version) if version else None


def _rows_of(workspace: Workspace, data: Dataset, build: Build, sites: Sequence[str]) -> tuple[TargetRows, ...]:
    """The new sites' rows in the periods that the build learned from."""
    config, parts = workspace.config, []
    for period in map(config.calendar.parse, build.fit.trained_on):
        if present := [site for site in sites if data.has_rows(site, [period])]:
            parts.append(ingest(config, data, period, present, build.schema))
    if not build.fit.forward:
        return parts[0].targets if parts else ()
    found, period = merge(config, parts).targets if parts else (), config.calendar.parse(build.fit.period)
    return forward_targets(workspace, data, period, sites, found, build.sources, build.schema)


def _extend(workspace: Workspace, build: Build, rows: Sequence[TargetRows]) -> Build:
    config = workspace.config.for_fit(forward=build.fit.forward)
    with workers(config) as pool:
        added = weigh_targets(config, pool, build, rows, build.targets)
    targets = {key(target.site): target for target in (*build.targets, *added)}
    return replace(build, targets=tuple(targets[site] for site in sorted(targets)))
