"""Frees the stored records that nothing needs. A registered version has its own files, and is never touched."""

from dataclasses import dataclass

from drol.io.store import build_name, evaluation_name, model_name
from drol.io.workspace import Workspace
from drol.method.records import Mixture
from drol.project import lifecycle

_FOLDERS = ("builds", "evaluations", "mixtures", "models", "rows")


@dataclass(frozen=True)
class Pruned:
    versions: int  # forgotten by the history
    records: dict[str, int]  # the size in bytes of each that goes


def prune(workspace: Workspace, *, dry_run: bool) -> Pruned:
    """The caller holds the lock."""
    store, config, before = workspace.store, workspace.config, workspace.history
    workspace.require_models()  # a lost history, or a mistyped config, must not make everything look unneeded
    history = before.updated(lifecycle.prune(site, config) for site in before.sites.values())
    kept = [version for site in history.sites.values() for version in site.versions]
    mixtures = {version.mixture for version in kept}
    needed = set(mixtures)
    for mixture in (store.get(name, Mixture) for name in mixtures):
        needed.update(map(model_name, [*mixture.models.values(), *mixture.needed_models]))
    for build in workspace.all_builds:
        if any(target.mixture in mixtures for target in build.targets):
            needed.update([build_name(build.fit.label), evaluation_name(build.fit.label), *build.records])
    records = {name: size for folder in _FOLDERS for name, size in store.sizes(folder).items() if name not in needed}
    if not dry_run:
        workspace.history = history
        workspace.save()
        for name in records:  # builds first, so that a kill leaves none that names a missing record
            store.delete(name)
    return Pruned(sum(len(site.versions) for site in before.sites.values()) - len(kept), records)
