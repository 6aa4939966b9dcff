"""Commands that show or change which model serves a site."""

import logging
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from drol.errors import DataError, listing
from drol.names import key
from drol.project.config import load_config
from flows.cli.running import quick_imports
from flows.results import MOST_ROWS, Result, Rows

if TYPE_CHECKING:
    from drol.io.workspace import Workspace
    from drol.project.history import Serving

log = logging.getLogger(__name__)


def status(options: Namespace) -> Result:
    config = load_config(options.config)
    with quick_imports():
        from drol.io.workspace import Workspace
        from drol.operations.status import status as status_of

    found = status_of(Workspace(config))
    rows = [
        {
            "site": site.site,
            "model": site.model_period or site.role,
            "version": site.model_version,
            "days old": site.age_days,
            "expected rmse": site.expected_rmse,
            "rmse": site.rmse,
            "measured on": site.rmse_period,
            "alerts": len(site.alerts) or None,
        }
        for site in sorted(found.sites, key=lambda site: not site.alerts)
        if site.role != "source" or site.to_do
    ]
    sites_by_text: dict[tuple[str, str], list[str]] = {}
    for site in found.sites:
        why = [site.why] if site.model_period else []
        for kind, texts in (("Alert", site.alerts), ("To do", site.to_do), ("Why", why)):
            for text in texts:
                sites_by_text.setdefault((kind, text), []).append(site.site)
    lines = [f"{kind} ({listing(sites, 6)}): {text}" for (kind, text), sites in sorted(sites_by_text.items())]
    if len(lines) > MOST_ROWS:
        lines[MOST_ROWS:] = [f"{len(lines) - MOST_ROWS} more lines are in `drol report` and the output of --json."]
    if fine := [site.site for site in found.sites if site.role == "source" and not site.to_do]:
        lines.insert(0, f"Sources with nothing to do: {listing(fine, 6)}.")
    is_calm = not found.notes and not any(site.alerts or site.to_do for site in found.sites)
    if options.json:
        for note in found.notes:
            log.warning("%s", note)
    return Result(
        list(map(asdict, found.sites)), [Rows(rows)], [*lines, *(["Nothing to do."] if is_calm else found.notes)]
    )


def promote(options: Namespace) -> Result:
    from drol.operations.champions import move
    from drol.project import promotion

    with _locked(options) as workspace:
        if options.site:
            sites = [workspace.require_known(options.site).site.name]
        else:
            workspace.require_models()
            sites = [serving.site.name for serving in workspace.servings() if serving.newest and not serving.stopped]
        move(workspace, sites, promotion.promote)
    rows = [_champion(workspace.serving(site)) for site in sites]
    return Result(rows[0] if options.site else rows, lines=list(map(_announce, rows)))


def rollback(options: Namespace) -> Result:
    from drol.operations.champions import move
    from drol.project import promotion

    with _locked(options) as workspace:
        move(workspace, [workspace.require_known(options.site).site.name], promotion.roll_back)
    row = _champion(workspace.serving(options.site))
    return Result(row, lines=[_announce(row)])


def retire(options: Namespace) -> Result:
    from drol.operations.champions import move
    from drol.project import lifecycle

    with _locked(options) as workspace:
        config, site = workspace.config, options.site
        # A site with no model yet can be retired too, so that it never gets one.
        if key(site) not in workspace.history.sites and not config.is_source(site):
            site = next((name for name in workspace.targets if key(name) == key(site)), None)
            site = site or workspace.require_known(options.site).site.name
        move(workspace, [site], lambda serving, _: lifecycle.retire(serving.site, config, retired=not options.undo))
    serving = workspace.serving(site)
    if not options.undo:
        line = f"{serving.site.name} is retired: no more fits, alerts or predictions. `--undo` brings it back."
    elif serving.stopped:
        line = f"{serving.site.name} is not retired, but it is {serving.stopped}."
    else:
        line = f"{serving.site.name} is a target again. Run `drol backfill` for the periods that it missed."
    return Result({"site": serving.site.name, "retired": serving.site.retired}, lines=[line])


def prune(options: Namespace) -> Result:
    from drol.operations.pruning import prune as prune_store

    with _locked(options, upgrade=not options.dry_run) as workspace:
        pruned = prune_store(workspace, dry_run=options.dry_run)
    counts, sizes = Counter[str](), Counter[str]()
    for name, size in pruned.records.items():
        counts[name.partition("/")[0]] += 1
        sizes[name.partition("/")[0]] += size
    data = {
        "dry_run": options.dry_run,
        "versions": pruned.versions,
        "bytes": sizes.total(),
        "records": list(pruned.records),
    }
    rows = [{"kind": kind, "records": count, "MB": sizes[kind] / 1e6} for kind, count in counts.items()]
    line = (
        f"{'Would free' if options.dry_run else 'Freed'} {sizes.total() / 1e6:,.1f} MB in {counts.total():,} records, "
        f"with {pruned.versions:,} versions that cannot serve again. MLflow keeps its own copies."
    )
    return Result(data, [Rows(rows)], [line if counts or pruned.versions else "There is nothing to free."])


@contextmanager
def _locked(options: Namespace, *, upgrade: bool = True) -> Iterator["Workspace"]:
    from drol.io.locks import writing
    from drol.io.workspace import Workspace

    workspace = Workspace(load_config(options.config))
    with writing(workspace.config.workspace_path):
        if upgrade:
            workspace.upgrade()
        yield workspace


def _champion(serving: "Serving") -> dict[str, Any]:
    if serving.champion is None:
        raise DataError(f"No model serves {serving.site.name!r}: {serving.why_none}.")
    return {
        "site": serving.site.name,
        "model_period": serving.champion.fit.label,
        "model_version": serving.champion.number,
    }


def _announce(row: dict[str, Any]) -> str:
    return f"The champion of {row['site']} is now version {row['model_version']} ({row['model_period']})."
