"""Takes a new site's file into the store, so that later runs include it."""

from drol.errors import DataError, listing
from drol.io.store import Store
from drol.io.tables.dataset import Dataset
from drol.io.tables.files import as_parquet, find_files
from drol.names import key
from drol.project.config import Config
from drol.project.ledger import Build
from tasks import task
from tasks.ingest import validate


@task
def admit(config: Config, file: str, builds: list[Build]) -> list[str]:
    """Check the new sites' rows in `file`, keep a copy of them, and return those sites."""
    store, known = Store.of(config), Dataset(config)
    arrived = Dataset(config, find_files([config.locate(file)], config.formats.encoding))
    served = {key(target.site) for build in builds for target in build.targets} - known.onboarded
    sites = [site for site in arrived.present if not config.is_source(site) and key(site) not in served]
    if not sites:
        raise DataError(f"{file} has no new site: {listing(arrived.present)} are sources or already have models.")
    for period in arrived.periods:
        rows = arrived.read([period], sites, known.schema)
        validate(config, known.schema, config.calendar.name(period), rows)
        for site in rows:
            site.table(known.schema, config.columns.outcome)
    already_read = {reader.file.location for reader in known.readers} if set(sites) <= set(known.targets) else set()
    for reader in arrived.readers:
        if reader.file.location not in already_read and len(rows_of_sites := reader.raw_rows(sites)):
            store.keep_onboarded(as_parquet(rows_of_sites))
    return sites
