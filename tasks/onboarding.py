"""Checks a new site's file, and stages a copy of its rows."""

from drol.errors import DataError, listing
from drol.io.tables.dataset import Dataset
from drol.io.tables.files import DataFile
from drol.io.workspace import Workspace
from drol.names import key
from tasks import task
from tasks.ingest import validate, warn


@task
def stage_new_sites(workspace: Workspace, file: str) -> tuple[list[str], list[DataFile]]:
    """The new sites in `file`, and copies of their rows that last only as long as this run, unless they are kept."""
    config, known, delivered = workspace.config, workspace.data, Dataset.of(workspace.config)
    arrived = Dataset.at(config, [file])
    warn(arrived.notes)
    served = {key(site) for site in delivered.present if workspace.serving(site).champion}
    retired = [site for site in arrived.present if workspace.history.of(site).retired]
    sites = [site for site in arrived.present if not (config.is_source(site) or key(site) in served or site in retired)]
    if retired and not sites:
        raise DataError(f"{listing(retired)} in {file} is retired. To serve it again, run `drol retire --undo`.")
    if not sites:
        raise DataError(f"{file} has no new site: {listing(arrived.present)} are sources or already have models.")
    for period in arrived.periods:
        rows = arrived.read([period], sites, known.schema)
        validate(config, known.schema, config.calendar.name(period), rows)
    copies = [reader.copy_of(sites) for reader in arrived.readers if reader.file not in delivered.files]
    return sites, [workspace.store.stage_onboarded(copy) for copy in copies if copy]
