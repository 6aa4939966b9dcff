"""All that a run would say of the data, without a fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from data_contracts.cadence import Cadence
from data_contracts.validation import Breach, check, notes_on, refusal
from drol.errors import DataError, listing
from drol.io.tables.dataset import Dataset
from drol.io.tables.site_rows import SiteRows
from drol.method import stages
from drol.method.learners import fold_plan


@dataclass(frozen=True)
class Review:
    periods: list[dict[str, Any]]
    notes: list[str]
    times: dict[str, str]  # see `Cadence.described`
    error: DataError | None


def review(data: Dataset, periods: Sequence[int], targets: Sequence[str]) -> Review:
    config, cadence, table, breaches = data.config, Cadence(), [], list[Breach]()
    notes = [note.text for note in data.notes]
    for period in periods:
        name, sites = config.calendar.name(period), data.read([period], [*config.sources, *targets])
        found, expectations = check(config, data.schema, name, sites)
        breaches += found
        sources = [rows for rows in sites if config.is_source(rows.site)]
        notes += [note.text for note in notes_on(config, name, sites)]
        notes += [] if found else _unfit_sources(data, name, sources)
        for rows in sites:
            cadence.add(rows)
        size, finished = sum(map(len, sites)), data.extent.is_finished(period, config.local_time())
        table.append(
            {"period": name, "sites": len(sites), "rows": size, "expectations": expectations, "finished": finished}
        )
    error: DataError | None = refusal(breaches) if breaches else None
    if not data.extent.labelled:
        error = DataError(f"No source has a label in column {config.columns.outcome!r}, so nothing can be fitted.")
    return Review(table, notes, cadence.described, error)


def _unfit_sources(data: Dataset, period: str, sources: Sequence[SiteRows]) -> list[str]:
    config, unfit = data.config, dict[str, list[str]]()
    for rows in sources:
        table = rows.table(data.schema, config.columns.outcome).labelled()
        if reason := stages.unfit_as_source(table, config.settings):
            unfit.setdefault(reason, []).append(rows.site)
            continue
        try:
            fold_plan(table, config.settings)
        except DataError as error:
            raise DataError(f"Source {rows.site!r}, {period}: {error}") from None
    return [f"{period} would leave out {listing(sites)}: {reason}." for reason, sites in unfit.items()]
